"use strict";
const $ = (id) => document.getElementById(id);
const questions = JSON.parse($("questions").textContent);
// This page may have taken the place of one whose answers were never saved.
const ids = [...new Set([...questions.map(({ id }) => id), ...JSON.parse($("earlier").textContent)])];
const HINTS = {
  building: "A footprint: 0 if it stands, 1 if it has collapsed, and more only if it was drawn around several.",
  square: "A square of ground: 0 if it holds no collapse, or no building.",
  site: "A possible site: 0 takes it off the map. For rubble of a building centred outside it, choose Cannot tell.",
};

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
const answerTo = (question) => store.get(question.id);
const wanted = () => questions.filter((q) => !q.answered || secondOpinion || answerTo(q));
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
  // 9 lies beside 0, and one such slip can add hundreds to the count. So the last answer shows.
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
  $("second").textContent = `Give a second opinion on the ${others} already answered`;
  if (question) draw(question);
}

function draw(question) {
  const side = pressed("wider") ? question.wide : question.close;
  $("hint").textContent = HINTS[question.subject];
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

function answer(collapsed) {
  const [question] = open();
  if (!question) return;
  store.set(question.id, { collapsed, time: new Date().toISOString() });
  $("guide").open = false;
  moveOn();
}

function undo() {
  const last = lastAnswered();
  secondOpinion ||= last.answered;
  store.set(last.id, null);
  moveOn();
}

function save() {
  // Without a name, two people's files must still be told from two files of one person.
  store.set("anonymous", store.get("anonymous") ?? `anonymous ${Math.random().toString(36).slice(2, 6)}`);
  const name = $("author").value.trim() || store.get("anonymous");
  const author = `"${name.replace(/^[=+\-@]/, "'$&").replaceAll('"', '""')}"`; // never a formula
  const rows = ids.filter(store.get).map((id) => [id, store.get(id).collapsed, author, store.get(id).time]);
  const text = [["question_id", "collapsed", "author", "time"], ...rows].map((row) => `${row.join(",")}\r\n`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", ...text], { type: "text/csv" }));
  link.download = "answers.csv";
  link.click();
}

function forget() {
  if (!confirm("Clear this page's answers from this browser? Any that you have not saved are lost.")) return;
  for (const key of [...ids, "author", "anonymous"]) store.set(key, null);
  $("author").value = "";
  moveOn();
}

for (const button of document.querySelectorAll("button[value]")) button.onclick = () => answer(button.value);
for (const id of ["hide", "wider"]) {
  $(id).onclick = () => {
    $(id).setAttribute("aria-pressed", !pressed(id));
    show();
  };
}
$("undo").onclick = undo;
$("save").onclick = save;
$("forget").onclick = forget;
$("help").onclick = $("close").onclick = () => $("guide").toggleAttribute("open");
$("second").onclick = () => {
  secondOpinion = true;
  show();
};
$("author").oninput = () => store.set("author", $("author").value);
$("author").onkeydown = ({ key }) => key === "Enter" && $("author").blur();

const KEYS = { c: "unsure", "?": "unsure", h: "hide", w: "wider", u: "undo", backspace: "undo", s: "save" };
addEventListener("keydown", (event) => {
  const combined = event.ctrlKey || event.metaKey || event.altKey;
  if (combined || event.repeat || event.target === $("author")) return; // a held key answers once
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
