// What is drawn on the image, and how the panel's controls and the zoom change it.
const FAR_ZOOM = 15.5, NEAR_ZOOM = 17, NO_DOTS_ZOOM = 18;

const hatch = element("canvas", { width: 8, height: 8 }).getContext("2d");
hatch.fillStyle = "rgba(255, 255, 255, 0.5)";
hatch.fillRect(0, 0, 8, 8);
hatch.strokeStyle = SHADES.not_assessed[0];
hatch.lineWidth = 1.5;
hatch.stroke(new Path2D("M-1 9L9 -1M-1 1L1 -1M7 9L9 7"));
const hatching = hatch.createPattern(hatch.canvas, "repeat");

// Each pane lies over those made before it, whenever its layers come and go.
let topPane = 400;
function newPane(name) {
  map.createPane(name).style.cssText = `z-index: ${++topPane}; pointer-events: none`;
  return { renderer: L.canvas({ pane: name, tolerance: 3 }), interactive: false };
}
const [blockPane, buildingPane, roadPane, markPane] = ["blocks", "buildings", "roads", "marks"].map(newPane);

const polygon = (pane, style) => (feature) => L.polygon(feature.lines, { ...pane, feature, ...style(feature) });
const line = (style) => (feature) => L.polyline(feature.lines, { ...roadPane, feature, ...style(feature) });
const dot = (style) => (feature) => L.circleMarker(spotOf(feature), { ...markPane, feature, ...style(feature) });
const drawn = (list, shape) => L.featureGroup([...list].map(shape));
const outlines = (list, pane, style) => drawn(list.map((one) => ({ lines: decoded(one) })), polygon(pane, () => style));

function blockSwatch(block, colour) {
  if (colour === "change" && block.change) return CHANGES[block.change];
  if (block.shade === "not_assessed") return [hatching, "", SHADES.not_assessed[2]];
  if (colour === "change") return UNCHANGED;
  const byRate = colour === "rate" && !block.verified && block.damage_rate !== null;
  return byRate ? RATES.find(([end]) => block.damage_rate < end)[1] : SHADES[block.shade];
}

// A fill is strong from afar, and fades as the map comes near, so that the rubble shows.
function fillStrength(zoom) {
  const fadesFrom = Math.max(CLOSE_ZOOM, map.getBoundsZoom(data.areas[0])); // a small town opens near
  return zoom < FAR_ZOOM ? 1.5 : Math.max(0.35, Math.min(1, 1 - 0.35 * (zoom - fadesFrom)));
}

function blockStyle(block, view) {
  const [colour, , opacity] = blockSwatch(block, view.colour);
  const edged = view.near && colour !== hatching;
  const flagged = view.review && block.review_reason !== null;
  return {
    fillColor: colour,
    fillOpacity: Math.min(1, opacity * view.opacity * (colour === hatching ? 1 : view.strength)),
    color: flagged ? REVIEW : edged ? colour : "#222",
    weight: flagged ? 2.5 : edged ? 1.5 : view.far ? 0.2 : 0.7,
  };
}

// From afar a dot would hide its block, so it is left off one that is coloured as damaged.
function dotStyle(site, view) {
  const hidden = view.far && ["severe", "moderate"].includes(blocks.get(site.block_id)?.shade);
  const radius = SITES[site.final][4] * (view.far ? 2 : 4);
  return { radius, weight: view.far ? 0.5 : 1.2, stroke: !hidden, fill: !hidden };
}

