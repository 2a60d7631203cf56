// A position as people type or paste it: in degrees, with minutes and seconds, or in a map's link.
const TO_DEGREES = [1, 60, 3600];
const LINKED = /[@=:](-?\d+\.\d+)(?:,|%2C)\+?(-?\d+\.\d+)/i;

function numbersIn(text) {
  // With no full stop and two figures such as 37,57 the comma is the decimal sign.
  const decimalCommas = !text.includes(".") && text.match(/\d,\d/g)?.length >= 2;
  const figures = text.match(decimalCommas ? /-?\d+(?:,\d+)?/g : /-?\d+(?:\.\d+)?/g) ?? [];
  return figures.map((figure) => +figure.replace(",", "."));
}

// Returns nothing if the text is no position. Without N, S, E or W, the reading that is on the map wins.
function readPosition(typed) {
  const text = (typed.match(LINKED)?.slice(1).join(" ") ?? typed).toUpperCase().replace(/[−–]/g, "-");
  const figures = numbersIn(text), sides = text.match(/[NSEW]/g) ?? [];
  if (/[^-+\d\s.,;:()°º'′’"″”NSEW]/.test(text) || ![2, 4, 6].includes(figures.length)) return;
  if (sides.length && !/^([NS][EW]|[EW][NS])$/.test(sides.join(""))) return;
  const halves = [figures.slice(0, figures.length / 2), figures.slice(figures.length / 2)];
  if (halves.some((half) => half.slice(1).some((part) => part < 0 || part >= 60))) return;
  const pair = halves.map((half, i) => {
    const negative = half[0] < 0 || Object.is(half[0], -0) || ["S", "W"].includes(sides[i]);
    return half.reduce((sum, part, j) => sum + Math.abs(part) / TO_DEGREES[j], 0) * (negative ? -1 : 1);
  });
  const swapped = [pair[1], pair[0]];
  const onMap = ([latitude, longitude]) =>
    data.areas.some((corners) => L.latLngBounds(corners).pad(0.5).contains(spotOf({ latitude, longitude })));
  const eastFirst = sides.length ? "EW".includes(sides[0]) : onMap(swapped) && !onMap(pair);
  const [latitude, longitude] = eastFirst ? swapped : pair;
  if (Math.abs(latitude) <= 85 && Math.abs(longitude) <= 180) return point(latitude, longitude);
}
