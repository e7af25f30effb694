// A file and the controls for how it is read: its sheet, encoding, columns and separator.

import { call } from "./api.js";
import { beside, button, checkbox, field, h, longText, offer, put, redraw, select, table, ticks } from "./dom.js";

const SEPARATORS = [
  ["", "Detect it"],
  ["comma", "comma (,)"],
  ["semicolon", "semicolon (;)"],
  ["pipe", "pipe (|)"],
  ["newline"],
  ["space"],
  ["tab"],
  ["any", "any: a comma, semicolon, pipe or newline"],
  ["none", "none: each cell is one label"],
];
const COLUMN_KEYS = ["text_column", "label_column", "feature_column"];
const SHOWN_COLUMNS = 12;
const isPlaceholder = (name) => /^column_\d+$/.test(name);

/** Only what the user has chosen is sent, so the server still decides the rest. */
export class Reading {
  file = null;
  kind = "classification";
  chosen = {};
  /** The server's preview of the file, or null if it cannot be read. */
  preview = null;
  element = h("div.stack");
  // While a template names the columns, this has those that it reads, and the function that gives it up.
  #template = null;
  #drawn = null;
  #sheets = [];
  #turn = 0;

  /** `guessing` shows the columns that a new fit would take. Without it, they are left to the task's layout. */
  constructor({ guessing, labelled = true, onchange }) {
    Object.assign(this, { guessing, labelled, onchange });
  }

  get state() {
    return { file: this.file, kind: this.kind, chosen: { ...this.chosen } };
  }

  set state({ file, kind, chosen }) {
    Object.assign(this, { file, kind, chosen: { ...chosen } });
  }

