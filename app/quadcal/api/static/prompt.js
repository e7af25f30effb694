// Seeing and editing the prompt. Only what was edited is sent, so the service still chooses the rest.

import { beside, button, checkbox, explainedField, field, folded, h, put, table, wrapping } from "./dom.js";
import { listed } from "./format.js";

const PROPERTIES = { shots: "valueAsNumber", clean: "checked" };

export class PromptEditor {
  /** This is where a mistake in the prompt is shown. */
  problem = h("div.stack");
  #fields = h("span");
  #edited = new Set();
  // These are the words that the user gave. They outlast the labels, in case a later file has those again.
  #words = new Map();
  #tokens = new Map();
  #table = h("div");
  #rendered = h("pre", { tabindex: 0, role: "group", "aria-label": "The prompt" });

  /** `onchange` is called for every keystroke. */
  constructor(onchange) {
    this.onchange = onchange;
    const edit = (key) => ({
      oninput: () => {
        this.#edited.add(key);
        onchange();
      },
    });
    this.controls = {
      instruction: h("textarea.code", { rows: 3, ...edit("instruction") }),
      template: h("textarea.code", { rows: 3, ...edit("template") }),
      shots: h("input", { type: "number", min: 0, ...edit("shots") }),
      clean: checkbox({ checked: true, ...edit("clean") }),
    };
    const { instruction, template, shots, clean } = this.controls;
    this.shots = field("Examples shown to the model", shots);
    this.fold = folded(
      "Edit the prompt",
      h(
        "div.pair",
        null,
        explainedField("Instruction", instruction, "The model reads this first."),
        explainedField("Template", template, this.#fields),
      ),
      this.problem,
      beside(clean, "Leave out markup, quoted replies and signatures"),
      h(
        "div.row.ends",
        null,
        this.shots,
        button("Undo these edits", () => this.#reset()),
      ),
      this.#table,
    );
    this.element = [this.#rendered, this.fold];
  }

  get state() {
    return {
      values: [...this.#edited].map((key) => [key, this.controls[key][PROPERTIES[key] ?? "value"]]),
      words: this.#words,
    };
  }

  set state({ values, words }) {
    for (const [key, value] of values) this.controls[key][PROPERTIES[key] ?? "value"] = value;
    [this.#edited, this.#words, this.fold.open] = [
      new Set(values.map(([key]) => key)),
      words,
      values.length + words.size > 0,
    ];
  }

  /** Whether the user's template has a field other than `text`. Such a field is the column of that name. */
  get namesColumns() {
    return this.#edited.has("template") && /\{(?!(text|label)\})[^{}"]+\}/.test(this.controls.template.value);
  }

  /** Go back to the template that the server writes. */
  dropTemplate() {
    this.#edited.delete("template");
    this.onchange();
  }

  /** The request's `prompt`. A multilabel task's has no demonstrations. */
  settings(kind, isDeclaring) {
    // The instruction then ends with the labels' descriptions, which the server adds again unless `shots` is given.
    const pinned = isDeclaring && this.#edited.has("instruction") ? ["shots"] : [];
    const keys = [...this.#edited, ...pinned].filter((key) => key !== "shots" || kind !== "multilabel");
    const value = (key) => this.controls[key][PROPERTIES[key] ?? "value"];
    return {
      ...Object.fromEntries(keys.map((key) => [key, key === "shots" ? value(key) || 0 : value(key)])),
      ...(this.#edited.has("template") && { defaults: true }),
    };
  }

  /** The request's `labels` for a file that has these, or nothing if none of their words was edited. */
  wordsFor(labels) {
    if (!labels.some((label) => this.#words.has(label))) return undefined;
    return Object.fromEntries(labels.map((label) => [label, this.#words.get(label) ?? label]));
  }

  show({ kind, file, prompt, rendered, label_words: words, features = [] }) {
    const described = features.map(({ name, read_as: as, categories, steps, n_missing: missing }) => {
      const values = steps.length ? `${steps[0]} to ${steps.at(-1)}` : categories.join(", ");
      return `${name} is read as ${as === "tokens" ? as : `a ${as}`} (${values}), with ${missing} missing.\n`;
    });
    const text = rendered?.text ?? (features.length ? "" : "These rows hold scores, so they need no prompt.");
    this.#rendered.textContent = described.join("") + text;
    this.#rendered.scrollTop = this.#rendered.scrollHeight; // The example itself comes last.
    this.shots.hidden = kind === "multilabel";
    if (!prompt) return;
    const inBraces = (names) => listed(names.map((name) => `{${name}}`));
    const fields = file.text_column ? ["text"] : file.text_columns;
    const others = file.columns.filter((name) => ![...file.text_columns, ...file.label_columns].includes(name));
    put(
      this.#fields,
      `It now reads ${inBraces(fields)}, and must have {label} once.`,
      others.length > 0 && ` It can also read another column, such as ${inBraces(others.slice(0, 1))}.`,
    );
    const now = { ...prompt, shots: prompt.demonstrations.length };
    for (const [key, control] of Object.entries(this.controls)) {
      if (!this.#edited.has(key)) control[PROPERTIES[key] ?? "value"] = now[key];
    }
    const labels = Object.keys(words);
    // The inputs are built again only for other labels, so that typing in them keeps its focus.
    if (JSON.stringify(labels) !== JSON.stringify([...this.#tokens.keys()])) this.#listWords(labels);
    for (const [label, place] of this.#tokens) {
      const [word] = words[label];
      const tokens = Object.hasOwn(rendered.label_tokens ?? {}, word) ? rendered.label_tokens[word] : [];
      put(
        place,
        tokens.map((token) => h("span.badge", null, token)),
      );
    }
  }

  #listWords(labels) {
    this.#tokens = new Map(labels.map((label) => [label, h("span")]));
    const row = (label) => {
      const oninput = ({ target }) => {
        if (target.value.trim()) this.#words.set(label, target.value);
        else this.#words.delete(label);
        this.onchange();
      };
      const input = h("input", {
        value: this.#words.get(label) ?? label,
        placeholder: label,
        "aria-label": `The word for ${label}`,
        oninput,
      });
      return [wrapping(label), input, this.#tokens.get(label)];
    };
    put(
      this.#table,
      table("Label words", ["Label", "The word that the model scores", "Its tokens"], labels.map(row), {
        isStacked: true,
      }),
    );
  }

  #reset() {
    this.#edited.clear();
    this.#words.clear();
    this.#tokens.clear();
    this.onchange();
  }
}
