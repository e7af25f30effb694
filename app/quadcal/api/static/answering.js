// One person's answer for one input, as a row of feedback that can be sent again and taken back.

import { call, taskPath } from "./api.js";
import { namesIn } from "./meaning.js";
import { versionsToLabel } from "./shapes.js";
import { uniqueName } from "./starting.js";

/** The label that stands for "none of these" in a version with one label for each text. */
function noneLabel({ labels, out_of_scope: outside }) {
  const isTaken = labels.some((label) => /^none.of.these$/i.test(label));
  return outside?.[0] ?? (isTaken ? "out of scope" : "none of these");
}

export class Answer {
  /** The labels of earlier feedback on this input, if the answer contradicts them. */
  earlier = null;
  #key = uniqueName();
  #row = null;

  /** `names` are labels of `shown`, the version that the person saw. None at all means "none of these". */
  constructor(shown, input, names, sampling = "selected") {
    Object.assign(this, { info: shown, input, names, sampling, path: taskPath(shown.task_id, "feedback") });
  }

  /** However often this is called, the server stores one row. */
  async send() {
    const receipt = await this.#post().catch(async (error) => {
      if (error.code !== "unknown_version") throw error;
      await this.#moveToOtherVersion();
      return this.#post();
    });
    const disagreement = receipt.warnings.find(({ code }) => code === "labels_disagree");
    if (disagreement) [this.earlier] = Object.values(disagreement.params.earlier);
    this.#row = receipt.first_row;
  }

  async undo() {
    if (!this.#row) return;
    await call("DELETE", `${this.path}/rows/${this.#row}`).catch(
      (error) => error.status === 404 || Promise.reject(error),
    );
  }

  get #labels() {
    return this.info.kind === "multilabel" || this.names.length ? this.names : [noneLabel(this.info)];
  }

  #post() {
    const [{ kind, version, labels }, [label]] = [this.info, this.#labels];
    const isSeveral = kind === "multilabel";
    const body = {
      examples: [{ ...this.input, ...(isSeveral ? { labels: this.names } : { label }) }],
      sampling: this.sampling,
      version,
      ...(!isSeveral && !labels.includes(label) && { out_of_scope: [label] }),
    };
    return call("POST", this.path, body, { "Idempotency-Key": this.#key }, { keepalive: true });
  }

  async #moveToOtherVersion() {
    const versions = await versionsToLabel(this.info.task_id);
    const other = versions.findLast((each) => namesIn(each, this.info, this.names));
    if (!other)
      throw new Error(
        `Version ${this.info.version} was deleted, and the labels have changed since. Reload the page, and answer again.`,
      );
    [this.info, this.names] = [other, namesIn(other, this.info, this.names)];
  }
}
