// The route to the chosen site, and the base. The routes come as a tree: see `_route_tree`.
const routeEnds = new Map([...sites.values()].filter(({ route_m }) => route_m !== null)
  .map((site, i) => [site, data.routes.ends[i]]));
const routeLine = L.layerGroup().addTo(map);

function routeTo(site) {
  const { steps } = data.routes, way = [];
  for (let node = routeEnds.get(site), back = 1; back; node -= back) {
    back = steps[3 * node];
    way.unshift(steps[3 * node + 1], steps[3 * node + 2]);
  }
  return decoded([way])[0];
}

const showWholeRoute = (site) => bringIntoSight(boundsOf(site).extend(routeTo(site)));

map.on("chosen", () => {
  routeLine.clearLayers();
  if (!routeEnds.has(chosen)) return;
  const points = routeTo(chosen);
  routeLine.addLayer(L.polyline(points, { ...chosenPane, color: "#fff", weight: 8 }));
  routeLine.addLayer(L.polyline(points, { ...chosenPane, color: ROUTE, weight: 5 }));
  for (const end of [points[0], points.at(-1)]) {
    routeLine.addLayer(L.circleMarker(end, { ...chosenPane, radius: 6, color: "#fff", weight: 2, fillColor: ROUTE, fillOpacity: 1 }));
  }
});

if (data.base) {
  const [latitude, longitude] = data.base;
  L.circleMarker(spotOf({ latitude, longitude }), { ...chosenPane, radius: 8, color: ROUTE, weight: 4, fillColor: "#fff", fillOpacity: 1 })
    .bindTooltip("Base", { permanent: true, direction: "right" }).addTo(map);
}
