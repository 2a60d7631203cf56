// The first sites in view carry their rank and, from near, their id. Streets are named in the room that is left.
const MOST_LABELS = { far: 10, near: 15, streets: 40 };
const LABEL_PX = { height: 20, letter: 7.5, padding: 10, offset: 8, streetLetter: 6.5, streetHeight: 14 };
const STREET_ZOOM = 15.5;
const streetRuns = features(data.streetRuns).map((street) => ({ ...street, bounds: boundsOf(street) }));
const labels = L.layerGroup().addTo(map);
let taken = [];

// Takes some boxes of the screen, if all are whole and free.
function takeRoom(boxes) {
  const frame = L.bounds([0, 0], map.getSize());
  const free = boxes.every((box) => frame.contains(box) && !taken.some((other) => other.intersects(box)));
  if (free) taken.push(...boxes);
  return free;
}

function labelSites() {
  const near = map.getZoom() >= OUTLINE_ZOOM, view = map.getBounds();
  const inView = [...sites.values()].filter((site) => view.contains(spotOf(site)));
  for (const site of inView.slice(0, MOST_LABELS[near ? "near" : "far"])) {
    const text = near ? `${site.rank} · ${site.worksite_id ?? site.id}` : `${site.rank}`;
    const size = L.point(Math.max(LABEL_PX.height, text.length * LABEL_PX.letter + LABEL_PX.padding), LABEL_PX.height);
    const anchor = L.point(size.x / 2, near ? size.y + LABEL_PX.offset : size.y / 2);
    const corner = map.latLngToContainerPoint(spotOf(site)).subtract(anchor);
    if (!takeRoom([L.bounds(corner, corner.add(size))])) continue;
    const className = `site-label ${near ? "near" : site.final}`;
    const icon = L.divIcon({ className, html: element("span", {}, text), iconSize: size, iconAnchor: anchor });
    L.marker(spotOf(site), { icon, keyboard: false, zIndexOffset: 1000 }).on("click", () => choose(site)).addTo(labels);
  }
}

// The straight stretches of a street that are on the screen.
function stretchesInView({ street, lines }) {
  const frame = L.bounds([0, 0], map.getSize());
  return lines.flatMap((run) => {
    const points = run.map((corner) => map.latLngToContainerPoint(corner));
    const shown = points.slice(1).map((end, i) => L.LineUtil.clipSegment(points[i], end, frame)).filter(Boolean);
    return shown.map(([from, to]) => ({ street, from, to, length: from.distanceTo(to) }));
  });
}

// Each street is named once, along its longest stretch that has room.
function labelStreets() {
  const view = map.getBounds(), done = new Set(), half = LABEL_PX.streetHeight / 2;
  const stretches = streetRuns.filter(({ bounds }) => view.intersects(bounds)).flatMap(stretchesInView);
  for (const { street, from, to, length } of stretches.sort((a, b) => b.length - a.length)) {
    const width = street.length * LABEL_PX.streetLetter;
    if (length < width * (map.getZoom() >= NEAR_ZOOM ? 0.8 : 1.6) || done.has(nameKey(street))) continue;
    const along = (px) => from.add(to.subtract(from).multiplyBy(px / length));
    const boxesAt = (middle) => Array.from({ length: Math.ceil(width / half / 2) + 1 }, (_, i) => along(middle - width / 2 + 2 * half * i))
      .map((spot) => L.bounds(spot.subtract([half, half]), spot.add([half, half])));
    const middle = [0.5, 0.25, 0.75].map((share) => width / 2 + share * (length - width)).find((px) => takeRoom(boxesAt(px)));
    if (middle === undefined) continue;
    const html = element("span", { style: `rotate: ${Math.atan((to.y - from.y) / (to.x - from.x))}rad` }, street);
    const icon = L.divIcon({ className: "street-label", html, iconSize: [0, 0] });
    L.marker(map.containerPointToLatLng(along(middle)), { icon, keyboard: false, interactive: false }).addTo(labels);
    if (done.add(nameKey(street)).size >= MOST_LABELS.streets) return;
  }
}

map.on("moveend", () => {
  labels.clearLayers();
  taken = [];
  if (byId("show-sites").checked) labelSites();
  if (byId("show-roads")?.checked && map.getZoom() >= STREET_ZOOM) labelStreets();
});
