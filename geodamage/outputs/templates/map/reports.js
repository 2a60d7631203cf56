// What popups and lists say of field reports, and of the analyst's own columns.
const reportsOn = new Map(); // by site id
for (const report of reports) reportsOn.set(report.now_site_id, [...(reportsOn.get(report.now_site_id) ?? []), report]);

// A report's own cells, or the analyst's columns of a feature, come as a JSON object.
const notesOf = (feature) => Object.entries(JSON.parse(feature?.own_cells ?? "{}"));
const wordsOf = (report) => notesOf(report).filter(([name]) => !/(site|block).?id|^(lon|lat|[xy]$)/i.test(name)).map(([, text]) => text).join(", ");
const shortened = (text) => (text.length > 140 ? `${text.slice(0, 140)}…` : text);

function reportFacts(report) {
  const site = sites.get(report.now_site_id) ?? clearedSites.get(report.now_site_id);
  return ["Field report", {
    Position: report.latitude === null ? "None that is known" : position(report),
    Site: site && link(site),
    "On this map": report.outcome,
    From: `${report.source}, row ${report.source_row}`,
  }];
}

// Reports by id all lie at one spot, so a site lists those of its own.
function reportsAt(place) {
  const here = place.kind === "site" ? reportsOn.get(place.id) ?? []
    : place.kind === "report" ? reports.filter((other) => other !== place && other.latitude !== null
      && other.latitude === place.latitude && other.longitude === place.longitude) : [];
  return here.map((report) => [place.kind === "site" ? "Field report" : "Also here", link(report, shortened(wordsOf(report)) || report.source)]);
}
