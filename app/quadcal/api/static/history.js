// History: labelled rows that are learned from but not measured, because their labels may be wrong.

import { beside, checkbox, field, folded, h, setFile } from "./dom.js";

/** Whether the version trusts so few rows that its report measures agreement with its history. */
export const measuresHistory = ({ warnings }) => warnings.some(({ code }) => code === "measures_history");

/** Make the form send its file as history. */
export function asHistory(form) {
  form.set("history", form.get("file"));
  form.delete("file");
  return form;
}

/** The controls for the history of a new classifier, which is a second file or the only one. */
export class HistoryChoice {
  #isOnly = checkbox();
  #input = h("input", { type: "file" });
  #second = field("A second file, of history with the same columns", this.#input);

  constructor(onchange) {
    const changed = () => {
      this.#second.hidden = this.#isOnly.checked;
      onchange();
    };
    // Emptying it takes the file away, and lets the same one be chosen again after it has changed.
    this.#input.addEventListener("click", () => {
      if (!this.#input.value) return;
      this.#input.value = "";
      changed();
    });
    this.element = folded(
      "Do you have rows whose labels may be wrong?",
      h(
        "small",
        null,
        "Such rows are history. The classifier learns from them, and is measured on the rows that you trust.",
      ),
      this.#second,
      beside(this.#isOnly, "I have only history, and it is the file that I chose first"),
    );
    this.element.addEventListener("change", changed);
  }

  get state() {
    return { isOnly: this.#isOnly.checked, file: this.#input.files[0] };
  }

  set state({ isOnly, file }) {
    [this.#isOnly.checked, this.#second.hidden, this.element.open] = [isOnly, isOnly, isOnly || Boolean(file)];
    setFile(this.#input, file);
  }

  get hasFile() {
    return !this.element.hidden && !this.#isOnly.checked && this.#input.files.length > 0;
  }

  addTo(form) {
    if (this.hasFile) form.set("history", this.#input.files[0]);
    return this.#isOnly.checked && !this.element.hidden ? asHistory(form) : form;
  }
}
