// A file input for an existing task.

import { explainedField, field, folded, h, put, setFile } from "./dom.js";
import { Reading } from "./reading.js";

const READING_ERRORS = ["ambiguous_labels", "invalid_file", "missing_column", "missing_field", "missing_label"];

/** A file for an existing task, which is read like the task's own unless the user says otherwise. */
export class TaskFile {
  /** `onread` is given the file's columns whenever the file, or the way it is read, has changed. */
  constructor(title, { kind, labelled, onread }) {
    this.onread = onread;
    this.reading = new Reading({ labelled, onchange: () => (this.ready = this.#read()) });
    if (labelled !== false) this.reading.setKind(kind);
    const onchange = () => {
      const [file] = this.input.files;
      if (file) this.ready = this.reading.take(file).then(() => this.#read());
      else this.clear();
    };
    // Emptying it lets the same file be chosen again after it has changed.
    this.input = h("input", { type: "file", onchange, onclick: () => this.clear() });
    this.fold = folded("How the file is read", this.reading.element);
    this.fold.hidden = true;
    const control =
      kind === "multilabel" && labelled !== false
        ? explainedField(
            title,
            this.input,
            "A row whose labels are empty counts as a text to which no label applies, so leave out rows that nobody has labelled.",
          )
        : field(title, this.input);
    this.element = h("div.stack", null, control, this.fold);
  }

  get state() {
    return this.isChosen ? this.reading.state : null;
  }

  set state(state) {
    if (!state) return;
    this.reading.state = state;
    setFile(this.input, state.file);
    this.ready = this.#read();
  }

  get isChosen() {
    return this.input.files.length > 0;
  }

  clear() {
    this.input.value = "";
    this.fold.hidden = true;
    put(this.reading.element);
  }

  /** Give `send` the file's form. If the server cannot read the file, the controls for that are unfolded. */
  async sendWith(config, send) {
    if (!this.isChosen) throw new Error("Choose a file first.");
    await this.ready;
    try {
      return await send(this.reading.form(config));
    } catch (error) {
      if (READING_ERRORS.includes(error.code)) this.fold.open = true;
      throw error;
    }
  }

  async #read() {
    if (await this.reading.read()) this.fold.open = true;
    this.fold.hidden = !this.isChosen || !this.reading.element.firstChild;
    this.onread?.(this.reading.preview?.columns ?? []);
  }
}