  /**
   * Let a template decide which columns are read, or with null let the ticks decide again. The server would otherwise
   * fill a field with whichever column is ticked, whatever its name.
   */
  followTemplate(template) {
    if (JSON.stringify(template?.columns) === JSON.stringify(this.#template?.columns)) return;
    this.#template = template;
    if (this.#drawn) this.#draw(...this.#drawn);
  }

  /** The keys of the choices that apply. */
  get #keys() {
    return Object.keys(this.chosen).filter((key) => key !== "text_column" || !this.#template);
  }

  /** Take a file. The choices stay, as far as they apply to it. */
  async take(file) {
    const { sheet, text_column: texts, label_column: labels, label_separator: separator } = this.chosen;
    const features = this.chosen.feature_column;
    [this.file, this.#sheets, this.chosen] = [file, [], { sheet, label_separator: separator }];
    let found = await this.#look(["sheet"]);
    if (found instanceof Error && found.status < 429 && sheet) {
      this.chosen.sheet = "";
      found = await this.#look([]);
    }
    if (this.guessing && !found.label_columns?.length) {
      // A file of one column, or of a text on each line, has no place for labels.
      const plain = await this.#look(["sheet"], { labelled: "false" });
      if (file === this.file && plain.columns?.length === 1) return this.setLabelled(false);
    }
    if (file !== this.file) return;
    const present = (names) => names?.filter((name) => !found.columns || found.columns.includes(name));
    for (const [key, names] of [
      ["text_column", present(texts)],
      ["label_column", present(labels)],
      ["feature_column", present(features)],
    ]) {
      if (names?.length) this.chosen[key] = names;
    }
  }

  /** Whether the user has said, or the file has shown, that it holds no labels. */
  get hasNoLabels() {
    return Boolean(this.chosen.labelled);
  }

  setLabelled(isLabelled) {
    Object.assign(this.chosen, { labelled: isLabelled ? undefined : "false", label_column: undefined });
  }

  setKind(kind) {
    this.kind = kind;
    if (kind === "multilabel") return delete this.chosen.feature_column;
    delete this.chosen.label_separator;
    if (this.chosen.label_column?.length > 1) delete this.chosen.label_column;
  }

  /** The form to send. `config` holds the request's other keys. */
  form(config, keys = this.#keys) {
    const form = new FormData();
    form.set("file", this.file);
    for (const key of keys) {
      for (const value of [this.chosen[key]].flat()) if (value) form.append(key, value);
    }
    if (config) form.set("config", JSON.stringify(config));
    return form;
  }

  /** Preview the file and draw the controls. Resolves to the error if it cannot be read at all. */
  async read() {
    const own = ++this.#turn;
    let found = await this.#look(undefined, { kind: this.kind });
    // The columns are needed most when the choice among them is what failed.
    const isGuess = !(found instanceof Error);
    // A table whose rows end with several labels can be read only as such.
    for (const parts of this.kind === "multilabel" ? [{}, { kind: this.kind }] : [{}]) {
      if (found instanceof Error && found.status < 429)
        found = await this.#look(["sheet", "encoding", "labelled"], parts);
    }
    const error = found instanceof Error ? found : null;
    if (own !== this.#turn) return error;
    this.preview = error ? null : found;
    if (!error) this.#sheets = found.sheets ?? [];
    else if (error.params?.option === "sheet") this.#sheets = error.params.candidates;
    this.#draw(error, isGuess);
    return error;
  }

  #look(keys, parts = {}) {
    const form = this.form(null, keys);
    for (const [name, value] of Object.entries(parts)) form.set(name, value);
    return call("POST", "files", form).catch((error) => error);
  }

  #choose(changes) {
    Object.assign(this.chosen, changes);
    this.onchange();
  }

  #draw(error, isGuess) {
    this.#drawn = [error, isGuess];
    const { preview, chosen } = this;
    const sheet = chosen.sheet || preview?.sheet;
    const sheets =
      this.#sheets.length > 1 &&
      field(
        "Sheet",
        select([...(sheet ? [] : [["", "Choose…"]]), ...this.#sheets.map((name) => [name])], sheet, (event) =>
          this.#choose({
            sheet: event.target.value,
            text_column: undefined,
            label_column: undefined,
            feature_column: undefined,
          }),
        ),
      );
    const inDoubt =
      chosen.encoding ||
      error?.params?.option === "encoding" ||
      preview?.warnings.some(({ code }) => code === "encoding_guessed");
    const encoding =
      inDoubt &&
      field(
        "Encoding, such as cp1251",
        h("input", {
          value: chosen.encoding,
          placeholder: preview?.encoding,
          onchange: (event) => this.#choose({ encoding: event.target.value }),
        }),
      );
    const mark = ({ target }) => {
      this.setLabelled(!target.checked);
      this.onchange();
    };
    redraw(
      this.element,
      (sheets || encoding) && h("div.row", null, sheets, encoding),
      preview && this.#columns(isGuess),
      this.guessing && beside(checkbox({ checked: this.hasNoLabels, onchange: mark }), "This file has no labels yet"),
    );
  }

  #columns(isGuess) {
    const { preview, chosen } = this;
    const { columns, rows } = preview;
    const texts = chosen.text_column ?? (this.guessing ? preview.text_columns : []);
    const labels = chosen.label_column ?? (this.guessing && isGuess ? preview.label_columns : []);
    const without = (names, others) => names?.filter((name) => !others.includes(name));
    const features = chosen.feature_column ?? preview.feature_columns ?? [];
    // A column has one use, so choosing it for one takes it from the others.
    const choosing = (key) => (names) => {
      const others = COLUMN_KEYS.map((other) => [other, without(chosen[other], names)]);
      this.#choose({ ...Object.fromEntries(others), [key]: names });
    };
    const [chooseTexts, chooseLabels, chooseFeatures] = COLUMN_KEYS.map(choosing);
    const isLabelled = this.labelled && !this.hasNoLabels;
    const shown = columns.slice(0, SHOWN_COLUMNS);
    const headless = columns.every(isPlaceholder);
    const onchange = () =>
      this.#choose({
        text_column: headless ? undefined : ["column_1"],
        label_column: headless ? undefined : ["column_2"],
      });
    const one = () =>
      field(
        "Label column",
        select(
          [["", this.guessing ? "Choose…" : "As in the task's own file"], ...columns.map((name) => [name])],
          labels[0],
          (event) => chooseLabels([event.target.value].filter(Boolean)),
        ),
      );
    return [
      table(
        "The first rows",
        shown,
        rows.map((row) => shown.map((key) => (row[key].length > 40 ? longText(row[key]) : row[key]))),
      ),
      preview.format !== "text" && this.#texts(texts, chooseTexts),
      this.guessing &&
        isLabelled &&
        this.kind !== "multilabel" &&
        columns.length > 1 &&
        this.#features(features, chooseFeatures),
      isLabelled &&
        (this.kind === "multilabel"
          ? [
              ticks("Columns of labels: one that names them, or a 0/1 column for each", columns, labels, chooseLabels),
              this.#separator(labels),
            ]
          : h("div.narrow", null, one())),
      isLabelled &&
        preview.format === "csv" &&
        columns.length > 1 &&
        (headless || !preview.label_columns.length) &&
        beside(checkbox({ checked: headless, onchange }), "The first line is an example, not a header"),
    ];
  }

  #texts(names, choose) {
    const template = this.#template;
    const group = ticks("Columns that the model reads", this.preview.columns, template?.columns ?? names, choose);
    group.disabled = Boolean(template);
    return [
      group,
      template &&
        offer(
          "advice",
          "Your template names the columns to read, so change them there.",
          button("Give up my template", template.giveUp),
        ),
    ];
  }

  #features(names, choose) {
    const title = "Columns of numbers or categories, such as a judge's verdict";
    const shown = () => ticks(title, this.preview.columns, names, choose);
    if (names.length || this.chosen.feature_column) return shown();
    const place = h(
      "div.row",
      null,
      button("Learn from numbers or categories too", () => put(place, shown())),
    );
    return place;
  }

  #separator(labels) {
    const value = this.chosen.label_separator ?? "";
    if (labels.length > 1 && !value && !this.preview.label_separator) return null;
    const onchange = (event) => this.#choose({ label_separator: event.target.value });
    const isListed = SEPARATORS.some(([name]) => name === value);
    return h(
      "div.row",
      null,
      field(
        "Separator between the labels in a cell",
        select(isListed ? SEPARATORS : [...SEPARATORS, [value]], value, onchange),
      ),
      field("Or type another", h("input", { value: isListed ? "" : value, maxlength: 16, onchange })),
    );
  }
}
