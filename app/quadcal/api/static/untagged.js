// The rows of a multilabel file whose cell of labels is empty. They are learned as texts to which no label applies,
// which is wrong if nobody has labelled them yet, so the user is asked.

import { call } from "./api.js";
import { beside, checkbox, h, reveal } from "./dom.js";
import { countedThat } from "./format.js";

export class Untagged {
  #count = 0;
  #isAgreed = checkbox();
  #said = h("p");
  #agreeing = beside(this.#isAgreed, "No label applies to those texts, so learn that from them.");
  element = h("div.note.stack.tight", { hidden: true }, this.#said, this.#agreeing);

  /**
   * Resolves to the number of such rows in a dry run's file, or to null if they cannot be counted. A dry run that takes
   * each cell as one label counts all of the others. Other formats have an empty list to say that no label applies.
   */
  static async count({ kind, file }, reading) {
    if (kind !== "multilabel" || !file.label_column || !["csv", "xlsx"].includes(file.format)) return 0;
    const config = { kind: "classification", method: "none", prompt: { shots: 0 }, skip_unlabelled: false };
    const form = reading.form(config, ["sheet", "encoding"]);
    form.set("label_column", file.label_column);
    for (const name of file.text_columns) form.append("text_column", name);
    const found = await call("POST", "calibrators?dry_run=true", form).catch((error) =>
      error.status >= 429 ? Promise.reject(error) : null,
    );
    return found && file.n_rows - Object.values(found.label_counts).reduce((a, b) => a + b, 0);
  }

  show(count) {
    if (count !== this.#count) this.#isAgreed.checked = false;
    [this.#count, this.element.hidden, this.#agreeing.hidden] = [count, count === 0, count === null];
    const found =
      count === null
        ? "Any rows whose labels are empty are"
        : `${countedThat(count, "row", "has", "have")} no labels. Such rows are`;
    this.#said.textContent = `${found} learned as texts to which no label applies. If they are only waiting to be labelled, take them out of the file and choose it again. You can add them later as unlabelled texts.`;
  }

  get state() {
    return { count: this.#count, isAgreed: this.#isAgreed.checked };
  }

  set state({ count, isAgreed }) {
    [this.#count, this.#isAgreed.checked] = [count, isAgreed];
  }

  /** Whether the fit may start. If not, the question is brought into sight. */
  isSettled() {
    const isSettled = !this.#count || this.#isAgreed.checked;
    if (!isSettled) reveal(this.#isAgreed);
    return isSettled;
  }
}
