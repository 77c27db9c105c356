// Keeps an open page true, and adds small conveniences. Every page works without this file.
"use strict";

const POLL_MILLISECONDS = 2000;
// No stamp tells of a colleague's mail or of an automatic send, so the page is also fetched this often.
const REFRESH_MILLISECONDS = 30000;
const SETTLE_MILLISECONDS = 900; // as `.deliberate` in console.css
const localTime = new Intl.DateTimeFormat("en-GB", {
  day: "numeric", month: "short", year: "numeric", hour: "2-digit", minute: "2-digit",
});
const main = document.querySelector("main");
const cardsIn = (root) => [...root.querySelectorAll("[data-call]")];

function enhance(root) {
  for (const time of root.querySelectorAll("time")) {
    time.title = time.textContent;
    time.textContent = localTime.format(new Date(time.dateTime));
  }
  for (const button of root.querySelectorAll("[data-copy]")) {
    button.hidden = !navigator.clipboard;
    button.addEventListener("click", async () => {
      await navigator.clipboard.writeText(button.previousElementSibling.textContent);
      button.textContent = "Copied";
    });
  }
}

// The server cuts days by this zone. A page of days that was cut by another is fetched again, once.
function tellTheZone() {
  const cookie = `hap_zone=${localTime.resolvedOptions().timeZone}`;
  if (document.cookie.split("; ").includes(cookie)) return;
  document.cookie = `${cookie}; path=/; max-age=31536000; samesite=lax`;
  const isOff = cookie !== `hap_zone=${document.documentElement.dataset.zone}`;
  if (isOff && document.cookie.includes(cookie) && document.querySelector("[data-local-days]")) location.reload();
}

function showCount(count) {
  const badge = document.getElementById("waiting");
  badge.textContent = count;
  badge.hidden = count === 0;
  document.title = (count ? `(${count}) ` : "") + document.title.replace(/^\(\d+\) /, "");
}

function element(tag, className, textContent) {
  return Object.assign(document.createElement(tag), { className, textContent });
}

// If the focus fell out of a reason that someone is typing, their next letters would be shortcuts.
// So the box outlasts any change of its card, and keeps the focus. Other focus goes to the card.
function keepingTheReason(card, change) {
  const box = card.querySelector("textarea");
  const [isTyping, hasFocus] = [box === document.activeElement, card.contains(document.activeElement)];
  const changed = change();
  if (box && (box.value || isTyping)) {
    const slot = changed.querySelector("textarea");
    box.readOnly = !slot;
    if (slot) {
      slot.replaceWith(box);
      box.closest("details").open = true;
    } else {
      const label = element("label", "field muted", "Your reason, which was not recorded");
      label.append(box);
      changed.querySelector("footer").append(label);
    }
  }
  if (hasFocus) (isTyping ? box : changed).focus({ preventScroll: true });
}

// The card keeps its place and its height, so that no other card's button moves under the pointer.
function markGone(card, fate) {
  const footer = card.querySelector("footer");
  if (!card.classList.contains("gone")) {
    card.style.minHeight = `${card.getBoundingClientRect().height}px`;
    card.querySelector("[data-standing]").replaceChildren(element("span", "badge info", "No longer waiting"));
    card.classList.add("gone");
    card.dataset.stamp = "";
    keepingTheReason(card, () => {
      footer.replaceChildren(element("p", "", ""));
      return card;
    });
  }
  footer.firstElementChild.textContent = fate;
}

function replaceCard(card, fresh) {
  if ("waits" in fresh.dataset) {
    fresh.querySelector("footer").append(element("p", "note warn", "This has changed since you opened the page."));
  }
  keepingTheReason(card, () => {
    card.replaceWith(fresh);
    return fresh;
  });
}

// A decision on one card loads the page again. The reasons on the others stay in this tab.
function rememberReasons() {
  const boxes = () => main.querySelectorAll("textarea[name=reason]");
  for (const box of boxes()) {
    box.value ||= sessionStorage.getItem(box.id) ?? "";
    if (box.value) box.closest("details").open = true;
  }
  addEventListener("input", () => boxes().forEach((box) => sessionStorage.setItem(box.id, box.value)));
  addEventListener("submit", ({ target }) => {
    if (target.getAttribute("action") === "/sign-out") sessionStorage.clear();
    if (target.elements.reason) sessionStorage.removeItem(target.elements.reason.id);
  });
}

