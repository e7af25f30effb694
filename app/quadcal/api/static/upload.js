// The steps from a file to a fit: its columns, the prompt and the method. Choosing another file keeps the rest of the form.

import { acting, failure } from "./acting.js";
import { notes } from "./advice.js";
import { call, pause } from "./api.js";
import { Describing } from "./describing.js";
import { beside, button, card, folded, h, offer, put, redraw, ticks } from "./dom.js";
import { counted } from "./format.js";
import { HistoryChoice } from "./history.js";
import { methodChoice } from "./method.js";
import { Naming } from "./naming.js";
import { Note } from "./note.js";
import { PromptEditor } from "./prompt.js";
import { Reading } from "./reading.js";
import { startJob } from "./starting.js";
import { Untagged } from "./untagged.js";

const KINDS = { classification: "Exactly one label", multilabel: "Any number of labels" };
// The ticked columns and the offers already show what these warnings say.
const SHOWN_BY_CONTROLS = ["untagged_rows", "columns_guessed", "fields_ignored", "joined_labels", "no_labels"];
const UNCHOSEN =
  "Tick the columns that the model should read, and choose where the labels are, or say that the file has none.";
const UNNAMED =
  "List at least two labels. The classifier starts from their names and descriptions, and you can label texts afterwards to measure and improve it.";

const TYPING_MS = 400;

/** Says what the form still lacks, which is no fault of the file's. */
class Unfinished extends Error {}

export class Upload {
  #turn = 0;
  // This is the latest check. It resolves to the keys of the fit, or to nothing if the fit cannot start.
  #checked = null;
  #outside = [];
  #columnsRead = [];
  #found = h("div.stack", { "aria-live": "polite" });
  #scope = h("div");
  #problem = h("div.stack");
  #fit = h("button.primary", { disabled: true }, "Fit");
  #reading = new Reading({ guessing: true, onchange: () => this.#check(() => this.#reading.read()) });
  #prompt = new PromptEditor(() => this.#check(null, { wait: TYPING_MS, isPrompt: true }));
  #history = new HistoryChoice(() => this.#check());
  #naming = new Naming();
  #note = new Note();
  #describing = new Describing(() => this.#check(null, { wait: TYPING_MS }));
  #untagged = new Untagged(() => this.#check());
  // This says that a file with labels keeps its rows that have none, so that they can be labelled later.
  #keepsBlanks = false;

