// What a popup says of each kind of place: a title, and facts of which the empty ones are left out.
const link = (place, text = place.id) => element("button", { className: "link", onclick: () => choose(place) }, text);
const gradeOf = (rate) => (rate > 0.7 ? "severe" : rate >= 0.5 ? "moderate" : "slight");
const GRADES = ["slight", "moderate", "severe"];

const classOf = (block) => (block.final === "no_buildings" && block.shade === "holds_collapse" ? "A collapse, though no buildings were found" : SHADES[block.shade][1]);

// As `sentences.way_there`.
function wayThere(site) {
  const via = site.last_street ? `, by way of ${site.last_street}` : "", walk = site.clear_road_m;
  if (site.reached === false) return joined(" ", "No clear road reaches it.", walk !== null && `The nearest is ${number(walk)} m away${via}.`);
  if (site.route_m === null) return null;
  return `${number(site.route_m)} m from ${site.route_from === "base" ? "the base" : "a way in"} with no rubble seen${via}. `
    + (walk ? `Then ${number(walk)} m on foot` : "It ends at the site's edge")
    + (site.reached ? "." : ", as no nearer road was mapped and seen.");
}

// The nearest street is an address. It need not be the way there, nor be clear along all its length.
function nearestStreet({ street, street_m, street_access, last_street }) {
  const state = { rubble: "has rubble", not_assessed: "was not assessed" }[street_access];
  const section = state && `${street === last_street ? "another" : "the nearest"} section of it ${state}`;
  return street && joined(": ", `${street}, ${number(street_m)} m from the position`, section);
}

// A site can lie on another page, and still reach into a block of this one.
function siteLinks(ids) {
  const one = (id) => {
    const site = sites.get(id) ?? clearedSites.get(id);
    return site ? link(site, site.worksite_id ?? id) : inWholeMap({ site: id }, id);
  };
  return ids?.length > 0 && element("span", { className: "links" }, ...ids.map(one));
}

function sectionFacts(section) {
  return [`Rubble to clear, number ${section.id}`, {
    Street: section.street,
    Position: position(section),
    "Under rubble": section.rubble_m && `${number(section.rubble_m)} m`,
    "Clearing it opens": joined(", ", cutOffSites(section), section.clear_order > 1 && "once those before it are cleared"),
  }];
}

const cutOffSites = ({ opens_sites }) => `${number(opens_sites)} cut-off ${opens_sites === 1 ? "site" : "sites"}`;

function siteFacts(site) {
  const block = blocks.get(site.block_id);
  return [joined(", ", site.worksite_id && `Worksite ${site.worksite_id}`, `Site ${site.id}`), {
    Status: joined(", ", SITES[site.final][2], site.change && "new", site.status),
    Position: position(site),
    "Nearest street": nearestStreet(site),
    Sector: site.sector,
    District: site.district,
    "Chance of a collapse": site.final !== "confirmed" && site.p_collapsed !== null && percent(site.p_collapsed),
    Size: area(site.area_m2),
    "Collapsed buildings": site.buildings && number(site.buildings),
    "Way there": wayThere(site),
    Route: site.route_m !== null && element("button", { className: "link", onclick: () => showWholeRoute(site) }, "Show all of it"),
    Rank: site.rank && `${number(site.rank)} of ${number(data.siteCount)}`,
    "Before the earthquake": { roofs: "Roofs stood here", rubble: "It looked like rubble too" }[site.before],
    "Its block": block && link(block, classOf(block)),
  }];
}

// A class need not be the one that the damaged share alone would give.
function whyThisClass(block) {
  if (block.verified) return `An analyst set it. The model said ${plain(block.damage)}, and the figures here are the model's`;
  if (block.final === "not_assessed") {
    return block.seen_share < 0.5 ? "Under half of it was seen" : "Its buildings could not be graded";
  }
  if (block.final === "slight" && !block.collapses && block.damage_rate >= RATES[0][0]) {
    return "The model measured some damage, but no site is marked on it";
  }
  if (block.damage_rate === null || gradeOf(block.damage_rate) === block.final) return null;
  const worse = GRADES.indexOf(block.final) > GRADES.indexOf(gradeOf(block.damage_rate));
  return `Most of its parts, each judged as a whole, look ${worse ? "worse" : "milder"} than the measured share`;
}