const lastFirst = [...sites.values()].reverse(); // so that the first in rank lies on top
const blocked = roads.filter(({ final }) => final === "rubble");
const world = [[-85, -540], [85, -540], [85, 540], [-85, 540]];
const layers = {
  // Ground without a block is dimmed, or it would pass for one that is lightly tinted.
  unmapped: L.polygon([world, ...[...blocks.values()].flatMap(({ lines }) => lines)],
    { ...blockPane, stroke: false, smoothFactor: 0, fillColor: UNMAPPED[0], fillOpacity: UNMAPPED[2] }),
  blocks: drawn(blocks.values(), polygon(blockPane, () => ({}))),
  unseen: outlines(data.unseen, blockPane, { stroke: false, fillColor: hatching, fillOpacity: 0.9 }),
  buildings: drawn(features(data.buildings), polygon(buildingPane, ({ final }) =>
    ({ color: BUILDINGS[final][0], weight: 1, fillOpacity: BUILDINGS[final][2] * 0.2 }))),
  roads: L.featureGroup([
    ...roads.filter(({ final }) => final !== "rubble").map(line(({ final }) =>
      ({ color: ROADS[final][0], weight: 1.5, dashArray: final === "not_assessed" ? "3 4" : null }))),
    ...blocked.map(line(() => ({ color: "#000", weight: 4.5 }))),
    ...blocked.map(line(() => ({ color: ROADS.rubble[0], weight: 2.5 }))),
  ]),
  sites: drawn(lastFirst, polygon(markPane, ({ final }) =>
    ({ color: COLLAPSE, weight: final === "confirmed" ? 3.5 : 2, dashArray: SITES[final][3] ? "4 5" : null, fill: false }))),
  dots: drawn(lastFirst, dot(({ final }) => ({ fillColor: SITES[final][0], color: SITES[final][1], fillOpacity: 1 }))),
  cleared: drawn(clearedSites.values(), polygon(markPane, () => ({ color: CLEARED[0], weight: 2, fillOpacity: 0.35 }))),
  reports: drawn(reports.filter(({ lines }) => lines.length).reverse(), dot(() =>
    ({ radius: 5, weight: 1.5, fillColor: REPORT[0], color: REPORT[1], fillOpacity: 1 }))),
  changedSites: drawn(features(data.changedSites), dot(({ change }) =>
    ({ radius: 9, weight: 3, color: SITE_CHANGES[change][0], fill: false }))),
  wrong: outlines(data.wrong, markPane, { color: DISAGREES, weight: 4, dashArray: "2 7", fill: false }),
  sectors: outlines(data.sectors, markPane, { color: SECTOR, weight: 4, fill: false }),
  borders: outlines(data.borders, markPane, { color: "#fff", weight: 2, dashArray: "10 6", fill: false }),
};

let styledFor = "";
function refresh() {
  const zoom = map.getZoom(), ticked = (id) => byId(id)?.checked;
  const view = {
    colour: document.querySelector("[name=colour]:checked").value,
    opacity: +byId("opacity").value,
    strength: fillStrength(zoom),
    review: ticked("show-review"),
    far: zoom < FAR_ZOOM,
    near: zoom >= NEAR_ZOOM,
  };
  if (JSON.stringify(view) !== styledFor) {
    styledFor = JSON.stringify(view);
    layers.blocks.eachLayer((shape) => shape.setStyle(blockStyle(shape.options.feature, view)));
    layers.dots.eachLayer((shape) => shape.setStyle(dotStyle(shape.options.feature, view)));
    for (const name of ["class", "rate", "change"]) byId(`${name}-legend`).hidden = view.colour !== name;
  }
  const shown = {
    buildings: ticked("show-buildings") && zoom >= CLOSE_ZOOM,
    roads: ticked("show-roads") && !view.far,
    sites: ticked("show-sites") && view.near,
    dots: ticked("show-sites") && zoom < NO_DOTS_ZOOM,
    cleared: ticked("show-sites"),
    reports: Boolean(ticked("show-reports")),
    changedSites: view.colour === "change",
    wrong: Boolean(ticked("show-wrong")),
  };
  for (const [name, layer] of Object.entries(layers)) show(layer, name in shown ? shown[name] : true);
}
map.on("moveend", refresh);
byId("controls").addEventListener("input", () => map.fire("moveend"));
