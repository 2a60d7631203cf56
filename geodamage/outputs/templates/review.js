"use strict";
const $ = (id) => document.getElementById(id);
const questions = JSON.parse($("questions").textContent);
// This page may have taken the place of one whose answers were never saved.
const ids = [...new Set([...questions.map(({ id }) => id), ...JSON.parse($("earlier").textContent)])];
const HOW_MANY = "How many buildings with their centre inside the outline have collapsed?";
const WORDS = {
  building: ["Has this building collapsed?", "The outline can sit a few metres off its roof."],
  square: [HOW_MANY, "A square of ground: 0 if it holds no collapse, or no building."],
  site: [HOW_MANY, "A possible site: 0 takes it off the map. For rubble of a building centred outside it, choose Cannot tell."],
};
const WITHDRAWN = "withdrawn"; // saved like an answer, as the map may have the one that it undoes
const OVERLAP = 5; // one question in so many goes to a second person
const DOUBLE_TAP_MS = 400;
const MANY = 5; // collapses in one square

// An item an answer, so that two tabs cannot overwrite each other's work.
const memory = new Map();
const store = {
  get(key) {
    try {
      return JSON.parse(localStorage.getItem(`geodamage:${key}`)) ?? memory.get(key);
    } catch {
      return memory.get(key);
    }
  },
  set(key, value) {
    try {
      localStorage.setItem(`geodamage:${key}`, JSON.stringify(value));
    } catch {
      memory.set(key, value);
      $("forgetful").hidden = false;
    }
  },
};

let secondOpinion = false;
const TEAM = `team:${ids[0]}`; // another map starts with no shares
const team = () => store.get(TEAM) ?? { people: 1, share: 1 };
const fileName = ({ people, share }) => (people > 1 ? `answers-${share}-of-${people}.csv` : "answers.csv");

// Questions are dealt in turn, so a share of the random sample is random too.
function isMine(question) {
  const { people, share } = team();
  const turn = questions.indexOf(question);
  const goesToTwo = Math.floor(turn / people) % OVERLAP === 0;
  const dealt = turn % people === share - 1 || (goesToTwo && (turn + 1) % people === share - 1);
  return dealt && !question.answered;
}

function answerTo(question) {
  const given = store.get(question.id);
  return given?.collapsed === WITHDRAWN ? null : given;
}

const wanted = () => questions.filter((question) => secondOpinion || isMine(question) || store.get(question.id));
const open = () => wanted().filter((question) => !answerTo(question));
const byTime = (a, b) => answerTo(a).time.localeCompare(answerTo(b).time);
const lastAnswered = () => questions.filter(answerTo).sort(byTime).pop();
const pressed = (id) => $(id).getAttribute("aria-pressed") === "true";

function show() {
  const left = open();
  const [question] = left;
  const sites = left.filter(({ subject }) => subject === "site").length;
  const inSample = left.length - sites;
  const possible = `${sites} possible site${sites === 1 ? "" : "s"}`;
  $("left").textContent =
    inSample && sites ? `${inSample} left, then ${possible}` : `${sites ? possible : inSample} left`;
  $("progress").max = wanted().length || 1;
  $("progress").value = $("progress").max - left.length;
  const last = lastAnswered();
  $("last").textContent = last ? `“${answerTo(last).collapsed || "?"}”` : "";
  $("undo").disabled = !last;
  $("save").disabled = !ids.some(store.get);
  $("save").classList.toggle("due", !question);
  $("asking").hidden = !question;
  $("done").hidden = Boolean(question);
  $("question").textContent = question?.id ?? "";
  const others = questions.length - wanted().length;
  $("second").hidden = !others;
  $("second").textContent = `Give a second opinion on the other ${others}`;
  showTeam();
  if (question) draw(question);
}

function showTeam() {
  const { people, share } = team();
  $("people").value = people;
  $("share").replaceChildren(...Array.from({ length: people }, (_, index) => new Option(index + 1)));
  $("share").value = share;
  $("help").textContent = people > 1 ? `Share ${share} of ${people}` : "Guide";
  $("file").textContent = fileName(team());
}

function draw(question) {
  const side = pressed("wider") ? question.wide : question.close;
  [$("ask").textContent, $("hint").textContent] = WORDS[question.subject];
  $("counts").className = question.subject;
  $("hint").classList.toggle("warning", question.subject === "site");
  $("views").classList.toggle("bare", pressed("hide"));
  $("before").hidden = !question.before;
  for (const when of ["after", "before"]) {
    const figure = $(when);
    const place = { x: -question.wide / 2, y: -question.wide / 2, width: question.wide, height: question.wide };
    for (const [name, value] of Object.entries({ ...place, href: question[when] })) {
      figure.querySelector("image").setAttribute(name, value);
    }
    figure.querySelector("svg").setAttribute("viewBox", [-side / 2, -side / 2, side, side].join(" "));
    figure.querySelectorAll("path").forEach((path) => path.setAttribute("d", question.outline));
    figure.querySelector("span").textContent = `· ${side} m`;
  }
}

