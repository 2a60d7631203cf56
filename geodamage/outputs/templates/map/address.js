// The address holds the view, the chosen place, its list, and the controls that were changed:
// #view=ZOOM/LAT/LON&site=ID&list=sites&show-roads=off
function withId(places, id) {
  const wanted = squeezed(id), fitting = places.filter((place) => idsOf(place).includes(wanted));
  return places.find((place) => place.id === id) ?? (fitting.length === 1 ? fitting[0] : undefined); // two towns can share an id
}

const BY_KIND = {
  site: (id) => withId([...sites.values(), ...clearedSites.values()], id),
  report: (id) => withId(reports, id),
  block: (id) => withId([...blocks.values()], id),
  street: (id) => streets.get(nameKey(id)),
  section: (id) => withId(toClear, id),
  point: (id) => readPosition(id.replace(",", " ")),
};

const controls = [...byId("controls").querySelectorAll("input")];
const isChanged = (control) => (control.type === "range" ? control.value !== control.defaultValue : control.checked !== control.defaultChecked);

function writeAddress() {
  const { lat, lng } = map.getCenter();
  const parts = [`view=${+map.getZoom().toFixed(2)}/${lat.toFixed(6)}/${lng.toFixed(6)}`];
  if (chosen) parts.push(`${chosen.kind}=${encodeURIComponent(chosen.id)}`);
  if (chosen && lists.get(activeList?.id)?.places[activeList.index] === chosen) parts.push(`list=${activeList.id}`);
  for (const { id, type, value, checked } of controls.filter(isChanged)) {
    if (type !== "radio" || checked) parts.push(`${id}=${type === "range" ? value : checked ? "on" : "off"}`);
  }
  if (swiped !== null) parts.push(`compare=${swiped.toFixed(2)}`);
  history.replaceState(null, "", `${location.href.split("#")[0]}#${parts.join("&")}`);
}

// Somebody else's link does not tick the base map, which would use the network unasked.
function readControls(said, reloaded) {
  for (const control of controls.filter(({ id }) => said.has(id) && (reloaded || id !== "basemap"))) {
    if (control.type === "range") control.value = said.get(control.id);
    else control.checked = said.get(control.id) === "on";
  }
  if (!document.querySelector("[name=colour]:checked")) byId("by-class").checked = true;
  if (byId("compare") && said.has("compare")) swipe(+said.get("compare") || 0.5);
}

function readAddress(reloaded) {
  const said = new URLSearchParams(location.hash.slice(1));
  const view = said.get("view")?.split("/").map(Number) ?? [], hasView = view.length === 3 && view.every(Number.isFinite);
  const [kind] = Object.keys(BY_KIND).filter((name) => said.has(name));
  const place = kind && BY_KIND[kind](said.get(kind));
  const index = lists.get(said.get("list"))?.places.indexOf(place) ?? -1;
  readControls(said, reloaded);
  if (index >= 0) lists.get(said.get("list")).turnTo(index);
  if (hasView) map.setView(view.slice(1), view[0], { animate: false });
  if (place) mark(place);
  else map.closePopup();
  // The view of a larger screen can leave its subject off this one.
  if (place?.lines.length && !(hasView && (reloaded || isInSight(boundsOf(place).getCenter())))) choose(place);
  // A link can outlive its site, which an analyst may since have struck out.
  byId("gone").hidden = !kind || Boolean(place);
  byId("gone").replaceChildren(`This ${data.overview ? "page" : "map"} has no ${kind} ${said.get(kind)}.`, inWholeMap({ [kind]: said.get(kind) }));
  if (kind && !place) searchFor(said.get(kind));
  map.fire("moveend");
}

readAddress(performance.getEntriesByType("navigation")[0]?.type === "reload");
map.on("moveend chosen swiped", writeAddress);
addEventListener("hashchange", () => readAddress(false));