// Cards are only ever added at the end. One is replaced only if a decision on it would now differ.
function mergeCards(list, page) {
  const shown = new Map(cardsIn(list).map((card) => [card.dataset.call, card]));
  for (const fresh of cardsIn(page)) {
    const card = shown.get(fresh.dataset.call);
    if (!card) {
      list.querySelector("[data-nothing]")?.remove();
      list.append(fresh);
    } else if (card.dataset.stamp !== fresh.dataset.stamp) {
      replaceCard(card, fresh);
    } else {
      for (const part of ["[data-standing]", "[data-allowance]"]) {
        card.querySelector(part)?.replaceWith(fresh.querySelector(part));
      }
    }
  }
}

function mergeParts(page) {
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    const isInUse = part.querySelector("details[open]") || part.contains(document.activeElement);
    if (fresh && !isInUse && !fresh.isEqualNode(part)) part.replaceWith(fresh);
  }
}

// If a change has moved the buttons, a click that was on its way must not land on another.
function withoutSurprise(change) {
  const tops = new Map([...main.querySelectorAll("button")].map((b) => [b, b.getBoundingClientRect().top]));
  change();
  for (const button of main.querySelectorAll("button")) {
    if (tops.get(button) !== button.getBoundingClientRect().top) {
      button.animate({ pointerEvents: ["none", "none"] }, SETTLE_MILLISECONDS);
    }
  }
}

async function freshPage() {
  const response = await fetch(main.dataset.source, { redirect: "error", headers: { "X-Refresh": "1" } });
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  enhance(page);
  return page;
}

function showFates(fates) {
  for (const card of main.querySelectorAll("[data-call][data-waits]")) {
    if (card.dataset.call in fates) markGone(card, fates[card.dataset.call]);
  }
  const form = main.querySelector("[data-editing]");
  if (form && form.dataset.editing in fates) {
    form.querySelector("[data-standing]").replaceChildren(element("span", "note warn", fates[form.dataset.editing]));
    form.querySelector("button.primary")?.remove();
  }
}

function showTrouble(...parts) {
  const banner = document.getElementById("offline");
  banner.replaceChildren(...parts);
  banner.hidden = parts.length === 0;
}

async function watch() {
  const signInLink = Object.assign(element("a", "", "Sign in again in a new tab"), { href: "/sign-in", target: "_blank" });
  let [known, refreshedAt] = [null, Date.now()];
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    try {
      const shown = [...main.querySelectorAll("[data-waits], [data-editing]")].map((c) => c.dataset.call ?? c.dataset.editing);
      const response = await fetch(`/waiting?shown=${shown.slice(-50).join("+")}`);
      if (response.status === 401) {
        showTrouble("Your session has ended. What you typed here stays. ", signInLink);
        continue;
      }
      const { ids, stamp, fates } = await response.json();
      const isDue = !document.hidden && Date.now() - refreshedAt > REFRESH_MILLISECONDS;
      const page = main.dataset.source && (stamp !== known || isDue) && (await freshPage());
      if (page) [known, refreshedAt] = [stamp, Date.now()];
      withoutSurprise(() => {
        showFates(fates);
        const list = main.querySelector("[data-cards]");
        if (page && list) mergeCards(list, page);
        if (page) mergeParts(page);
      });
      showCount(ids.length);
      showTrouble();
    } catch {
      showTrouble("The gateway cannot be reached, so this page may be out of date.");
    }
  }
}

// While a form is on its way, a second press would be answered with "decided already".
addEventListener("submit", (event) => {
  const form = event.target;
  if (event.defaultPrevented) return;
  if (event.timeStamp - form.dataset.sentAt < 10000) event.preventDefault();
  else form.dataset.sentAt = event.timeStamp;
});

// A page that the browser has kept for Back may be old.
addEventListener("pageshow", (event) => {
  for (const form of document.forms) delete form.dataset.sentAt;
  if (event.persisted && main.dataset.source) location.reload();
});

tellTheZone();
enhance(document);
if (document.getElementById("waiting")) watch();
rememberReasons();
