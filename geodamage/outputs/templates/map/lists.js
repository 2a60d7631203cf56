// Numbered lists, each of which remembers where it was, and the bar that steps through one.
let activeList = null;

const swatch = (className, style) => element("i", { className: `swatch ${className}`, style });
const SWATCHES = {
  site: ({ final }) => swatch("site", `background: ${SITES[final][0]}; border-color: ${SITES[final][1]}`),
  block: ({ shade }) => swatch(shade, `background-color: ${SHADES[shade][0]}`),
};

// A row's first line, and the smaller one under it.
const ROWS = {
  site: (site) => [
    joined(" · ", site.worksite_id ?? site.id, site.street),
    joined(", ", site.status, site.final, area(site.area_m2), site.district, site.reached === false && "no clear road"),
  ],
  block: (block) => [
    block.streets || block.id,
    joined(", ", plain(block.final), block.verified ? "verified" : block.damaged_m2 && `${area(block.damaged_m2)} damaged`),
  ],
  street: (street) => [street.id, "street"],
  section: (section) => [section.street ?? position(section), `opens ${cutOffSites(section)}`],
  report: (report) => [shortened(wordsOf(report)) || report.source, report.outcome],
  point: (place) => [position(place), offMap(place)?.words ?? "position"],
};

class List {
  constructor(id, places, row = (place) => ROWS[place.kind](place)) {
    Object.assign(this, { id, row, box: byId(id), rows: byId(id).querySelector("ol") });
    this.box.addEventListener("toggle", () => this.fill());
    this.rows.onclick = ({ target }) => target.closest("button") && this.go(+target.closest("button").value);
    this.hold(places);
  }

  hold(places) {
    Object.assign(this, { places, index: -1 });
    this.rows.replaceChildren();
    this.fill();
  }

  // A city's list has thousands of rows, so they are made once it is open.
  fill() {
    if (!this.box.open || this.rows.children.length) return;
    this.places.forEach((place, index) => {
      const [name, note] = this.row(place);
      const text = element("span", {}, name, element("small", {}, note));
      const button = element("button", { value: index }, element("b", {}, this.id === "sites" ? place.rank : index + 1), SWATCHES[place.kind]?.(place) ?? "", text);
      button.dataset[place.kind] = place.id;
      this.rows.append(element("li", {}, button));
    });
  }

  // Make a row the current one, without choosing its place.
  turnTo(index) {
    activeList = this;
    this.box.open = true;
    this.fill();
    this.rows.children[this.index]?.removeAttribute("aria-current");
    const row = this.rows.children[(this.index = index)];
    row.setAttribute("aria-current", "true");
    row.scrollIntoView({ block: "nearest" });
    byId("step").textContent = `${this.box.dataset.name} ${number(index + 1)} of ${number(this.places.length)}`;
    byId("previous").disabled = index === 0;
    byId("next").disabled = index === this.places.length - 1;
    byId("stepper").hidden = false;
  }

  go(index) {
    this.turnTo(index);
    choose(this.places[index]);
  }
}

const someBlocks = (ids) => ids.map((id) => blocks.get(id)).filter(Boolean);
const lists = new Map([
  ["sites", [...sites.values()]],
  ["unreached", [...sites.values()].filter(({ reached }) => reached === false)],
  ["to-clear", toClear],
  ["reports", reports],
  ["cleared", [...clearedSites.values()]],
  ["worst", someBlocks(data.worst)],
  ["to-review", someBlocks(data.toReview), (block) => [block.streets || block.id, block.review_reason]],
].filter(([id]) => byId(id)).map(([id, ...rest]) => [id, new List(id, ...rest)]));

byId("previous").onclick = () => activeList.go(activeList.index - 1);
byId("next").onclick = () => activeList.go(activeList.index + 1);
