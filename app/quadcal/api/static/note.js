// The note that may go with a change, and that the task's activity then shows.

import { field, h } from "./dom.js";

const MAX_CHARS = 500;

export class Note {
  input = h("input", { maxlength: MAX_CHARS, autocomplete: "off" });
  element = field("A note on why, if you like", this.input);

  /** The address of a route that makes the change. */
  addTo(path) {
    const text = this.input.value.trim();
    return text ? `${path}${path.includes("?") ? "&" : "?"}note=${encodeURIComponent(text)}` : path;
  }

  get state() {
    return this.input.value;
  }

  set state(text) {
    this.input.value = text;
  }
}
