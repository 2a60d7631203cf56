// Folium makes the map further down the page, so this waits for it.
addEventListener("DOMContentLoaded", () => {
  const map = {{ map_name }};
  const data = {{ data|tojson }};
  const classes = {{ palette.CLASSES|tojson }}; // name: [colour, label, opacity]
  const rates = {{ palette.RATES|tojson }};
  const changes = {{ palette.CHANGES|tojson }}, unchanged = {{ palette.UNCHANGED|tojson }};
  const siteChanges = {{ palette.SITE_CHANGES|tojson }};
  const siteMarks = {{ palette.SITES|tojson }}; // kind: [fill, edge, label, dashed, size]
  const states = {{ palette.BUILDINGS|tojson }};
  const roadKinds = {{ palette.ROADS|tojson }};
  const collapseColour = {{ palette.COLLAPSE.colour|tojson }};
  const reviewColour = {{ palette.REVIEW.colour|tojson }};
  const wrongColour = {{ palette.DISAGREES.colour|tojson }};
  const byId = (id) => document.getElementById(id);
  const CLOSE_ZOOM = 16.5;

  function rings(outline) {
    return outline.map((steps) => {
      const points = [];
      for (let i = 0, y = 0, x = 0; i < steps.length; i += 2) {
        points.push([(y += steps[i]) / 1e6, (x += steps[i + 1]) / 1e6]);
      }
      return points;
    });
  }

  // A layer comes as a table and a list of outlines.
  const features = ({ columns, rows, outlines }) => rows
    .map((row, i) => ({ ...Object.fromEntries(columns.map((name, j) => [name, row[j]])), outline: outlines[i] }))
    .filter(({ outline }) => outline.length);

  // Pictures. Each is laid on the map by three of its corners.
  const Picture = L.Layer.extend({
    initialize(picture, pane) {
      this.picture = picture;
      this.options = { pane };
      const [a, b, c] = picture.corners;
      this.bounds = L.latLngBounds([a, b, c, [b[0] + c[0] - a[0], b[1] + c[1] - a[1]]]);
    },
    onAdd() {
      this.image = L.DomUtil.create("img", "picture", this.getPane());
      this.image.onload = () => this.place();
      this.image.src = this.picture.url;
    },
    onRemove() {
      this.image.remove();
    },
    getEvents() {
      return { zoom: this.place, viewreset: this.place };
    },
    place() {
      // Half a pixel of overlap hides the seams between pictures.
      const w = this.image.naturalWidth - 0.5, h = this.image.naturalHeight - 0.5;
      const [a, b, c] = this.picture.corners.map((p) => map.project(p).subtract(map.getPixelOrigin()));
      const matrix = [(b.x - a.x) / w, (b.y - a.y) / w, (c.x - a.x) / h, (c.y - a.y) / h, a.x, a.y];
      this.image.style.transform = `matrix(${matrix})`;
    },
  });
  ["after", "close", "before"].forEach((name, i) => (map.createPane(name).style.zIndex = 250 + i));

  // Blocks.
  const hatch = Object.assign(document.createElement("canvas"), { width: 8, height: 8 }).getContext("2d");
  hatch.fillStyle = "rgba(255, 255, 255, 0.5)";
  hatch.fillRect(0, 0, 8, 8);
  hatch.strokeStyle = classes.not_assessed[0];
  hatch.lineWidth = 1.5;
  hatch.stroke(new Path2D("M-1 9L9 -1M-1 1L1 -1M7 9L9 7"));
  const hatching = hatch.createPattern(hatch.canvas, "repeat");

  function style(block, view) {
    const changed = view.colour === "change" && changes[block.change];
    const unseen = block.final === "not_assessed" && !changed;
    const byRate = view.colour === "rate" && !unseen && !block.verified && block.damage_rate !== null;
    const [colour, , opacity] = view.colour === "change" && !unseen ? changed || unchanged
      : byRate ? rates.find(([end]) => block.damage_rate < end)[1] : classes[block.final];
    const flagged = view.review && block.review_reason !== null;
    return {
      fillColor: unseen ? hatching : colour,
      fillOpacity: Math.min(1, opacity * view.opacity),
      color: flagged ? reviewColour : "#222",
      weight: flagged ? 2.5 : view.far ? 0.2 : 0.7,
    };
  }

  function popup(block, site, building) {
    const percent = (share) => (share === null ? null : `${Math.round(share * 100)}%`);
    const area = (m2) => `${m2.toLocaleString("en")} m²`;
    const degrees = (value, sides) => `${Math.abs(value).toFixed(5)} ${sides[+(value < 0)]}`;
    const chance = building?.p_collapsed == null ? "" : `; the model gives collapse ${percent(building.p_collapsed)}`;
    const facts = {
      "This site": site && `${site.site_id}, ${site.final}, ${area(site.area_m2)}${site.change ? ", new" : ""}`,
      "Before the earthquake": site?.before && { roofs: "roofs stood here", rubble: "it looked like rubble too" }[site.before],
      "This building": building && building.final.replace("_", " ") + chance,
      Streets: block.streets,
      Position: `${degrees(block.latitude, "NS")}, ${degrees(block.longitude, "EW")}`,
      District: block.unit,
      Verified: block.verified && `${block.verified} (the model said ${block.damage})`,
      Change: block.change && `${changes[block.change][1]}; it was ${(block.damage_before ?? "not mapped").replace("_", " ")}`,
      Damaged: block.damage_rate === null ? null
        : `${percent(block.damage_rate)}: ${area(block.damaged_m2)} of ${area(block.building_m2)}`,
      "Collapse sites": String(block.collapses ?? "unknown"),
      Buildings: block.buildings && `${block.buildings}: ${block.damaged_buildings ?? "unknown"} collapsed, `
        + `${block.possibly_collapsed_buildings ?? "unknown"} possibly, ${block.unseen_buildings} not assessed`,
      "Roofs gone": block.lost_m2 && area(Math.round(block.lost_m2)),
      Image: block.image && `${block.image}, ${block.acquired ?? "date unknown"}`,
      Seen: percent(block.seen_share),
      Confidence: percent(block.confidence),
      Check: block.review_reason,
      Block: block.block_id,
    };
    // Text goes in as text: names come from the user's files.
    const box = document.createElement("div");
    box.appendChild(document.createElement("h2")).textContent = classes[block.final][1];
    const table = box.appendChild(document.createElement("table"));
    for (const fact of Object.entries(facts).filter(([, value]) => value)) {
      const row = table.insertRow();
      fact.forEach((text) => (row.insertCell().textContent = text));
    }
    return box;
  }

  const blocks = new Map(features(data.blocks).map((block) =>
    [block.block_id, Object.assign(L.polygon(rings(block.outline)), { block })]));
  const blockLayer = L.featureGroup([...blocks.values()]);
  const open = (shape, place, ...found) => map.openPopup(popup(shape.block, ...found), place, { maxWidth: 280 });
  const under = (event, group) => map.hasLayer(group)
    ? group.getLayers().find((shape) => shape._containsPoint(event.layerPoint))?.options.feature : null;
  blockLayer.on("click", (event) => open(event.propagatedFrom, event.latlng, under(event, patches), under(event, buildings)));
  const goTo = (area) => map.fitBounds(data.areas.length > 1 ? data.areas[area] : blockLayer.getBounds(), { animate: false });
  goTo(0);
  byId("area")?.addEventListener("change", (event) => goTo(event.target.value));

  // What lies over the blocks lets clicks through to them.
  map.createPane("buildings").style.cssText = "z-index: 410; pointer-events: none";
  map.createPane("marks").style.cssText = "z-index: 420; pointer-events: none";
  const over = { renderer: L.canvas({ pane: "marks" }), interactive: false };
  const outlines = (shapes, options) => L.featureGroup(shapes.map((s) => L.polygon(rings(s), { ...over, ...options })));
  const drawAll = (list, shape, options) => L.featureGroup(list.map((feature) =>
    shape(rings(feature.outline), { ...over, feature, ...options(feature.final) })));
  outlines(data.unseen, { stroke: false, fillColor: hatching, fillOpacity: 0.9 }).addTo(map);
  const footprints = L.canvas({ pane: "buildings" });
  const buildings = drawAll(features(data.buildings), L.polygon, (state) =>
    ({ renderer: footprints, color: states[state][0], weight: 1, fillOpacity: states[state][2] * 0.6 }));
  drawAll(features(data.roads), L.polyline, () => ({ color: "#000", weight: 7 })).addTo(map);
  drawAll(features(data.roads), L.polyline, (kind) => ({ color: roadKinds[kind][0], weight: 4 })).addTo(map);
  const order = Object.keys(siteMarks);
  const sites = features(data.sites).sort((a, b) => order.indexOf(b.final) - order.indexOf(a.final));
  const patches = drawAll(sites, L.polygon, (kind) =>
    ({ color: collapseColour, weight: kind === "confirmed" ? 3.5 : 2, dashArray: siteMarks[kind][3] ? "4 5" : null, fill: false }));
  const spots = L.featureGroup(sites.map(({ latitude, longitude, final }) =>
    L.circleMarker([latitude, longitude], { ...over, size: siteMarks[final][4], fillColor: siteMarks[final][0], color: siteMarks[final][1], fillOpacity: 1 })));
  const changedSites = L.featureGroup(features(data.changedSites).map(({ latitude, longitude, change }) =>
    L.circleMarker([latitude, longitude], { ...over, radius: 9, weight: 3, color: siteChanges[change][0], fill: false })));
  const wrong = outlines(data.wrong, { color: wrongColour, weight: 4, dashArray: "2 7", fill: false });
  outlines(data.units, { color: "#fff", weight: 2, dashArray: "10 6", fill: false }).addTo(map);
  const closeUps = data.closeUps.map((picture) => new Picture(picture, "close"));
  const baseMap = L.tileLayer(
    "https://server.arcgisonline.com/ArcGIS/rest/services/World_Street_Map/MapServer/tile/{z}/{y}/{x}",
    { attribution: "Street map: Esri and its data providers", maxNativeZoom: 18, maxZoom: 21 });
  const show = (layer, shown) => (shown ? map.addLayer(layer) : map.removeLayer(layer));

  let drawn = "";
  function refresh() {
    const zoom = map.getZoom(), seen = map.getBounds();
    const view = {
      colour: document.querySelector("[name=colour]:checked").value,
      opacity: +byId("opacity").value,
      review: byId("review").checked,
      far: zoom < 14.5,
    };
    if (JSON.stringify(view) !== drawn) {
      drawn = JSON.stringify(view);
      blocks.forEach((shape) => shape.setStyle(style(shape.block, view)));
      spots.eachLayer((spot) =>
        spot.setStyle({ radius: spot.options.size * (view.far ? 2.4 : 4.5), weight: view.far ? 0.6 : 1.4 }));
      for (const name of ["class", "rate", "change"]) byId(`${name}-legend`).hidden = view.colour !== name;
    }
    show(buildings, byId("buildings")?.checked && zoom >= CLOSE_ZOOM);
    show(patches, byId("collapses").checked && zoom >= 15.5);
    show(spots, byId("collapses").checked && zoom < 18);
    show(changedSites, view.colour === "change");
    show(wrong, byId("wrong")?.checked);
    show(baseMap, byId("base-map").checked);
    closeUps.forEach((picture) => show(picture, zoom >= CLOSE_ZOOM && seen.intersects(picture.bounds)));
  }

  const divider = L.DomUtil.create("div", "", map.getPane("marks"));
  function swipe() {
    const size = map.getSize(), x = size.x * (byId("swipe")?.value ?? 0);
    const [a, b] = [[0, 0], [x, size.y]].map((point) => map.containerPointToLayerPoint(point));
    map.getPane("before").style.clip = `rect(${a.y}px, ${b.x}px, ${b.y}px, ${a.x}px)`;
    divider.id = x ? "divider" : "";
    divider.style.cssText = `left: ${b.x}px; top: ${a.y}px; height: ${size.y}px`;
  }

  data.pictures.forEach((picture) => new Picture(picture, picture.when).addTo(map));
  if (byId("wrong")) byId("wrong-count").textContent = data.wrong.length;
  refresh();
  swipe();
  blockLayer.addTo(map);
  map.on("moveend", refresh).on("move resize", swipe);
  byId("panel").addEventListener("input", () => (refresh(), swipe()));
  byId("panel").addEventListener("click", (event) => {
    const shape = blocks.get(event.target.closest("[data-block]")?.dataset.block);
    if (!shape) return;
    const bounds = shape.getBounds();
    map.fitBounds(bounds, { maxZoom: 18.5, animate: false, paddingTopLeft: [0, map.getSize().y * 0.45] });
    open(shape, [bounds.getNorth(), bounds.getCenter().lng]);
  });
  document.body.dataset.ready = "true";
});
