// The rows of a multilabel table that name no label. Either no label applies to them, or nobody has labelled them yet,
// and only the user knows which.

import { beside, h, reveal } from "./dom.js";
import { countedThat } from "./format.js";

export class Untagged {
  #count = 0;
  #said = h("p");
  #learn = h("input", { type: "radio", name: "untagged" });
  #skip = h("input", { type: "radio", name: "untagged" });
  element = h(
    "div.note.stack.tight",
    { hidden: true },
    this.#said,
    beside(this.#skip, "Nobody has labelled those texts yet, so leave them out."),
    beside(this.#learn, "No label applies to those texts, so learn that from them."),
  );

  constructor(onchange) {
    this.element.addEventListener("change", onchange);
  }

  /** `file` says how a dry run read the file. Other formats have an empty list to say that no label applies. */
  show(file) {
    this.#count = ["csv", "xlsx"].includes(file.format) ? (file.n_untagged ?? 0) : 0;
    this.element.hidden = !this.#count;
    this.#said.textContent = `${countedThat(this.#count, "row", "has", "have")} no labels. What does that mean?`;
  }

  addTo(form) {
    if (this.#skip.checked) form.set("skip_untagged", "true");
    return form;
  }

  get state() {
    return { learns: this.#learn.checked, skips: this.#skip.checked };
  }

  set state({ learns = false, skips = false }) {
    [this.#learn.checked, this.#skip.checked] = [learns, skips];
  }

  /** Whether the fit may start. If not, the question is brought into sight. */
  isSettled() {
    const isSettled = !this.#count || this.#learn.checked || this.#skip.checked;
    if (!isSettled) reveal(this.#skip);
    return isSettled;
  }
}
