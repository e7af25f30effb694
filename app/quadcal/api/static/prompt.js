// Seeing and editing the prompt. Only what was edited is sent, so the service still chooses the rest.

import { field, h, put, table } from "./dom.js";

export class PromptEditor {
  edited = new Set();
  words = new Map();

  constructor(onchange) {
    this.onchange = onchange;
    const edit = (key) => ({ oninput: () => this.edited.add(key), onchange });
    this.controls = {
      instruction: h("textarea.code", { rows: 3, ...edit("instruction") }),
      template: h("textarea.code", { rows: 3, ...edit("template") }),
      shots: h("input", { type: "number", min: 0, ...edit("shots") }),
    };
    [this.rendered, this.labels] = [h("pre", { tabindex: 0, role: "group", "aria-label": "The prompt" }), h("div")];
    const { instruction, template, shots } = this.controls;
    this.element = [
      this.rendered,
      h("details", null, h("summary", null, "Edit the prompt"), h("div.stack", null,
        h("div.pair", null, field("Instruction", instruction), field("Template, with {text} and {label}", template)),
        h("div.row.ends", null, field("Examples shown to the model", shots), h("button", { onclick: () => this.reset() }, "Start over")),
        this.labels)),
    ];
  }

  forget() {
    this.edited.clear();
    this.words.clear();
    put(this.labels);
  }

  reset() {
    this.forget();
    this.onchange();
  }

  config() {
    // Given a template, the service adds nothing, so the rest must go with it.
    const keys = this.edited.has("template") ? Object.keys(this.controls) : [...this.edited];
    const value = (key) => (key === "shots" ? Number(this.controls[key].value) : this.controls[key].value);
    const renamed = [...this.words].some(([label, word]) => label !== word);
    return { prompt: Object.fromEntries(keys.map((key) => [key, value(key)])), ...(renamed && { labels: Object.fromEntries(this.words) }) };
  }

  show({ prompt, rendered, label_words: words }) {
    this.rendered.textContent = rendered?.text ?? "These rows hold scores, so they need no prompt.";
    this.rendered.scrollTop = this.rendered.scrollHeight; // the example itself comes last
    if (!prompt) return;
    const now = { ...prompt, shots: prompt.demonstrations.length };
    for (const [key, control] of Object.entries(this.controls)) if (!this.edited.has(key)) control.value = now[key];
    // The inputs are built once, so that typing in them keeps its focus.
    if (!this.labels.firstChild) {
      this.tokens = new Map(Object.keys(words).map((label) => [label, h("span")]));
      this.words = new Map(Object.entries(words).map(([label, [word]]) => [label, word]));
      const row = ([label, word]) => [label, h("input", { value: word, "aria-label": `The word for ${label}`, onchange: (event) => {
        this.words.set(label, event.target.value);
        this.onchange();
      } }), this.tokens.get(label)];
      put(this.labels, table("Label words", ["Label", "The word that the model scores", "Its tokens"], [...this.words].map(row)));
    }
    for (const [label, place] of this.tokens) {
      const tokens = Object.hasOwn(rendered.label_tokens, this.words.get(label)) ? rendered.label_tokens[this.words.get(label)] : [];
      put(place, tokens.map((token) => h("span.badge", null, token)));
    }
  }
}
