// What is drawn on the image, and how the panel's controls and the zoom change it.
// From afar the sites' dots stand on a wash of the classes. From near the wash fades, and outlines and roads take over.
const FAR_ZOOM = 14, NEAR_ZOOM = 17, OUTLINE_ZOOM = 17.75;
const [blockPane, edgePane, roadPane, buildingPane, markPane] = ["blocks", "edge", "roads", "buildings", "marks"].map(newPane);

function blockSwatch(block, colour) {
  if (colour === "change") return block.change ? CHANGES[block.change] : UNCHANGED;
  if (block.shade === "not_assessed") return UNCHANGED; // its hatching lies under it
  const byRate = colour === "rate" && !block.verified && block.damage_rate !== null;
  return byRate ? RATES.find(([end]) => block.damage_rate < end)[1] : SHADES[block.shade];
}

// A fill is strong from afar, and fades as the map comes near, so that the rubble shows.
function fillStrength(zoom) {
  const fadesFrom = Math.max(CLOSE_ZOOM, map.getBoundsZoom(data.areas[0])); // a small town opens near
  return zoom < FAR_ZOOM ? 1.5 : Math.max(0.3, Math.min(1, 1 - 0.5 * (zoom - fadesFrom)));
}

// A damaged block keeps its class's edge whatever its fill, so that it never looks like one with no collapse.
function blockStyle(block, view) {
  const [colour, , opacity] = blockSwatch(block, view.colour);
  const damaged = ["severe", "moderate", "holds_collapse"].includes(block.shade);
  const quiet = view.colour === "class" && !view.far ? QUIETER[block.shade] ?? 1 : 1;
  const fill = { fillColor: colour, fillOpacity: Math.min(1, opacity * view.opacity * view.strength * quiet) };
  if (view.review && block.review_reason !== null) return { ...fill, color: REVIEW, weight: 2.5, opacity: 1 };
  if (damaged) return { ...fill, color: SHADES[block.shade][0], weight: view.near ? 2 : view.dot / 4.5, opacity: 0.9 };
  return { ...fill, color: "#fff", weight: 0.6, opacity: view.far ? 0.15 : 0.45 };
}
const QUIETER = { holds_collapse: 0.5, no_collapse_seen: 0.3 }; // they are most of a town

// A large site has a larger dot.
function dotStyle(site, view) {
  const grown = Math.min(1.5, Math.max(1, 0.4 * Math.log10(site.area_m2) + 0.1));
  return { radius: SITES[site.final][4] * grown * view.dot, weight: view.dot / 3.5 };
}

// Each shape lies on a wider one, so that it shows on any ground.
const cased = (list, shape, pane, casing, style) => L.featureGroup([
  ...list.map(shape(pane, (one) => ({ ...style(one), color: casing, weight: style(one).weight + 2, fill: false }))),
  ...list.map(shape(pane, style)),
]);

