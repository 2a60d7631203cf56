// Elements and figures. Text always goes in as text, as names come from the user's files.
const byId = (id) => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const number = (value) => Math.round(value).toLocaleString("en");
const area = (m2) => `${number(m2)} m²`;
const plain = (name) => name.replaceAll("_", " ");
const joined = (separator, ...parts) => parts.filter(Boolean).join(separator);
const position = ({ latitude, longitude }) => `${latitude.toFixed(5)}, ${longitude.toFixed(5)}`;

// A little never reads as none, and no share is rounded onto the boundary between two classes.
function percent(share) {
  const whole = Math.round(share * 100);
  if (share > 0 && whole === 0) return "under 1%";
  return `${[50, 70, 100].includes(whole) ? +(share * 100).toFixed(1) : whole}%`;
}

const nothingFound = (text) => (/https?:/.test(text)
  ? "This link holds no position. If it is a short one, open it and copy the long address" : "Nothing found");

// On one page of several, a link that asks the overview where something is.
const inWholeMap = (asked, text = " Look in the whole map") =>
  (data.overview ? element("a", { href: `${data.overview}#${new URLSearchParams(asked)}` }, text) : "");
