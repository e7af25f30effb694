// What the labels of a new classifier mean, and for a file that lacks labels, what they are and how common each is.

import { explainedField, folded, h, put } from "./dom.js";
import { lines } from "./format.js";

const MAX_DESCRIPTION_CHARS = 1000;

export class Describing {
  /** Whether the user lists the labels. Otherwise they are those of the file. */
  isDeclaring = false;
  // What was typed outlasts the labels, in case they come back.
  #descriptions = new Map();
  #shares = new Map();
  #listed = "";
  #takesShares = true;
  #rows = h("div.stack");
  #about = h("small");

  /** `oninput` is called for every keystroke. */
  constructor(oninput) {
    this.oninput = oninput;
    this.names = h("textarea", { rows: 5 });
    this.names.addEventListener("input", () => {
      this.list(this.declared);
      oninput();
    });
    this.declaring = explainedField(
      "The labels",
      this.names,
      "Write one on each line, or all on one line with commas between them.",
    );
    this.fold = folded("Describe the labels, if you like", this.#about, this.#rows);
    this.element = h("div.stack", null, this.declaring, this.fold);
    this.setDeclaring(false);
  }

  /** A label may hold a comma only in a list of several lines. */
  get declared() {
    const written = lines(this.names.value);
    const names = written.length === 1 ? written[0].split(",") : written.map((line) => line.replace(/,\s*$/, ""));
    return [...new Set(names.map((name) => name.trim()).filter(Boolean))];
  }

  get state() {
    return { names: this.names.value, descriptions: this.#descriptions, shares: this.#shares };
  }

  set state({ names, descriptions, shares }) {
    [this.names.value, this.#descriptions, this.#shares] = [names, descriptions, shares];
  }

  /** `known` names labels that the list must have. */
  setDeclaring(isDeclaring, known = []) {
    if (known.length) this.names.value = [...new Set([...known, ...this.declared])].join("\n");
    if (isDeclaring !== this.isDeclaring) this.fold.open = isDeclaring;
    [this.isDeclaring, this.declaring.hidden] = [isDeclaring, !isDeclaring];
    this.#about.textContent = this.#hasShares
      ? "A sentence on what belongs under each label makes it more accurate. Give shares if some labels are much rarer than others. Labels without a share divide the rest."
      : "A sentence on what belongs under each label helps most where its name is a code.";
    this.list(isDeclaring ? this.declared : []);
  }

  /** Shares apply only where a text has exactly one label. */
  offerShares(takesShares) {
    if (takesShares === this.#takesShares) return;
    this.#takesShares = takesShares;
    this.setDeclaring(this.isDeclaring);
  }

  get #hasShares() {
    return this.isDeclaring && this.#takesShares;
  }

  /** Offer the controls for these labels. They are built again only for others, so that typing keeps its focus. */
  list(labels) {
    const listed = JSON.stringify([this.#hasShares, labels]);
    if (listed === this.#listed) return;
    [this.#listed, this.fold.hidden] = [listed, !labels.length];
    const input = (values, label, attributes) =>
      h("input", {
        value: values.get(label),
        oninput: ({ target }) => {
          values.set(label, target.value.trim());
          this.oninput();
        },
        ...attributes,
      });
    const row = (label) =>
      h(
        "div.described",
        null,
        h("strong", null, label),
        input(this.#descriptions, label, {
          maxlength: MAX_DESCRIPTION_CHARS,
          placeholder: "Description",
          "aria-label": `Description of ${label}`,
        }),
        this.#hasShares &&
          input(this.#shares, label, {
            inputmode: "decimal",
            placeholder: "Share, %",
            "aria-label": `Share of ${label}, in percent`,
          }),
      );
    put(this.#rows, labels.map(row));
  }

  /** The request's `descriptions` and `priors` for these labels, where any was given. */
  settings(labels) {
    const given = (values) => labels.filter((label) => values.get(label)).map((label) => [label, values.get(label)]);
    const [descriptions, shares] = [given(this.#descriptions), this.#hasShares ? given(this.#shares) : []];
    return {
      ...(descriptions.length > 0 && { descriptions: Object.fromEntries(descriptions) }),
      ...(shares.length > 0 && { priors: Object.fromEntries(shares.map(readShare)) }),
    };
  }
}

function readShare([label, text]) {
  const share = Number(text.replace(",", ".").replace(/%$/, "")) / 100;
  if (!(share > 0 && share < 1)) throw new Error(`The share of “${label}” must be a percentage between 0 and 100.`);
  return [label, share];
}
