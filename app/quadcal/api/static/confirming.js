// Asking before a change that reaches production or cannot be undone.

import { button, card, h } from "./dom.js";
import { Note } from "./note.js";

/**
 * Resolves to whether the user agreed. `action` names the button that agrees. The focus starts on the other one, so
 * that a repeated key changes nothing.
 */
export function confirmed({ title, action, isDangerous }, ...content) {
  return new Promise((resolve) => {
    const close = () => dialog.close();
    const onsubmit = (event) => {
      event.preventDefault();
      dialog.close("agreed");
    };
    const onclose = () => {
      removeEventListener("hashchange", close);
      dialog.remove();
      resolve(dialog.returnValue === "agreed");
    };
    const form = h(
      "form.stack",
      { onsubmit },
      content.map((each) => (typeof each === "string" ? h("p", null, each) : each)),
      h(
        "div.row",
        null,
        h(isDangerous ? "button.danger" : "button.primary", null, action),
        button("Cancel", close, { autofocus: true }),
      ),
    );
    const dialog = h("dialog", { "aria-label": title, onclose }, card(title, null, form));
    addEventListener("hashchange", close);
    document.body.append(dialog);
    dialog.showModal();
  });
}

/** The same, for a change that the task's activity lists. Resolves to the user's `Note`, or to null. */
export async function confirmedWithNote(question, ...content) {
  const note = new Note();
  return (await confirmed(question, ...content, note.element)) ? note : null;
}
