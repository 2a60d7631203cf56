// The images. Each picture is laid on the map by three of its corners.
const CLOSE_ZOOM = 16.5;

const Picture = L.Layer.extend({
  initialize(picture, pane) {
    this.picture = picture;
    this.options = { pane };
    const [a, b, c] = picture.corners;
    this.bounds = L.latLngBounds([a, b, c, [b[0] + c[0] - a[0], b[1] + c[1] - a[1]]]);
  },
  onAdd() {
    this.image = L.DomUtil.create("img", "picture", this.getPane());
    this.image.onload = () => this.place();
    this.image.src = this.picture.url;
  },
  onRemove() {
    this.image.remove();
  },
  getEvents() {
    return { zoom: this.place, viewreset: this.place };
  },
  place() {
    // Half a pixel of overlap hides the seams between pictures.
    const w = this.image.naturalWidth - 0.5, h = this.image.naturalHeight - 0.5;
    const [a, b, c] = this.picture.corners.map((p) => map.project(p).subtract(map.getPixelOrigin()));
    const matrix = [(b.x - a.x) / w, (b.y - a.y) / w, (c.x - a.x) / h, (c.y - a.y) / h, a.x, a.y];
    this.image.style.transform = `matrix(${matrix})`;
  },
});

["after", "close", "before"].forEach((name, i) => (map.createPane(name).style.zIndex = 250 + i));
data.pictures.forEach((picture) => new Picture(picture, picture.when).addTo(map));

const closeUps = data.closeUps.map((picture) => new Picture(picture, "close"));
map.on("moveend", () => closeUps.forEach((picture) =>
  show(picture, map.getZoom() >= CLOSE_ZOOM && map.getBounds().intersects(picture.bounds))));

// The user's own tiles are fetched only once they are asked for. They replace the image.
map.createPane("basemap").style.zIndex = 260;
const basemap = L.tileLayer(data.basemap, { pane: "basemap", maxNativeZoom: 18, maxZoom: 21 });
