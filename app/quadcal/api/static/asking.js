// What a prediction may be asked for besides its probabilities: a decision, abstention and the raw model's answer.

import { beside, button, checkbox, field, folded, h, labelChoice, put, select } from "./dom.js";

const RULES = {
  target_precision: "A precision for a label",
  target_recall: "A recall for a label",
  costs: "The cost of each mistake",
};

/** An input for a share, as a percentage. */
export const percentInput = (attributes) =>
  h("input", { type: "number", min: 0.1, max: 99.9, step: 0.1, ...attributes });
export const shareIn = (input) => Math.round(10 * input.value) / 1000;

export class Asking {
  // Each of these returns what one row of the decision's controls says.
  #readers = new Map();
  #rows = h("div.stack");
  #maxError = percentInput();
  #raw = checkbox();

  /** `onchange` is called when a row is added or removed. The controls' own events reach their form. */
  constructor({ kind, labels, report }, onchange) {
    Object.assign(this, { labels, onchange, isSingle: kind === "classification" });
    // A target rests on the examples that the report was measured on.
    const rules = Object.entries(RULES).filter(([key]) => (key === "costs" ? this.isSingle : report));
    this.rule = select([["", this.isSingle ? "The likeliest label" : "Each label's own threshold"], ...rules], "", () =>
      this.#choose(),
    );
    this.adding = button("Add another", () => this.#add(), { hidden: true });
    this.element =
      labels.length > 0 &&
      folded(
        "Decisions and other options",
        rules.length > 0 && [field("Decide by", this.rule), this.#rows, h("div.row", null, this.adding)],
        report && field("Leave unsure inputs to a person, to keep errors under this percentage", this.#maxError),
        this.isSingle && beside(this.#raw, "Also ask for the raw model's answer, which may be slower"),
      );
  }

  /** The keys to add to the request. */
  settings() {
    const rows = [...this.#readers.values()].map((read) => read());
    const costsOf = (truth) => Object.fromEntries(rows.filter((row) => row[0] === truth).map((row) => row.slice(1)));
    const rule = this.rule.value;
    return {
      ...(rule && {
        [rule]: Object.fromEntries(rule === "costs" ? rows.map(([truth]) => [truth, costsOf(truth)]) : rows),
      }),
      ...(this.#maxError.value && { max_error: shareIn(this.#maxError) }),
      ...(this.#raw.checked && { raw: true }),
    };
  }

  /** Set the controls for some of the request's keys. The others stay as they are. */
  set({ max_error: maxError, ...targets }) {
    if (maxError) this.#maxError.value = Math.round(100 * maxError);
    for (const [rule, target] of Object.entries(targets)) {
      this.rule.value = rule;
      this.#choose(...Object.entries(target)[0]);
    }
    this.onchange();
  }

  #choose(label, share) {
    this.#readers.clear();
    put(this.#rows, this.rule.value === "costs" && h("small", null, "A mistake that is not listed costs 1."));
    // A prediction with one label has one decision, and so one target.
    this.adding.hidden = !this.rule.value || (this.isSingle && this.rule.value !== "costs");
    if (this.rule.value) this.#add(label, share);
    else this.onchange();
  }

  #add(label, share = 0.9) {
    const first = labelChoice(this.labels, label ?? this.labels[this.#readers.size]);
    const [controls, read] = this.rule.value === "costs" ? this.#cost(first) : this.#target(first, share);
    const remove = () => {
      this.#readers.delete(row);
      row.remove();
      this.adding.focus();
      this.onchange();
    };
    const row = h("div.row.ends.short", null, controls, this.#readers.size > 0 && button("Remove", remove));
    this.#readers.set(row, read);
    this.#rows.append(row);
    this.onchange();
  }

  #target(label, share) {
    const input = percentInput({ value: Math.round(100 * share), required: true });
    const name = this.rule.value === "target_recall" ? "Recall, in percent" : "Precision, in percent";
    return [[field("For the label", label), field(name, input)], () => [label.value, shareIn(input)]];
  }

  #cost(truth) {
    const decided = labelChoice(
      this.labels,
      this.labels.find((label) => label !== truth.value),
    );
    const cost = h("input", { type: "number", min: 0, step: "any", value: 5, required: true });
    return [
      [field("True label", truth), field("Taken for", decided), field("Cost", cost)],
      () => [truth.value, decided.value, Number(cost.value)],
    ];
  }
}
