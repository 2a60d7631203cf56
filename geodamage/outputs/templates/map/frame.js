// The map's frame: its first view, its buttons, the panel that folds on a phone, and its size in print.
const PAPER_PX = { x: 770, y: 700 }; // what A4 on its side leaves beside the legend
const phone = matchMedia("screen and (max-width: 700px), screen and (max-height: 500px)");

map.getContainer().append(byId("over-map"));
L.DomEvent.disableClickPropagation(byId("over-map"));
map.zoomControl.setPosition("topright");
map.attributionControl.addAttribution("Not field validated"); // in view even with the panel folded

const showArea = (corners) => map.fitBounds(corners, { animate: false });
byId("whole-map").onclick = () => showArea(data.areas.flat());
byId("area")?.addEventListener("change", (event) => (showArea(data.areas[event.target.value]), fold(true)));

function fold(folded) {
  byId("panel").classList.toggle("folded", folded);
  byId("fold").setAttribute("aria-expanded", !folded);
}
byId("fold").onclick = () => fold(!byId("panel").classList.contains("folded"));
fold(true);

function searchFor(text) {
  byId("search").value = text;
  byId("search").oninput();
}

// In print the map keeps its size in pixels, and so its view, and is scaled to the paper.
function rememberSize() {
  const { x, y } = map.getSize();
  const sizes = { width: `${x}px`, height: `${y}px`, scale: Math.min(PAPER_PX.x / x, PAPER_PX.y / y) };
  for (const [name, value] of Object.entries(sizes)) document.body.style.setProperty(`--map-${name}`, value);
}
map.on("resize", rememberSize);
rememberSize();
showArea(data.areas[0]);
