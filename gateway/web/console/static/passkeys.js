// Adding a passkey, and signing in with one. The gateway makes the options and checks the answer.
"use strict";

const form = document.querySelector("[data-passkey]");
const TROUBLES = {
  InvalidStateError: "This device has a passkey of yours already.",
  NotAllowedError: "No passkey was used. Try again when you are ready.",
};

// A passkey works at one host name. On the gateway's own machine that is localhost, not 127.0.0.1.
function moveToItsHost() {
  if (form.dataset.passkey === "create") {
    form.action = "/account/passkeys/move";
    return form.submit();
  }
  const query = new URLSearchParams(location.search);
  query.set("passkey", form.elements.stay?.checked ? "stay" : "1");
  query.set("browser", form.dataset.browser);
  location.assign(`${form.dataset.origin}/sign-in?${query}`);
}

async function usePasskey() {
  if (location.origin !== form.dataset.origin) return moveToItsHost();
  const trouble = form.querySelector("[role=alert]");
  trouble.hidden = true;
  try {
    const response = await fetch(form.dataset.options, {
      method: "POST", body: new URLSearchParams({ csrf: form.elements.csrf.value }), redirect: "error",
    });
    const options = await response.json();
    const credential = form.dataset.passkey === "create"
      ? await navigator.credentials.create({ publicKey: PublicKeyCredential.parseCreationOptionsFromJSON(options) })
      : await navigator.credentials.get({ publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(options) });
    form.elements.answer.value = JSON.stringify(credential);
    form.submit();
  } catch (error) {
    trouble.textContent = TROUBLES[error.name] ?? "That did not work. Reload the page, and try again.";
    trouble.hidden = false;
  }
}

if (form && window.PublicKeyCredential?.parseCreationOptionsFromJSON) {
  form.hidden = false;
  document.querySelector("[data-no-passkeys]")?.remove();
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    usePasskey();
  });
  const asked = new URLSearchParams(location.search).get("passkey");
  if (asked && location.origin === form.dataset.origin) {
    history.replaceState(null, "", location.pathname);
    usePasskey();
  }
}

document.querySelector("[data-moving]")?.submit();
document.querySelector("[data-company]")?.addEventListener("click", (event) => {
  if (form?.elements.stay?.checked) event.target.search = "?stay=on";
});
