// What can be chosen: a site, a block, a street, a section to clear, a report or a point. Each has a `kind`, an `id` and `lines`.
const byOwnId = (layer, kind) => new Map(features(layer).map((feature) => {
  const id = feature[`${kind}_id`];
  return [id, Object.assign(feature, { kind, id })];
}));

const sites = byOwnId(data.sites, "site"); // in order of rank
const clearedSites = byOwnId(data.clearedSites, "site");
const blocks = byOwnId(data.blocks, "block");
const roads = features(data.roads);
const toClear = features(data.toClear).map((section) => ({ ...section, kind: "section", id: String(section.clear_order) }));

// A site of a merged map also goes by any id that a town has for it.
const idsOf = (place) => [place.id, place.worksite_id, ...(place.town_ids?.split(", ") ?? [])].filter(Boolean).flatMap(idForms);

// By `nameKey`, so that a street is one place however its sections spell it.
const streets = new Map();
for (const road of roads) {
  for (const name of eachName(road.street)) {
    const street = streets.get(nameKey(name)) ?? { kind: "street", id: name, lines: [], stretches: {} };
    street.lines = street.lines.concat(road.lines);
    street.stretches[road.final] = (street.stretches[road.final] ?? 0) + road.lines.length;
    streets.set(nameKey(name), street);
  }
}

// One with no position has no `lines`, and is only listed.
const reports = data.reports.map((report) =>
  ({ lines: [], ...(report.latitude !== null && point(report.latitude, report.longitude)), ...report, kind: "report", id: report.report_id }));