function blockFacts(block) {
  const known = (count) => count ?? "unknown";
  return [classOf(block), {
    "Collapse sites": String(known(block.collapses)),
    "Sites that touch it": siteLinks(block.site_ids),
    Damaged: block.damage_rate !== null
      && `${percent(block.damage_rate)} of its buildings, of which ${area(block.building_m2)} was seen`,
    "Why this class": whyThisClass(block),
    Streets: block.streets,
    District: block.district,
    Middle: position(block),
    Buildings: block.buildings && `${block.buildings}: ${known(block.collapsed_buildings)} collapsed, `
      + `${known(block.possibly_collapsed_buildings)} possibly, `
      + (block.reported_damaged_buildings ? `${block.reported_damaged_buildings} reported damaged, ` : "") + `${block.unseen_buildings} not assessed`,
    "Roofs gone": block.lost_m2 && area(block.lost_m2),
    Change: block.change && `${CHANGES[block.change][1]}; it was ${plain(block.damage_before ?? "not mapped")}`,
    Seen: block.seen_share < 1 && `${percent(block.seen_share)} of its ground`,
    Confidence: !block.verified && block.confidence !== null && `${percent(block.confidence)} that the class is right`,
    Image: block.image && `${block.image}, ${block.acquired ?? "date unknown"}`,
    Block: block.id,
  }];
}

function streetFacts(street) {
  const counts = Object.entries(street.stretches).map(([kind, count]) =>
    [ROADS[kind][1], `${number(count)} ${count === 1 ? "section" : "sections"}`]);
  const beside = [...sites.values()].filter((site) => eachName(site.street).some((name) => streets.get(nameKey(name)) === street));
  return [street.id, { Sites: siteLinks(beside.map(({ id }) => id)), ...Object.fromEntries(counts) }];
}

function pointFacts(place) {
  const off = offMap(place);
  const elsewhere = inWholeMap({ point: place.id });
  if (off) return [position(place), { "Off the map": off.words, "Did you mean": off.meant && link(off.meant, position(off.meant)), Elsewhere: elsewhere }];
  const here = spotOf(place), block = holding(blocks.values(), here);
  const away = (site) => here.distanceTo(spotOf(site));
  const nearest = holding(sites.values(), here) ?? [...sites.values()].sort((a, b) => away(a) - away(b))[0];
  return [position(place), {
    Block: block ? link(block, classOf(block)) : elsewhere ? "None of this page" : "Outside the mapped blocks, so it was not graded",
    Elsewhere: !block && elsewhere,
    Streets: block?.streets,
    "Nearest site": nearest && link(nearest, `${nearest.id}, ${number(away(nearest))} m to its middle`),
  }];
}

// The building or road that was clicked, on or beside a place.
function clickedFacts({ building, road }) {
  const chance = building?.p_collapsed != null && `the model gives collapse ${percent(building.p_collapsed)}`;
  const centre = building && boundsOf(building).getCenter().wrap();
  return {
    "This building": building && joined("; ", plain(building.final), building.verified ? "set by a person" : chance),
    "Its position": centre && position({ latitude: centre.lat, longitude: centre.lng }),
    "This road": road && joined(": ", road.street, ROADS[road.final][1]),
  };
}

function popupOf(place, clicked) {
  const [title, facts] = { site: siteFacts, block: blockFacts, street: streetFacts, section: sectionFacts, point: pointFacts, report: reportFacts }[place.kind](place);
  const known = Object.entries({ ...clickedFacts(clicked), ...facts });
  const own = [place, clicked.building, clicked.road].flatMap(notesOf);
  const rows = (place.kind === "report" ? [...own, ...known, ...reportsAt(place)] : [...known.slice(0, 1), ...reportsAt(place), ...known.slice(1), ...own])
    .filter(([, fact]) => fact)
    .map((cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell))));
  const doubt = place.review_reason ? element("p", { className: "notice" }, `To check: ${place.review_reason}`) : "";
  return element("div", {}, element("h2", {}, title), doubt, element("table", {}, ...rows));
}