  /** `onstart` is called once a fit has started. */
  constructor(methods, onstart) {
    this.onstart = onstart;
    this.method = methodChoice(methods, () => this.#check());
    const radio = (kind) =>
      h("input", {
        type: "radio",
        name: "kind",
        value: kind,
        checked: kind === "classification",
        onchange: () => this.#setKind(kind),
      });
    this.kinds = h(
      "fieldset",
      null,
      h("legend", null, "Each text has"),
      h(
        "div.row",
        null,
        Object.entries(KINDS).map(([kind, name]) => beside(radio(kind), name)),
      ),
    );
    this.scope = folded(
      "Does a label mean “none of these”?",
      this.#scope,
      h(
        "small",
        null,
        "Such a label is never predicted. Its rows teach the classifier which texts to leave to a person.",
      ),
    );
    this.scope.hidden = true;
    const finish = h(
      "form.stack",
      { onsubmit: acting(this.#problem, () => this.#start()) },
      this.method.element,
      this.#naming.element,
      h("div.narrow", null, this.#note.element),
      this.#problem,
      h("div.row", null, this.#fit),
    );
    this.steps = h(
      "div.stack",
      { hidden: true },
      card(
        "2. The prompt",
        "One is written for you. This is how the model will see your first example.",
        this.#prompt.element,
      ),
      card("3. Fit it", null, finish),
    );
    this.element = h(
      "div.stack",
      { hidden: true },
      card(
        "1. Confirm the columns",
        null,
        this.kinds,
        this.#reading.element,
        this.#describing.element,
        this.#found,
        this.#untagged.element,
        this.scope,
        this.#history.element,
      ),
      this.steps,
    );
  }

  get #parts() {
    return {
      reading: this.#reading,
      prompt: this.#prompt,
      history: this.#history,
      naming: this.#naming,
      note: this.#note,
      describing: this.#describing,
      untagged: this.#untagged,
    };
  }

  /** Everything that the user has chosen, in a form that a browser can store. */
  get state() {
    const parts = Object.entries(this.#parts).map(([name, part]) => [name, part.state]);
    return {
      ...Object.fromEntries(parts),
      method: this.method.chosen(),
      outside: this.#outside,
      keepsBlanks: this.#keepsBlanks,
    };
  }

  set state(state) {
    for (const [name, part] of Object.entries(this.#parts)) part.state = state[name];
    this.method.choose(state.method);
    [this.#outside, this.#keepsBlanks] = [state.outside, state.keepsBlanks];
    [this.element.hidden, this.steps.hidden] = [false, false];
    this.#setKind(state.reading.kind);
  }

  take(file) {
    [this.element.hidden, this.#keepsBlanks] = [false, false];
    this.#untagged.state = {};
    this.#untagged.show({});
    put(this.#found, h("p.quiet", null, "Reading…"));
    this.#check(async () => {
      await Promise.all([this.#naming.suggest(file), this.#reading.take(file)]);
      return this.#reading.read();
    });
  }

  #setKind(kind) {
    this.kinds.querySelector(`[value=${kind}]`).checked = true;
    this.#reading.setKind(kind);
    this.#check(() => this.#reading.read());
  }

  /** A dry run has the last word on whether the fit can start. `read` first previews the file again. */
  #check(read, { wait, isPrompt } = {}) {
    const own = ++this.#turn;
    const attempt = async () => {
      if (wait) await pause(wait);
      if (wait && own !== this.#turn) return [];
      const unreadable = await read?.();
      if (own === this.#turn) this.#arrange();
      if (unreadable) throw unreadable;
      // With no column named, the server would guess one that the user has just declined.
      const { label_column: labels, feature_column: features } = this.#reading.chosen;
      if ((this.#readsNoText && !features?.length) || labels?.length === 0) throw new Unfinished(UNCHOSEN);
      if (this.#describing.isDeclaring && this.#describing.declared.length < 2) throw new Unfinished(UNNAMED);
      return this.#dryRun();
    };
    this.#checked = attempt().then(
      ([shown, config]) => {
        if (own === this.#turn) this.#show(shown);
        return config;
      },
      (error) => {
        if (own === this.#turn) this.#refuse(error, isPrompt);
      },
    );
  }

  /** Show the controls that apply. Only auto can start from the labels' names. */
  #arrange() {
    const { kind, hasNoLabels } = this.#reading;
    const isDeclaring = hasNoLabels || (kind === "classification" && this.#keepsBlanks);
    if (isDeclaring !== this.#describing.isDeclaring) this.#describing.setDeclaring(isDeclaring);
    this.#describing.offerShares(kind === "classification");
    this.method.element.hidden = isDeclaring || kind === "multilabel";
    this.#followTemplate();
  }

  #followTemplate() {
    this.#reading.followTemplate(
      this.#prompt.namesColumns ? { columns: this.#columnsRead, giveUp: () => this.#prompt.dropTemplate() } : null,
    );
  }

  get #readsNoText() {
    return this.#reading.chosen.text_column?.length === 0 && !this.#prompt.namesColumns;
  }

  #form(config) {
    return this.#untagged.addTo(this.#history.addTo(this.#reading.form(config)));
  }

  /** The file's labels are found first, because only those that it has may be given words or marked. */
  async #dryRun() {
    const [{ kind }, { isDeclaring, declared }] = [this.#reading, this.#describing];
    const run = (config) => call("POST", "calibrators?dry_run=true", this.#form(config));
    const config = {
      kind,
      prompt: this.#readsNoText ? { slots: [] } : this.#prompt.settings(kind, isDeclaring),
      ...(kind === "classification" && { method: this.method.chosen() }),
      ...(isDeclaring && { method: "auto", labels: declared, ...(this.#keepsBlanks && { skip_unlabelled: false }) }),
    };
    const bare = await run(config);
    const labels = Object.keys(bare.label_counts);
    const outside = kind === "classification" ? this.#outside.filter((label) => labels.includes(label)) : [];
    const inside = labels.filter((label) => !outside.includes(label));
    const words = this.#prompt.wordsFor(inside);
    const extras = {
      ...(words && { labels: words }),
      ...(outside.length > 0 && { out_of_scope: outside }),
      ...this.#describing.settings(inside),
    };
    if (!Object.keys(extras).length) return [bare, config];
    const whole = { ...config, ...extras };
    return [await run(whole), whole];
  }

  #offerKeeping(labels) {
    const keep = () => {
      this.#keepsBlanks = true;
      this.#describing.setDeclaring(true, labels);
      this.#check();
    };
    return offer(
      "advice",
      "The rows without a label can be kept, so that you can label them in this page.",
      button("Keep them", keep),
    );
  }

  #offerSeveral(message) {
    return (
      this.#reading.kind === "classification" &&
      offer(
        "advice",
        message,
        button("Allow any number of labels", () => this.#setKind("multilabel")),
      )
    );
  }

  /** The reason is shown beside what was last changed, and beside the button that it disables. */
  #refuse(error, isPrompt) {
    const retry = () => this.#check(() => this.#reading.read());
    // With two files, only the server's message says which of them is at fault.
    const isUnchosen = error.params?.unchosen && !this.#history.hasFile;
    const advice = error instanceof Unfinished ? error.message : isUnchosen && UNCHOSEN;
    const message = () => (advice ? offer("advice", advice) : failure(error, retry));
    const { rows = [], label_column: column } = this.#reading.preview ?? {};
    const hasBlanks = rows.some((row) => row[column]?.trim() === "");
    this.#fit.disabled = true;
    put(this.#problem, message());
    put(this.#prompt.problem, isPrompt && message());
    if (isPrompt) return;
    put(
      this.#found,
      message(),
      error.params?.may_be_multilabel && this.#offerSeveral("In this file, a text seems to have several labels."),
      hasBlanks && !advice && this.#canKeepBlanks() && this.#offerKeeping([]),
    );
  }

  #canKeepBlanks() {
    return this.#reading.kind === "classification" && !this.#describing.isDeclaring;
  }

  #show(shown) {
    const { hasNoLabels } = this.#reading;
    const counts = Object.entries(shown.label_counts);
    const labels = Object.keys(shown.label_counts);
    [this.#fit.disabled, this.steps.hidden, this.scope.hidden] = [
      false,
      false,
      shown.kind === "multilabel" || hasNoLabels,
    ];
    if (!this.#describing.isDeclaring) this.#describing.list(labels.filter((label) => !this.#outside.includes(label)));
    put(this.#problem);
    put(this.#prompt.problem);
    this.#untagged.show(shown.file);
    this.#columnsRead = shown.file.text_columns;
    this.#followTemplate();
    put(
      this.#found,
      shown.warnings.some(({ code }) => code === "joined_labels") &&
        this.#offerSeveral("Some cells seem to hold several labels."),
      h(
        "p",
        null,
        `${counted(shown.file.n_rows, "row")} and ${counted(counts.length, "label")}.`,
        hasNoLabels
          ? " The texts are kept, so that you can label them."
          : ` To fit on${this.#history.hasFile ? ", with the history" : ""}:`,
      ),
      !hasNoLabels &&
        h(
          "div.row",
          null,
          counts.map(([label, count]) => h("span.badge", null, label, h("small", null, ` ${count}`))),
        ),
      notes(shown.warnings.filter(({ code }) => !SHOWN_BY_CONTROLS.includes(code))),
      shown.warnings.some(({ code }) => code === "unlabelled_rows") &&
        this.#canKeepBlanks() &&
        this.#offerKeeping(labels),
    );
    redraw(
      this.#scope,
      ticks("Labels that mean “none of these”", labels.toSorted(), this.#outside, (chosen) => {
        this.#outside = chosen;
        this.#check();
      }),
    );
    this.#prompt.show(shown);
  }

  async #start() {
    let [checked, config] = [null, null];
    // Only the latest check speaks for the form as it stands.
    while (checked !== this.#checked) {
      checked = this.#checked;
      config = await checked;
    }
    if (!config) return this.#check();
    if (!this.#untagged.isSettled()) return;
    await this.#naming.sendWith((name) =>
      startJob(this.#note.addTo("calibrators"), this.#form({ ...config, ...name }), this.state),
    );
    this.onstart();
  }
}
