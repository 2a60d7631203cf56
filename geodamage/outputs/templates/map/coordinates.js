// A position as people type or paste it: in degrees, with minutes and seconds, or in a map's link.
const TO_DEGREES = [1, 60, 3600];
// A link's pin comes before the centre of its view, which can be streets away.
const IN_LINKS = [
  /.*!3d(-?[\d.]+)!4d(-?[\d.]+)/,
  /mlat=(-?[\d.]+).*mlon=(-?[\d.]+)/,
  /(?:[?&](?:q|query|destination|daddr|coordinate|marker|pt)=|\/(?:place|search)\/)(?:loc:)?(-?[\d.]+(?=[,°])[-\d\s.,°'"NSEW]+)/,
  /(?:@|geo:|[?&]\w+=)(-?\d+\.\d+)[,~] ?(-?\d+\.\d+)/,
  /map=[\d.]+\/(-?[\d.]+)\/(-?[\d.]+)/,
  /lat=(-?[\d.]+).*(?:lon|lng)=(-?[\d.]+)/,
];
const IDLE_WORDS = /LAT(ITUDE)?|LON(G|GITUDE)?|LNG|DEG(REES)?|MIN(UTES)?|SEC(ONDS)?/g;

function outOfLink(text) {
  const plainText = new URLSearchParams(`text=${text.replaceAll("&", "%26")}`).get("text");
  return IN_LINKS.map((form) => plainText.match(form)).find(Boolean)?.slice(1).join(" ") ?? text;
}

// Leaves figures and the letters N, S, E and W, with spaces between degrees, minutes and seconds.
function tidied(typed) {
  let text = outOfLink(typed).toUpperCase().replace(/[−–]/g, "-").replace(/(NOR|SOU)TH|(EA|WE)ST/g, (side) => side[0]);
  // With no full stop and two figures such as 37,57 the comma is the decimal sign.
  if (!text.includes(".") && text.match(/\d,\d/g)?.length >= 2) text = text.replace(/(\d),(\d+)/g, "$1.$2");
  return text.replace(IDLE_WORDS, " ")
    .replace(/(\d) ?M ?([\d.]+) ?S/g, "$1 $2 ").replace(/(\d) ?[DM]/g, "$1 ") // 37d34m35s
    .replace(/(\d+)\.(\d\d?)\.(\d\d?(?!\d))/g, "$1 $2 $3") // 37.34.35
    .replace(/(\d+)\.(\d\d?\.\d{3,})/g, "$1 $2") // 37.34.583
    .replace(/(\d)-(\d\d?)(?:-(\d))?(?=[\d.]* ?[NSEW])/g, "$1 $2 $3") // 37-34-35N
    .replace(/(?<![\d.])(\d{2,3})(\d\d)(\d\d)?(?!\d)/g, (_, d, m, s) => joined(" ", d, m, s)) // 373435N, 3734.58N
    .replace(/[+,;:=/()°º˚*'′’´`"″”]/g, " ").trim();
}

// Returns the two halves, each with its figures and any letter.
function halvesOf(text) {
  const lettered = text.match(/^([^A-Z]+[NSEW])([^A-Z]+[NSEW])$|^([NSEW][^A-Z]+)([NSEW][^A-Z]+)$/)?.slice(1).filter(Boolean);
  if (lettered) return lettered;
  const figures = /^[-\d.\s]+$/.test(text) ? text.split(/\s+/) : [];
  const half = figures.length / 2;
  return [1, 2, 3].includes(half) ? [figures.slice(0, half).join(" "), figures.slice(half).join(" ")] : [];
}

function degreesOf(half) {
  const [whole, ...parts] = half.replace(/[NSEW]/, "").trim().split(/\s+/).map(Number);
  if (parts.length && (whole % 1 || parts.some((part) => part < 0 || part >= 60))) return NaN;
  const size = [Math.abs(whole), ...parts].reduce((sum, part, i) => sum + part / TO_DEGREES[i], 0);
  return /[-SW]/.test(half) ? -size : size;
}

const isOnEarth = ([latitude, longitude]) => Math.abs(latitude) <= 85 && Math.abs(longitude) <= 180;
const isNearMap = ([latitude, longitude]) =>
  data.extent.some((corners) => L.latLngBounds(corners).pad(0.5).contains(spotOf({ latitude, longitude })));

// Returns nothing if the text is no position. Without N, S, E or W, the order that is on the map wins.
function readPosition(typed) {
  if (/^\W*([a-z]\d\d){2}\W*$/i.test(typed)) return; // a site's id, such as N12W63
  const halves = halvesOf(tidied(typed)), sides = halves.join("").replace(/[^NSEW]/g, "");
  const pair = halves.map(degreesOf), swapped = [pair[1], pair[0]];
  if (!halves.length || pair.some(isNaN) || !/^([NS][EW]|[EW][NS]|)$/.test(sides)) return;
  const eastFirst = sides ? "EW".includes(sides[0]) : !isOnEarth(pair) || (isNearMap(swapped) && !isNearMap(pair));
  const read = eastFirst ? swapped : pair;
  if (isOnEarth(read)) return point(...read);
}

// Says how far off the map a position is, if it is, and what may have been meant.
function offMap(place) {
  const here = spotOf(place), { latitude, longitude } = place;
  const within = (value, low, high) => Math.min(high, Math.max(low, value));
  const away = Math.min(...data.extent.map(([[south, west], [north, east]]) =>
    here.distanceTo([within(here.lat, south, north), within(here.lng, west, east)])));
  if (!away) return;
  const signed = (a, b) => [[a, b], [-a, b], [a, -b], [-a, -b]];
  const readings = [...signed(latitude, longitude), ...signed(longitude, latitude)];
  const index = readings.findIndex(isNearMap);
  const slip = index < 4 ? "A sign may be missing or wrong" : "Latitude and longitude may be swapped";
  const words = `It is ${away < 2000 ? `${number(away)} m` : `${number(away / 1000)} km`} off this map.`;
  return index > 0 ? { words: `${words} ${slip}.`, meant: point(...readings[index]) } : { words };
}
