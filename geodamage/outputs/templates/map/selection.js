// The chosen place: its outline, and a card of its facts. The card keeps to an edge, so that it hides little.
const CLOSEST_ZOOM = 18.5;
const ROOM_PX = { side: 16, top: 56, bottom: 64 }; // clear of the buttons on the map
const chosenPane = newPane("chosen");
const outline = L.layerGroup().addTo(map);
// A link in the card replaces itself, after which Leaflet would take its click for one on the map.
map.createPane("card", map.getContainer()).onclick = (event) => event.stopPropagation();
const popup = L.popup({ pane: "card", autoPan: false, closeOnClick: false });
let chosen = null;

function drawOutline(place) {
  outline.clearLayers();
  if (!place.lines.length) return;
  for (const style of [{ color: "#fff", weight: 6 }, { color: CHOSEN, weight: 3 }]) {
    const options = { ...chosenPane, ...style, fill: false };
    outline.addLayer(["point", "report"].includes(place.kind)
      ? L.circleMarker(spotOf(place), { ...options, radius: 9 }) : L.polyline(place.lines, options));
  }
}

// Choose a place without moving the map.
function mark(place, clicked = {}) {
  chosen = place;
  drawOutline(place);
  popup.setLatLng(map.getCenter()).setContent(popupOf(place, clicked)).openOn(map);
  popup.getElement().querySelector(".leaflet-popup-content").scrollTop = 0;
  map.fire("chosen");
}

// The margins of the part of the map that the card and the buttons leave free.
function freeRoom() {
  const [card, frame] = [popup.getElement(), map.getContainer()].map((box) => box.getBoundingClientRect());
  const below = card.width > 0.7 * frame.width;
  return {
    paddingTopLeft: [ROOM_PX.side + (below ? 0 : card.right - frame.left), ROOM_PX.top],
    paddingBottomRight: [ROOM_PX.side, below ? frame.bottom - card.top + ROOM_PX.side : ROOM_PX.bottom],
  };
}

function isInSight(spot) {
  const { paddingTopLeft, paddingBottomRight } = freeRoom();
  return L.bounds(paddingTopLeft, map.getSize().subtract(paddingBottomRight)).contains(map.latLngToContainerPoint(spot));
}

const bringIntoSight = (bounds, maxZoom = CLOSEST_ZOOM) => map.fitBounds(bounds, { maxZoom, animate: false, ...freeRoom() });

// Choose a place, and bring all of it into sight. One far off the map would leave only a blank screen.
function choose(place) {
  fold(true);
  mark(place);
  if (!place.lines.length) return;
  const bounds = boundsOf(place);
  bringIntoSight(isNearMap([bounds.getCenter().lat, bounds.getCenter().lng]) ? bounds : data.areas.flat());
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
  if (!place) return map.closePopup();
  mark(place, { building: under(layers.buildings), road: under(layers.roads) });
  map.panInside(latlng, { animate: false, ...freeRoom() });
});
