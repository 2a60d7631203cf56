// Before and after, either side of a line that is dragged across the map.
const SWIPE_MARGIN_PX = 24;
const divider = L.DomUtil.create("div", "divider", map.getPane("marks"));
let swiped = null; // the line's share of the map's width, while the two are compared

// Both sides are cut, as the earlier image may have gaps through which the later one would show.
function swipe(share) {
  const size = map.getSize(), comparing = share !== null, least = SWIPE_MARGIN_PX / size.x;
  swiped = comparing ? Math.min(1 - least, Math.max(least, share)) : null;
  const x = swiped * size.x;
  const { x: left, y: top } = map.containerPointToLayerPoint([0, 0]);
  const between = (from, to) => `rect(${top}px, ${left + to}px, ${top + size.y}px, ${left + from}px)`;
  map.getPane("before").style.clip = between(0, x);
  for (const name of ["after", "close"]) map.getPane(name).style.clip = between(x, size.x);
  divider.style.cssText = `left: ${left + x}px; top: ${top}px; height: ${comparing ? size.y : 0}px`;
  byId("swiping").hidden = !comparing;
  byId("swiping").style.left = `${x}px`;
  byId("swipe").setAttribute("aria-valuenow", Math.round(swiped * 100));
  byId("compare").setAttribute("aria-pressed", comparing);
}

if (byId("compare")) {
  const handle = byId("swipe");
  const moveTo = (share) => (swipe(share), map.fire("swiped"));
  byId("compare").onclick = () => moveTo(swiped === null ? 0.5 : null);
  // The handle captures the pointer, or a quick drag would leave it behind.
  handle.onpointerdown = ({ pointerId }) => handle.setPointerCapture(pointerId);
  handle.onpointermove = (event) =>
    handle.hasPointerCapture(event.pointerId) && swipe(map.mouseEventToContainerPoint(event).x / map.getSize().x);
  handle.onlostpointercapture = () => map.fire("swiped");
  handle.onkeydown = ({ key }) => moveTo(swiped + ({ ArrowLeft: -0.05, ArrowRight: 0.05 }[key] ?? 0));
  map.on("move resize viewreset", () => swipe(swiped));
  swipe(null);
}
