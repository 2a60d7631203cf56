// Before and after, either side of a line that is dragged across the map.
const SWIPE_MARGIN_PX = 100; // keeps both labels in view, wherever the line is
const divider = L.DomUtil.create("div", "divider", map.getPane("marks"));

// Both sides are cut, as the earlier image may have gaps through which the later one would show.
function swipe() {
  const size = map.getSize(), comparing = byId("compare")?.getAttribute("aria-pressed") === "true";
  const x = comparing ? SWIPE_MARGIN_PX + byId("swipe").value * (size.x - 2 * SWIPE_MARGIN_PX) : 0;
  const { x: left, y: top } = map.containerPointToLayerPoint([0, 0]);
  const between = (from, to) => `rect(${top}px, ${left + to}px, ${top + size.y}px, ${left + from}px)`;
  map.getPane("before").style.clip = between(0, x);
  for (const name of ["after", "close"]) map.getPane(name).style.clip = between(x, size.x);
  divider.style.cssText = `left: ${left + x}px; top: ${top}px; height: ${comparing ? size.y : 0}px`;
  byId("over-map").style.setProperty("--swipe", `${x}px`);
}

byId("compare")?.addEventListener("click", () => {
  const comparing = byId("swiping").hidden;
  byId("swiping").hidden = !comparing;
  byId("compare").setAttribute("aria-pressed", comparing);
  swipe();
});
byId("swipe")?.addEventListener("input", swipe);
map.on("move resize viewreset", swipe);
swipe();
