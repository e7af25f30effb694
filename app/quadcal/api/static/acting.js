// Running what a control asks for, and showing what went wrong.

import { button, h, offer, put, reveal } from "./dom.js";
import { reload } from "./navigation.js";

/** `retry` is offered if the same request may yet succeed. */
export const failure = (error, retry, ...controls) =>
  offer("error", error.message, retry && error.status >= 429 && button("Try again", () => retry()), controls);

function showFailure(place, error, retry, remedy) {
  put(place, failure(error, retry, remedy?.(error)));
  place.scrollIntoView({ block: "nearest" });
}

/** An event handler for a change. It runs once at a time, and shows any failure in `place` with the controls of `remedy`. */
export function acting(place, work, remedy) {
  let busy = false;
  return async function act(event) {
    event?.preventDefault();
    // The second click of a double click may land on a control that has only just appeared.
    if (busy || event?.detail > 1) return;
    const control = event?.submitter ?? event?.currentTarget;
    busy = true;
    control?.setAttribute("aria-busy", "true");
    place.querySelector(":scope > .error")?.remove();
    try {
      await work();
    } catch (error) {
      showFailure(place, error, act, remedy);
    } finally {
      busy = false;
      control?.removeAttribute("aria-busy");
    }
  };
}

/**
 * A form that asks a question and changes nothing. `ask` resolves to the answer, which is shown in `place` until the
 * question changes. A changed question is sent at once, even while an earlier one is waiting.
 */
export function questionForm({ place, waiting, ask, remedy }, ...children) {
  let current = null;
  async function submit(event) {
    event?.preventDefault();
    if (current) return;
    const own = {};
    current = own;
    put(place, h("p.quiet", null, waiting));
    try {
      const answer = await ask();
      if (current === own) put(place, answer);
    } catch (error) {
      if (current === own) showFailure(place, error, submit, remedy);
    }
    if (current === own) current = null;
  }
  function withdraw() {
    current = null;
    put(place);
  }
  const form = h("form.stack", { onsubmit: submit, oninput: withdraw }, children);
  // A folded control cannot show why it is not valid.
  form.addEventListener("invalid", (event) => reveal(event.target), true);
  return form;
}

/** Tell a form that the page has changed one of its controls. */
export const touch = (form) => form.dispatchEvent(new Event("input"));

/** Why a part of a view is missing. */
export const missing = (error, retry) =>
  error.status >= 429 ? failure(error, retry) : h("p.quiet", null, error.message);

/** A place that is filled when `content` arrives. */
export function later(content) {
  const place = h("div.stack", null, h("p.quiet", null, "Loading…"));
  content.then(
    (children) => put(place, children),
    (error) => put(place, missing(error, reload)),
  );
  return place;
}
