// Seeing and editing the prompt. Only what was edited is sent, so the service still chooses the rest.

import { beside, button, checkbox, field, folded, h, put, table } from "./dom.js";

const PROPERTIES = { shots: "valueAsNumber", clean: "checked" };

export class PromptEditor {
  #edited = new Set();
  // These are the words that the user gave. They outlast the labels, in case a later file has those again.
  #words = new Map();
  #tokens = new Map();
  #table = h("div");
  #rendered = h("pre", { tabindex: 0, role: "group", "aria-label": "The prompt" });

  constructor(onchange) {
    this.onchange = onchange;
    const edit = (key) => ({ oninput: () => this.#edited.add(key), onchange });
    this.controls = {
      instruction: h("textarea.code", { rows: 3, ...edit("instruction") }),
      template: h("textarea.code", { rows: 3, ...edit("template") }),
      shots: h("input", { type: "number", min: 0, ...edit("shots") }),
      clean: checkbox({ checked: true, ...edit("clean") }),
    };
    const { instruction, template, shots, clean } = this.controls;
    this.shots = field("Examples shown to the model", shots);
    this.element = [
      this.#rendered,
      folded(
        "Edit the prompt",
        h("div.pair", null, field("Instruction", instruction), field("Template, with {text} and {label}", template)),
        beside(clean, "Leave out markup, quoted replies and signatures"),
        h(
          "div.row.ends",
          null,
          this.shots,
          button("Undo these edits", () => this.#reset()),
        ),
        this.#table,
      ),
    ];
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

  show({ kind, prompt, rendered, label_words: words, features = [] }) {
    const described = features.map(({ name, read_as: as, categories, steps, n_missing: missing }) => {
      const values = steps.length ? `${steps[0]} to ${steps.at(-1)}` : categories.join(", ");
      return `${name} is read as ${as === "tokens" ? as : `a ${as}`} (${values}), with ${missing} missing.\n`;
    });
    const text = rendered?.text ?? (features.length ? "" : "These rows hold scores, so they need no prompt.");
    this.#rendered.textContent = described.join("") + text;
    this.#rendered.scrollTop = this.#rendered.scrollHeight; // The example itself comes last.
    this.shots.hidden = kind === "multilabel";
    if (!prompt) return;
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
      const onchange = ({ target }) => {
        if (target.value.trim()) this.#words.set(label, target.value);
        else this.#words.delete(label);
        this.onchange();
      };
      const input = h("input", {
        value: this.#words.get(label) ?? label,
        placeholder: label,
        "aria-label": `The word for ${label}`,
        onchange,
      });
      return [label, input, this.#tokens.get(label)];
    };
    put(this.#table, table("Label words", ["Label", "The word that the model scores", "Its tokens"], labels.map(row)));
  }

  #reset() {
    this.#edited.clear();
    this.#words.clear();
    this.#tokens.clear();
    this.onchange();
  }
}
