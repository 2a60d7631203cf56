// The overview of a map that has several pages. It draws them, and finds the page that holds a place.
const MOST_FOUND = 50;
const pages = features(data.pages);
const [pagePane, markPane] = ["pages", "marks"].map(newPane);

map.getPane("after").style.filter = "grayscale(1) contrast(0.5) brightness(1.6)"; // so that all colour has a meaning
veil(pages, pagePane).addTo(map);
drawn(pages, polygon(pagePane, ({ colour, opacity }) => ({ fillColor: colour, fillOpacity: opacity, color: "#fff", weight: 1.5 }))).addTo(map);
outlines(data.unseen, pagePane, HATCHED).addTo(map);
outlines(data.borders, markPane, { ...DISTRICT_BORDER, weight: 1.5 }).addTo(map);
drawn(data.sites, dot(markPane, ({ final }) =>
  ({ radius: 3 * SITES[final][4], weight: 0.5, fillColor: SITES[final][0], color: SITES[final][1], fillOpacity: 1 }))).addTo(map);

const names = L.layerGroup().addTo(map);
map.on("moveend", () => {
  names.clearLayers();
  for (const page of pages) {
    const { min, max } = L.bounds(page.lines.flat().map((corner) => map.project(corner)));
    const icon = L.divIcon({ className: "page-label", html: element("span", {}, page.name), iconSize: [0, 0] });
    if (max.x - min.x > 7 * page.name.length) L.marker(spotOf(page), { icon, keyboard: false, interactive: false }).addTo(names);
  }
}).fire("moveend");
map.on("click", ({ latlng }) => {
  const page = holding(pages, latlng);
  if (page) location.href = page.url;
});

// What the pages hold, each as the `page`, and the `kind` and `id` to ask it for.
const listed = (kind) => pages.flatMap((page) => (data.index[page.url]?.[kind] ?? []).map((id) => ({ page, kind, id })));
const withId = (kinds, text) => {
  const wanted = typedId(text);
  return kinds.flatMap(listed).filter(({ id }) => idForms(id).includes(wanted));
};
const address = ({ page, kind, id }) => (kind ? `${page.url}#${new URLSearchParams({ [kind]: id })}` : page.url);

function atPosition(place) {
  const page = place && holding(pages, spotOf(place));
  return page ? [{ page, kind: "point", id: place.id }] : [];
}

let entries = null; // made at the first search
function search(text) {
  entries ??= [...pages.map((page) => ({ page, id: page.name })), ...listed("street")].map((one) => ({ ...one, names: [nameWords(one.id)] }));
  return [...withId(["site", "block"], text), ...atPosition(readPosition(text)), ...named(entries, text)];
}

function whyNone(text) {
  const typed = readPosition(text);
  if (!typed) return nothingFound(text);
  const { words, meant } = offMap(typed) ?? { words: "It is outside the mapped blocks, so it was not graded." };
  return joined(" ", words, meant && `Try ${position(meant)}.`);
}

byId("search").oninput = () => {
  const text = byId("search").value.trim(), found = search(text);
  byId("found").hidden = !text;
  byId("found").querySelector("summary").textContent = found.length ? `${number(found.length)} found` : whyNone(text);
  byId("found").querySelector("ol").replaceChildren(...found.slice(0, MOST_FOUND).map((one) =>
    element("li", {}, element("a", { href: address(one) }, element("span", {}, one.id, element("small", {}, one.kind ? one.page.name : "its map"))))));
};
byId("search").onkeydown = ({ key }) => {
  if (key === "Enter") byId("found").querySelector("a")?.click();
};

// A link to a place leads on to its page, with all else that it holds.
function readAddress() {
  const said = new URLSearchParams(location.hash.slice(1));
  const kind = ["site", "block", "street", "point", "view"].find((name) => said.has(name)), id = said.get(kind);
  const found = kind === "point" ? atPosition(readPosition(id.replace(",", " ")))
    : kind === "view" ? atPosition(readPosition(id.split("/").slice(1).join(" "))) : kind ? withId([kind], id) : [];
  // Two towns of a merged map can share an id.
  if (new Set(found.map(({ page }) => page)).size === 1) return location.replace(found[0].page.url + location.hash);
  byId("gone").hidden = !kind || found.length > 0;
  byId("gone").textContent = `This map has no ${kind} ${id}.`;
  if (!said.has("find") && !found.length) return;
  searchFor(said.get("find") ?? id);
  fold(false);
}
readAddress();
addEventListener("hashchange", readAddress);
