// Deciding by keyboard. No one key sends: `a` only goes to the Approve button, and Enter presses it.
"use strict";

const waiting = () => [...document.querySelectorAll("[data-call]:not(.gone)")];
const current = () => document.activeElement.closest("[data-call]");
let offered = null; // the Approve button that `a` went to
let typed = ""; // the last letters typed outside any field, since another key such as Enter

function goTo(card) {
  card?.focus({ preventScroll: true });
  card?.scrollIntoView();
}

function step(by) {
  const all = [...document.querySelectorAll("[data-call]")];
  const ahead = current() ? (by > 0 ? all : all.reverse()).slice(all.indexOf(current()) + 1) : all;
  const next = ahead.find((card) => waiting().includes(card));
  if (next) goTo(next);
  else if (by > 0) document.querySelector("[data-more]")?.focus();
}

function act(key) {
  const place = current()?.getBoundingClientRect();
  // A key acts only on the card that has the focus, and first brings it to the screen.
  if (!place || place.bottom < 0 || place.top > innerHeight) {
    goTo(current());
    // A reason follows at once, and its letters must land in the box.
    if (!place || key !== "r") return;
  }
  const target = current().querySelector(`[data-key="${key}"]`);
  target?.closest("details")?.setAttribute("open", "");
  if (key === "e") target?.click();
  else target?.focus();
  offered = key === "a" ? target : null;
}

// An `a` after other letters, as in "Ana", is part of a word. A second one in a row is meant.
const isInAWord = () => /[^aejkr ]/.test(typed) && !typed.endsWith("aa");

addEventListener("pointerdown", () => (typed = ""));
addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, textarea, select")) {
    if (key === "escape") current()?.focus();
    typed = "";
    return;
  }
  if (key.length === 1) typed = typed.slice(-20) + key;
  else if (key !== "shift" && key !== "backspace") typed = "";
  if (key === "a" && isInAWord()) return;
  if (event.target === offered && key.length === 1 && key !== "a") {
    // This is a word, and no yes. Its space would press the button.
    event.preventDefault();
    current().focus({ preventScroll: true });
  }
  if (key === "j" || key === "k") step(key === "j" ? 1 : -1);
  else if (["a", "e", "r"].includes(key) && !event.repeat) act(key);
  else return;
  event.preventDefault();
});

document.getElementById("keys")?.removeAttribute("hidden");
// After a decision, the next card has the focus. The browser first goes to the address's #place.
addEventListener("load", () => {
  const next = document.querySelector("#place + [data-call], #queue > .note + [data-call]");
  if (next && !current()) next.focus({ preventScroll: true });
});
