// Finding a place that a caller names.
const MOST_FOUND = 200;

// A block is not found by its streets, as each street would then come many times.
function namesOf(place) {
  if (place.kind === "report") return [wordsOf(place)];
  if (place.kind === "street") return [place.id];
  return [...eachName(place.street), place.district].filter(Boolean);
}

let entries = null; // made at the first search
const entry = (place) => ({
  place,
  ids: ["site", "block"].includes(place.kind) ? idsOf(place) : [],
  names: namesOf(place).map(nameWords),
});

// A whole id comes first, then a position, then streets, sites and blocks by name, and then the start of an id.
function search(text) {
  entries ??= [...streets.values(), ...sites.values(), ...clearedSites.values(), ...blocks.values(), ...reports].map(entry);
  const id = typedId(text);
  if (!id) return [];
  const placesOf = (some) => some.map(({ place }) => place);
  return [...new Set([
    ...placesOf(entries.filter(({ ids }) => ids.includes(id))),
    readPosition(text),
    streets.get(nameKey(text)),
    ...placesOf(named(entries, text)),
    ...placesOf(entries.filter(({ ids }) => ids.some((own) => own.startsWith(id)))),
  ])].filter(Boolean);
}

const found = new List("found", []);

byId("search").oninput = () => {
  const target = byId("search"), places = search(target.value);
  found.box.hidden = !target.value.trim();
  const count = places.length > MOST_FOUND ? `The first ${MOST_FOUND} of ${number(places.length)}` : places.length;
  found.box.querySelector("summary").replaceChildren(count ? `${count} found` : nothingFound(target.value), inWholeMap({ find: target.value }));
  found.box.open = true;
  found.hold(places.slice(0, MOST_FOUND));
  if (activeList === found) byId("stepper").hidden = true;
};
byId("search").onkeydown = ({ key, target }) => {
  if (key !== "Enter" || !found.places.length) return;
  if (phone.matches) target.blur(); // puts its keyboard away
  found.go(0);
};
