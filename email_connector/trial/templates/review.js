// A person's verdicts on the last run. The browser keeps them until they are saved as a file.
"use strict";

const bar = document.getElementById("review");
const cases = [...document.querySelectorAll(".case")];
const given = JSON.parse(bar.dataset.given);
const storeName = `trial ${bar.dataset.package}`;
const keyOf = (verdict) => JSON.stringify([verdict.case, verdict.work]);
const inFile = new Map(given.verdicts.map((verdict) => [keyOf(verdict), verdict]));
const says = (verdict) => JSON.stringify([verdict?.verdict ?? "", verdict?.note.trim() ?? ""]);
const rows = new Map();
let current = -1;
let isSaved = true;

// Each entry has what the file said when it was typed, so that a newer file wins over it.
const typed = new Map(stored().filter(([key, entry]) => entry.over === says(inFile.get(key))));

function stored() {
  try {
    return JSON.parse(localStorage.getItem(storeName)) ?? [];
  } catch {
    return []; // The browser keeps nothing for this page. Leaving it then asks first.
  }
}

function verdictOf(article) {
  const key = keyOf(article.dataset);
  const blank = { case: article.dataset.case, work: article.dataset.work, by: "person" };
  return typed.get(key)?.verdict ?? inFile.get(key) ?? { ...blank, verdict: "", note: "" };
}

function change(article, changes) {
  const key = keyOf(article.dataset);
  const entry = { over: says(inFile.get(key)), verdict: { ...verdictOf(article), ...changes } };
  typed.set(key, entry);
  isSaved = false;
  try {
    // Another tab may have stored verdicts on another run meanwhile.
    localStorage.setItem(storeName, JSON.stringify([...new Map(stored()).set(key, entry)]));
  } catch {
    addEventListener("beforeunload", (event) => isSaved || event.preventDefault());
  }
  show(article);
  count();
}

function show(article) {
  for (const button of rows.get(article).querySelectorAll("button")) {
    button.setAttribute("aria-pressed", button.value === verdictOf(article).verdict);
  }
}

function count() {
  const marked = cases.filter((article) => verdictOf(article).verdict).length;
  const passing = cases.filter((article) => "passes" in article.dataset);
  const left = passing.filter((article) => verdictOf(article).verdict !== "bad").length;
  const score = passing.length ? ` With your verdicts, ${left} pass.` : "";
  const state = isSaved ? "" : " Not saved yet.";
  bar.querySelector("[role=status]").textContent = `${marked} of ${cases.length} marked.${score}${state}`;
}

function go(index) {
  const article = cases[Math.max(0, Math.min(index, cases.length - 1))];
  article.focus({ preventScroll: true });
  article.scrollIntoView();
}

function save() {
  const all = new Map([...inFile, ...[...typed].map(([key, entry]) => [key, entry.verdict])]);
  const verdicts = [...all.values()].filter((each) => each.verdict || each.note.trim());
  const text = JSON.stringify({ format: given.format, verdicts }, null, 2);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  link.download = "verdicts.json";
  link.click();
  isSaved = true;
  count();
}

function addRow(article, index) {
  const row = Object.assign(document.createElement("div"), { className: "marking" });
  for (const [value, textContent] of [["good", "Good"], ["bad", "Bad"]]) {
    const button = Object.assign(document.createElement("button"), { type: "button", value, textContent });
    button.onclick = () => change(article, { verdict: verdictOf(article).verdict === value ? "" : value });
    row.append(button);
  }
  const note = Object.assign(document.createElement("input"), { placeholder: "Note", value: verdictOf(article).note });
  note.setAttribute("aria-label", `Note on ${article.dataset.case}`);
  note.oninput = () => change(article, { note: note.value });
  note.onkeydown = (event) => {
    if (event.key === "Enter" && !event.isComposing) go(index + 1);
    if (event.key === "Escape") article.focus();
  };
  row.append(note);
  article.append(row);
  article.addEventListener("focusin", () => (current = index));
  rows.set(article, row);
  show(article);
}

const toNote = (article) => rows.get(article).querySelector("input").focus();
const onTheCase = {
  g: (article) => (change(article, { verdict: "good" }), go(current + 1)),
  b: (article) => (change(article, { verdict: "bad" }), toNote(article)),
  n: toNote,
  u: (article) => change(article, { verdict: "" }),
};

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input")) return;
  const key = event.key.toLowerCase();
  if (key === "j" || key === "k") go(current + (key === "j" ? 1 : -1));
  else if (event.repeat) return; // A key that is held down must not mark cases unread.
  else if (key === "s") save();
  else if (Object.hasOwn(onTheCase, key)) {
    const place = cases[current]?.getBoundingClientRect();
    const isInView = place && place.bottom > 0 && place.top < innerHeight;
    if (!isInView) go(current);
    // No case passes unseen. But a note follows `b` and `n` at once, and its letters must land in the box.
    if (isInView || (place && "bn".includes(key))) onTheCase[key](cases[current]);
  } else return;
  event.preventDefault();
});

cases.forEach(addRow);
isSaved = [...typed.values()].every((entry) => entry.over === says(entry.verdict));
bar.querySelector("button").onclick = save;
bar.hidden = false;
count();
