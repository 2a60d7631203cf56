// The chosen place: its outline, and a popup that points at it.
const CLOSEST_ZOOM = 18.5;
const ROOM_PX = { side: 16, top: 56, bottom: 80 }; // clear of the buttons on the map
const chosenPane = newPane("chosen");
const outline = L.layerGroup().addTo(map);
const popup = L.popup({ autoPan: false, closeOnClick: false, minWidth: 220, maxWidth: 300 });
let chosen = null;

function drawOutline(place) {
  outline.clearLayers();
  if (place.nowhere) return;
  for (const style of [{ color: "#000", weight: 7 }, { color: "#fff", weight: 3 }]) {
    const options = { ...chosenPane, ...style, fill: false };
    outline.addLayer(["point", "report"].includes(place.kind)
      ? L.circleMarker(topOf(place), { ...options, radius: 9 }) : L.polyline(place.lines, options));
  }
}

// Choose a place where it is, with its popup at some spot on it.
function mark(place, spot = topOf(place), clicked = {}) {
  chosen = place;
  drawOutline(place);
  popup.options.maxHeight = map.getSize().y * (phone.matches ? 0.36 : 0.46);
  popup.setLatLng(spot).setContent(popupOf(place, clicked)).openOn(map);
  map.fire("chosen");
}

// Choose a place, and bring all of it into view under its popup.
function choose(place, clicked = {}, maxZoom = CLOSEST_ZOOM) {
  if (!place.lines.length) return mark({ ...place, lines: [[[map.getCenter().lat, map.getCenter().lng]]], nowhere: true });
  const spot = topOf(place), bounds = boundsOf(place);
  mark(place, spot, clicked);
  bounds.extend([spot.lat, 2 * spot.lng - bounds.getWest()]).extend([spot.lat, 2 * spot.lng - bounds.getEast()]);
  const above = popup.getElement().offsetHeight + ROOM_PX.top + 20;
  fold(true);
  map.fitBounds(bounds, { maxZoom, animate: false, paddingTopLeft: [ROOM_PX.side, above], paddingBottomRight: [ROOM_PX.side, ROOM_PX.bottom] });
}

function panToPopup() {
  const [inner, outer] = [popup.getElement(), map.getContainer()].map((box) => box.getBoundingClientRect());
  const x = Math.min(0, inner.left - outer.left - ROOM_PX.side) + Math.max(0, inner.right - outer.right + ROOM_PX.side);
  map.panBy([x, Math.min(0, inner.top - outer.top - ROOM_PX.top)], { animate: false });
}

popup.on("remove", () => {
  chosen = null;
  outline.clearLayers();
  map.fire("chosen");
});

map.on("click", ({ latlng, layerPoint }) => {
  const under = (layer) => map.hasLayer(layer)
    && layer.getLayers().reverse().find((shape) => shape._containsPoint(layerPoint))?.options.feature;
  const place = under(layers.reports) || under(layers.dots) || under(layers.sites) || under(layers.cleared)
    || holding(blocks.values(), latlng);
  const clicked = { building: under(layers.buildings), road: under(layers.roads) };
  if (!place) return map.closePopup();
  if (phone.matches) return choose(place, clicked, Math.max(map.getZoom(), NEAR_ZOOM));
  mark(place, holding([place], latlng) ? latlng : topOf(place), clicked);
  panToPopup();
});
