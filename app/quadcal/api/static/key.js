// The API key, and the form that asks for it. The form lies over the view, so no work is lost to it.

import { failure } from "./acting.js";
import { card, field, h } from "./dom.js";
import { dropAllForms } from "./sent.js";

// It lasts as long as the tab.
const STORED = `quadcal-key ${new URL("..", import.meta.url).href}`;
const signOut = document.querySelector("#sign-out");
let asking = null;

export const apiKey = () => sessionStorage.getItem(STORED);

/** Resolves once another key has been entered. Requests that are refused together share one form. */
export function askForKey(refusal) {
  asking ??= new Promise((resolve) => {
    const input = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "off" });
    const onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(STORED, input.value.trim());
      signOut.hidden = false;
      dialog.remove();
      asking = null;
      resolve();
    };
    const form = h("form.stack", { onsubmit }, field("API key", input), h("button.primary", null, "Continue"));
    const content = card(
      "This server needs a key",
      "It is kept until you sign out or close this tab.",
      apiKey() !== null && failure(refusal),
      form,
    );
    const dialog = h(
      "dialog",
      { "aria-label": "Sign in", onclose: () => dialog.isConnected && dialog.showModal() },
      content,
    );
    document.body.append(dialog);
    dialog.showModal();
  });
  return asking;
}

signOut.hidden = apiKey() === null;
signOut.addEventListener("click", async () => {
  await dropAllForms();
  sessionStorage.removeItem(STORED);
  location.reload();
});
