// The address holds the view, the chosen place and its list: #view=ZOOM/LAT/LON&site=ID&list=sites
const BY_KIND = {
  site: (id) => sites.get(id) ?? clearedSites.get(id),
  report: (id) => reports.find((report) => report.id === id),
  block: (id) => blocks.get(id),
  street: (id) => streets.get(id),
  section: (id) => toClear[id - 1],
  point: (id) => readPosition(id.replace(",", " ")),
};

function writeAddress() {
  const { lat, lng } = map.getCenter();
  const parts = [`view=${+map.getZoom().toFixed(2)}/${lat.toFixed(6)}/${lng.toFixed(6)}`];
  if (chosen) parts.push(`${chosen.kind}=${encodeURIComponent(chosen.id)}`);
  if (chosen && lists.get(activeList?.id)?.places[activeList.index] === chosen) parts.push(`list=${activeList.id}`);
  history.replaceState(null, "", `${location.href.split("#")[0]}#${parts.join("&")}`);
}

function readAddress() {
  const said = new URLSearchParams(location.hash.slice(1));
  const view = said.get("view")?.split("/").map(Number) ?? [], hasView = view.length === 3 && view.every(Number.isFinite);
  const [kind] = Object.keys(BY_KIND).filter((name) => said.has(name));
  const place = kind && BY_KIND[kind](said.get(kind));
  const index = lists.get(said.get("list"))?.places.indexOf(place) ?? -1;
  if (index >= 0) lists.get(said.get("list")).turnTo(index);
  if (hasView) map.setView(view.slice(1), view[0], { animate: false });
  if (place) (hasView ? mark : choose)(place);
  else map.closePopup();
  // A link can outlive its site, which an analyst may since have struck out.
  byId("gone").hidden = !kind || Boolean(place);
  byId("gone").textContent = `This map has no ${kind} ${said.get(kind)}.`;
}

readAddress();
map.fire("moveend");
map.on("moveend chosen", writeAddress);
addEventListener("hashchange", readAddress);
