// What can be chosen: a site, a block, a street, a section to clear or a point. Each has a `kind`, an `id` and `lines`.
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

const byOwnId = (layer, kind) => new Map(features(layer).map((feature) => {
  const id = feature[`${kind}_id`];
  return [id, Object.assign(feature, { kind, id })];
}));

const sites = byOwnId(data.sites, "site"); // in order of rank
const clearedSites = byOwnId(data.clearedSites, "site");
const blocks = byOwnId(data.blocks, "block");
const roads = features(data.roads);
const toClear = features(data.toClear).map((section) => ({ ...section, kind: "section", id: String(section.clear_order) }));

const streets = new Map();
for (const road of roads.filter(({ street }) => street)) {
  const street = streets.get(road.street) ?? { kind: "street", id: road.street, lines: [], stretches: {} };
  street.lines = street.lines.concat(road.lines);
  street.stretches[road.final] = (street.stretches[road.final] ?? 0) + road.lines.length;
  streets.set(street.id, street);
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

// One with no position has no `lines`, and is only listed.
const reports = data.reports.map((report) =>
  ({ lines: [], ...(report.latitude !== null && point(report.latitude, report.longitude)), ...report, kind: "report", id: report.report_id }));

const boundsOf = (place) => L.latLngBounds(place.lines.flat());

// The parts of a parallel that lie inside some rings, each as [west, east].
function spans(rings, latitude) {
  const crossings = rings.flatMap((ring) => ring.slice(1).flatMap(([y, x], i) => {
    const [lastY, lastX] = ring[i];
    return y > latitude === lastY > latitude ? [] : [x + ((latitude - y) * (lastX - x)) / (lastY - y)];
  }));
  crossings.sort((a, b) => a - b);
  return crossings.flatMap((west, i) => (i % 2 ? [] : [[west, crossings[i + 1]]]));
}

const holding = (polygons, { lat, lng }) =>
  [...polygons].find(({ lines }) => spans(lines, lat).some(([west, east]) => west <= lng && lng <= east));

// A spot on a place and near its top, so that a popup points at it and hides little of it.
function topOf(place) {
  if (!["site", "block"].includes(place.kind)) {
    return L.latLng(place.lines.flat().reduce((top, next) => (next[0] > top[0] ? next : top)));
  }
  const bounds = boundsOf(place), height = bounds.getNorth() - bounds.getSouth();
  const cuts = [0.1, 0.2, 0.35, 0.5, 0.7, 0.9].flatMap((depth) => {
    const latitude = bounds.getNorth() - depth * height;
    return spans(place.lines, latitude).map(([west, east]) => ({ latitude, west, width: east - west }));
  });
  const widest = Math.max(...cuts.map(({ width }) => width));
  const cut = cuts.find(({ width }) => width >= widest / 4);
  return cut ? L.latLng(cut.latitude, cut.west + cut.width / 2) : spotOf(place);
}