const lastFirst = [...sites.values()].reverse(); // so that the first in rank lies on top
const layers = {
  unseen: L.featureGroup([
    drawn([...blocks.values()].filter(({ shade }) => shade === "not_assessed"), polygon(blockPane, () => HATCHED)),
    outlines(data.unseen, blockPane, HATCHED),
  ]),
  // Ground off the image is blank, as nothing is known of it. Only a class that a person gave shows there.
  offImage: outlines(data.offImage, edgePane, {}),
  unmapped: veil(blocks.values(), blockPane),
  blocks: drawn(blocks.values(), (block) => polygon(block.verified ? edgePane : blockPane, () => ({}))(block)),
  roads: L.featureGroup([
    ...roads.filter(({ final }) => final !== "rubble").map(line(roadPane, ({ final }) =>
      ({ color: ROADS[final][0], weight: 1.5, opacity: 0.8, dashArray: final === "not_assessed" ? "3 5" : null }))),
    ...cased(roads.filter(({ final }) => final === "rubble"), line, roadPane, ROAD_CASINGS.rubble, () =>
      ({ color: ROADS.rubble[0], weight: 3, lineCap: "butt" })).getLayers(),
  ]),
  buildings: drawn(features(data.buildings), polygon(buildingPane, ({ final }) => {
    const [color, , opacity] = BUILDINGS[final];
    return { color, weight: final === "collapsed" ? 2 : 1, opacity: opacity ? 1 : 0.4, fillOpacity: opacity * (final === "collapsed" ? 0.6 : 0.4) };
  })),
  borders: outlines(data.borders, roadPane, DISTRICT_BORDER),
  sectors: outlines(data.sectors, markPane, { color: SECTOR, weight: 4, fill: false }),
  sites: cased(lastFirst, polygon, markPane, "#fff", ({ final }) =>
    ({ color: COLLAPSE, weight: { confirmed: 4, likely: 2.5, possible: 1.5 }[final], dashArray: SITES[final][3] ? "4 7" : null, fill: false })),
  dots: drawn(lastFirst, dot(markPane, ({ final }) => ({ fillColor: SITES[final][0], color: SITES[final][1], fillOpacity: 1 }))),
  cleared: drawn(clearedSites.values(), polygon(markPane, () => ({ color: CLEARED[0], weight: 2, fillOpacity: 0.35 }))),
  reports: drawn(reports.filter(({ lines }) => lines.length).reverse(), dot(markPane, () =>
    ({ radius: 5, weight: 1.5, fillColor: REPORT[0], color: REPORT[1], fillOpacity: 1 }))),
  changedSites: drawn(features(data.changedSites), dot(markPane, ({ change }) =>
    ({ radius: 9, weight: 3, color: SITE_CHANGES[change][0], fill: false }))),
  wrong: outlines(data.wrong, markPane, { color: DISAGREES, weight: 4, dashArray: "2 7", fill: false }),
};

let styledFor = "";
function refresh() {
  const zoom = map.getZoom(), ticked = (id) => Boolean(byId(id)?.checked);
  const view = {
    colour: document.querySelector("[name=colour]:checked").value,
    opacity: +byId("opacity").value,
    strength: fillStrength(zoom),
    review: ticked("show-review"),
    basemap: ticked("basemap"),
    dot: Math.min(4.5, Math.max(2.25, zoom - 12.5)),
    far: zoom < FAR_ZOOM,
    near: zoom >= NEAR_ZOOM,
  };
  if (JSON.stringify(view) !== styledFor) {
    styledFor = JSON.stringify(view);
    layers.blocks.eachLayer((shape) => shape.setStyle(blockStyle(shape.options.feature, view)));
    layers.dots.eachLayer((shape) => shape.setStyle(dotStyle(shape.options.feature, view)));
    // A base map shows ground there, which must not pass for seen.
    layers.offImage.setStyle(view.basemap ? HATCHED : { stroke: true, color: UNMAPPED[0], weight: 2, fillColor: UNMAPPED[0], fillOpacity: 1 });
    for (const name of ["class", "rate", "change"]) byId(`${name}-legend`).hidden = view.colour !== name;
  }
  const shown = {
    buildings: ticked("show-buildings") && zoom >= CLOSE_ZOOM,
    roads: ticked("show-roads") && view.near,
    sites: ticked("show-sites") && zoom >= OUTLINE_ZOOM,
    dots: ticked("show-sites") && zoom < OUTLINE_ZOOM,
    cleared: ticked("show-sites"),
    reports: ticked("show-reports"),
    changedSites: view.colour === "change",
    wrong: ticked("show-wrong"),
  };
  for (const [name, layer] of Object.entries(layers)) show(layer, shown[name] ?? true);
  show(basemap, view.basemap);
  // The legend holds only what is drawn.
  for (const row of document.querySelectorAll("[data-layer]")) row.hidden = !shown[row.dataset.layer];
}
map.on("moveend", refresh);
byId("controls").addEventListener("input", () => map.fire("moveend"));
