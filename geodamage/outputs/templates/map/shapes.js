// Outlines as the page holds them, and the panes that they are drawn in.
function decoded(outline) {
  return outline.map((steps) => {
    const points = [];
    for (let i = 0, y = 0, x = 0; i < steps.length; i += 2) {
      points.push([(y += steps[i]) / 1e6, (x += steps[i + 1]) / 1e6]);
    }
    return points;
  });
}

// A layer comes as a table and a list of outlines.
function features({ columns, rows, outlines }) {
  const all = rows.map((row, i) => {
    const feature = { lines: decoded(outlines[i]) };
    columns.forEach((name, j) => (feature[name] = row[j]));
    return feature;
  });
  return all.filter(({ lines }) => lines.length);
}

// A map that lies across 180° is drawn with longitudes that run on past it.
function spotOf({ latitude, longitude }) {
  const [[[, west]]] = data.areas;
  return L.latLng(latitude, longitude + 360 * Math.round((west - longitude) / 360));
}

function point(latitude, longitude) {
  const { lat, lng } = spotOf({ latitude, longitude });
  return { kind: "point", id: `${latitude.toFixed(6)},${longitude.toFixed(6)}`, latitude, longitude, lines: [[[lat, lng]]] };
}

const boundsOf = (place) => L.latLngBounds(place.lines.flat());

// A spot is inside a polygon if an odd number of its edges pass east of it.
function holding(polygons, { lat, lng }) {
  const crossings = (ring) => ring.slice(1).filter(([y, x], i) => {
    const [lastY, lastX] = ring[i];
    return y > lat !== lastY > lat && lng < x + ((lat - y) * (lastX - x)) / (lastY - y);
  });
  return [...polygons].find(({ lines }) => lines.flatMap(crossings).length % 2);
}

// Each pane lies over those made before it, whenever its layers come and go.
let topPane = 400;
function newPane(name) {
  map.createPane(name).style.cssText = `z-index: ${++topPane}; pointer-events: none`;
  return { renderer: L.canvas({ pane: name, tolerance: 5 }), interactive: false };
}

const polygon = (pane, style) => (feature) => L.polygon(feature.lines, { ...pane, feature, ...style(feature) });
const line = (pane, style) => (feature) => L.polyline(feature.lines, { ...pane, feature, ...style(feature) });
const dot = (pane, style) => (feature) => L.circleMarker(spotOf(feature), { ...pane, feature, ...style(feature) });
const drawn = (list, shape) => L.featureGroup([...list].map(shape));
const outlines = (list, pane, style) => drawn(list.map((one) => ({ lines: decoded(one) })), polygon(pane, () => style));
const show = (layer, shown) => (shown ? map.addLayer(layer) : map.removeLayer(layer));

// Ground beyond some shapes is faded, or it would pass for ground where no collapse was seen.
function veil(shapes, pane) {
  const world = [[-85, -540], [85, -540], [85, 540], [-85, 540]];
  return L.polygon([world, ...[...shapes].flatMap(({ lines }) => lines)],
    { ...pane, stroke: false, smoothFactor: 0, fillColor: UNMAPPED[0], fillOpacity: UNMAPPED[2] });
}

// Dark lines on pale ones, which show on cloud and on shadow.
const hatch = element("canvas", { width: 10, height: 10 }).getContext("2d");
for (const [strokeStyle, lineWidth] of [["rgba(255, 255, 255, 0.55)", 4], [SHADES.not_assessed[0], 1.4]]) {
  Object.assign(hatch, { strokeStyle, lineWidth }).stroke(new Path2D("M-2 12L12 -2M-2 2L2 -2M8 12L12 8"));
}
const HATCHED = { stroke: false, fillColor: hatch.createPattern(hatch.canvas, "repeat"), fillOpacity: SHADES.not_assessed[2] };
const DISTRICT_BORDER = { color: BORDER, weight: 2.5, dashArray: "12 5 2 5", fill: false };