function moveOn() {
  for (const id of ["hide", "wider"]) $(id).setAttribute("aria-pressed", false);
  show();
}

function record(question, collapsed) {
  store.set(question.id, { ...store.get(question.id), collapsed, time: new Date().toISOString() });
  moveOn();
}

// 9 lies beside 0, and one such slip can add hundreds to the count.
function answer(collapsed) {
  const [question] = open();
  if (!question || (question.subject === "building" && collapsed > 1)) return;
  if (question.subject === "square" && collapsed >= MANY && !confirm(`${collapsed} collapsed in this one square?`)) return;
  $("guide").open = false;
  record(question, collapsed);
}

function undo() {
  const last = lastAnswered();
  if (answerTo(last).author) $("resend").hidden = false;
  record(last, WITHDRAWN);
}

function save() {
  // Without a name, two people's files must still be told from two files of one person.
  store.set("anonymous", store.get("anonymous") ?? `anonymous ${Math.random().toString(36).slice(2, 6)}`);
  const name = $("author").value.trim() || store.get("anonymous");
  const rows = ids.filter(store.get).map((id) => {
    // A question keeps the name that it was first saved under, which alone can change its answer.
    store.set(id, { author: name, ...store.get(id) });
    const { collapsed, author, time } = store.get(id);
    const quoted = `"${author.replace(/^[=+\-@]/, "'$&").replaceAll('"', '""')}"`; // never a formula
    return [id, collapsed, quoted, time];
  });
  const text = [["question_id", "collapsed", "author", "time"], ...rows].map((row) => `${row.join(",")}\r\n`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", ...text], { type: "text/csv" }));
  link.download = fileName(team());
  link.click();
  $("resend").hidden = true;
}

function toggleGuide() {
  $("guide").toggleAttribute("open");
  scrollTo(0, 0);
}

// The second tap of a double tap would fall on a question that nobody has looked at.
let lastTap = -Infinity;
const onceATap = (action) => (event) => {
  if (event.detail > 0) { // by a finger or a mouse, and not by a key
    if (event.timeStamp - lastTap < DOUBLE_TAP_MS) return;
    lastTap = event.timeStamp;
  }
  action();
};

function forget() {
  if (!confirm("Clear this page's answers from this browser? Any that you have not saved are lost.")) return;
  for (const key of [...ids, "author", "anonymous", TEAM]) store.set(key, null);
  $("author").value = "";
  moveOn();
}

for (const button of document.querySelectorAll("button[value]")) button.onclick = onceATap(() => answer(button.value));
for (const id of ["hide", "wider"]) {
  $(id).onclick = () => {
    $(id).setAttribute("aria-pressed", !pressed(id));
    show();
  };
}
$("undo").onclick = onceATap(undo);
$("save").onclick = save;
$("forget").onclick = forget;
for (const id of ["help", "close"]) $(id).onclick = onceATap(toggleGuide);
$("people").onchange = $("share").onchange = () => {
  const people = Number($("people").value);
  store.set(TEAM, { people, share: Math.min($("share").value, people) });
  moveOn();
};
$("second").onclick = () => {
  secondOpinion = true;
  show();
};
$("author").oninput = () => store.set("author", $("author").value);
$("author").addEventListener("keydown", ({ key }) => key === "Enter" && $("author").blur());

const KEYS = { c: "unsure", "?": "unsure", h: "hide", w: "wider", u: "undo", backspace: "undo", s: "save" };
addEventListener("keydown", (event) => {
  const combined = event.ctrlKey || event.metaKey || event.altKey;
  if (combined || event.repeat || event.target.matches("input, select")) return; // a held key answers once
  // By the key's place too, as some layouts put other signs on the digits and letters.
  const place = event.code.replace(/^(Key|Digit)/, "").toLowerCase();
  const key = [event.key.toLowerCase(), place].find((name) => name in KEYS || /^\d$/.test(name));
  if (!key) return;
  event.preventDefault();
  if (key in KEYS) $(KEYS[key]).click();
  else answer(key);
});
addEventListener("storage", show); // another tab has answered

store.set("author", store.get("author") ?? "");
$("author").value = store.get("author");
$("guide").open = !questions.some(answerTo);
show();
