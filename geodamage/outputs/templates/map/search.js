// Finding a place that a caller names, however it is spelt on the keyboard at hand.
const MOST_FOUND = 200;
const PLAIN_LETTERS = { ı: "i", ł: "l", đ: "d", ø: "o", ß: "ss" };

const folded = (text) => text.normalize("NFKD").toLowerCase().replace(/\p{M}/gu, "")
  .replace(/[ıłđøß]/g, (letter) => PLAIN_LETTERS[letter]).replace(/[^\p{L}\p{N}]+/gu, " ").trim();
const squeezed = (text) => folded(text).replaceAll(" ", "");

// In a merged map, an id is found with or without its town, and so is any that a town has for the site.
const idsOf = (place) => [place.id, place.worksite_id, ...(place.town_ids?.split(", ") ?? [])].filter(Boolean)
  .flatMap((id) => place.kind === "street" ? [id] : [id, id.split("/").pop()]);

let entries = null; // made at the first search
const entry = (place) => place.kind === "report" ? { place, ids: [], names: folded(wordsOf(place)) } :
  ({ place, ids: idsOf(place).map(squeezed), names: folded(joined(" ", place.kind === "street" && place.id, place.street, place.streets, place.district)) });

// An id that is matched whole comes first, then a position, then streets, sites and blocks.
function search(text) {
  entries ??= [...streets.values(), ...sites.values(), ...clearedSites.values(), ...blocks.values(), ...reports].map(entry);
  const id = squeezed(text.replace(/^\s*(site|worksite|block)\s/i, "")), words = folded(text).split(" ");
  if (!id) return [];
  const matching = (test) => entries.filter(test).map(({ place }) => place);
  const whole = matching((one) => one.ids.includes(id)), typedPosition = readPosition(text);
  const partly = matching((one) => one.ids.some((own) => own.startsWith(id)) || words.every((word) => one.names.includes(word)));
  return [...new Set([...whole, ...(typedPosition ? [typedPosition] : []), ...partly])];
}

const found = new List("found", []);

byId("search").oninput = ({ target }) => {
  const places = search(target.value);
  found.box.hidden = !target.value.trim();
  found.box.querySelector("summary").textContent = !places.length ? "Nothing found"
    : places.length > MOST_FOUND ? `The first ${MOST_FOUND} of ${number(places.length)} found` : `${places.length} found`;
  found.box.open = true;
  found.hold(places.slice(0, MOST_FOUND));
  if (activeList === found) byId("stepper").hidden = true;
};
byId("search").onkeydown = ({ key, target }) => {
  if (key !== "Enter" || !found.places.length) return;
  if (phone.matches) target.blur(); // puts its keyboard away
  found.go(0);
};
