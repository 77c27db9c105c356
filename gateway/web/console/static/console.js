// Live updates and small conveniences. Every page works without this file.
"use strict";

const POLL_MILLISECONDS = 2000;
const localTime = new Intl.DateTimeFormat("en-GB", {
  day: "numeric", month: "short", year: "numeric", hour: "2-digit", minute: "2-digit",
});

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

function showCount(count) {
  const badge = document.getElementById("waiting");
  badge.textContent = count;
  badge.hidden = count === 0;
  document.title = (count ? `(${count}) ` : "") + document.title.replace(/^\(\d+\) /, "");
}

function markGone(card) {
  const badge = document.createElement("span");
  badge.className = "badge info";
  badge.textContent = "No longer waiting";
  card.querySelector("[data-standing]").replaceChildren(badge);
  card.classList.add("gone");
}

// Cards are only ever added at the end. If one moved, a click could approve the wrong mail.
async function showQueue(queue, ids) {
  const shown = new Set();
  for (const card of queue.querySelectorAll("[data-call]:not(.gone)")) {
    if (ids.includes(card.dataset.call)) shown.add(card.dataset.call);
    else markGone(card);
  }
  const response = await fetch(`/approvals?skip=${queue.dataset.skip}`, { redirect: "error" });
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const card of page.querySelectorAll("#queue [data-call]")) {
    if (shown.has(card.dataset.call)) continue;
    queue.querySelector("[data-nothing]")?.remove();
    enhance(card);
    queue.append(card);
  }
  document.getElementById("rest").replaceWith(page.getElementById("rest"));
}

function showTrouble(text) {
  const banner = document.getElementById("offline");
  banner.textContent = text;
  banner.hidden = !text;
}

async function watch() {
  const queue = document.getElementById("queue");
  let known = [...document.querySelectorAll("#queue [data-call]")].map((c) => c.dataset.call).join();
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    try {
      const response = await fetch("/waiting");
      if (response.status === 401) {
        showTrouble("Your session has ended. Reload the page to sign in again.");
        continue;
      }
      const { ids } = await response.json();
      if (queue && ids.join() !== known) await showQueue(queue, ids);
      known = ids.join();
      showCount(ids.length);
      showTrouble("");
    } catch {
      showTrouble("The gateway cannot be reached, so this page may be out of date.");
    }
  }
}

// A double click would be answered with "decided already".
addEventListener("submit", (event) => {
  const form = event.target;
  if (event.timeStamp - form.dataset.sentAt < 1000) event.preventDefault();
  form.dataset.sentAt = event.timeStamp;
});

enhance(document);
if (document.getElementById("waiting")) watch();
