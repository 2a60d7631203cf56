// The first sites in view carry their rank and, from near, their id. None is cut off or covered.
const MOST_LABELS = { far: 12, near: 60 };
const LABEL_PX = { height: 18, letter: 8, padding: 8, offset: 7 };
const labels = L.layerGroup().addTo(map);

function labelSites() {
  labels.clearLayers();
  if (!byId("show-sites").checked) return;
  const near = map.getZoom() >= NEAR_ZOOM, view = map.getBounds(), taken = [];
  const frame = L.bounds([0, 0], map.getSize());
  const inView = [...sites.values()].filter((site) => view.contains(spotOf(site)));
  for (const site of inView.slice(0, MOST_LABELS[near ? "near" : "far"])) {
    const place = spotOf(site);
    const text = near ? `${site.rank} · ${site.worksite_id ?? site.id}` : `${site.rank}`;
    const size = L.point(text.length * LABEL_PX.letter + LABEL_PX.padding, LABEL_PX.height);
    const anchor = L.point(size.x / 2, size.y + LABEL_PX.offset);
    const corner = map.latLngToContainerPoint(place).subtract(anchor);
    const box = L.bounds(corner, corner.add(size));
    if (!frame.contains(box) || taken.some((other) => other.intersects(box))) continue;
    taken.push(box);
    const icon = L.divIcon({ className: "site-label", html: element("span", {}, text), iconSize: size, iconAnchor: anchor });
    L.marker(place, { icon, keyboard: false }).on("click", () => choose(site)).addTo(labels);
  }
}
map.on("moveend", labelSites);
