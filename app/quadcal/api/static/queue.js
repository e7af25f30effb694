// The texts that wait for a label. More are fetched before they run out, and none is shown twice.

import { call, taskPath } from "./api.js";
import { hasSameLabels, namesIn } from "./meaning.js";
import { versionToLabel } from "./shapes.js";
import { Tally } from "./tally.js";

const [BATCH, LOW, LARGEST_BATCH] = [10, 8, 100];
// The server keeps a text from other people for ten minutes. After that, one of them may have labelled it.
export const RESERVED_MS = 9 * 60_000;

export class TextQueue {
  /** The first of these is on the screen. */
  texts = [];
  /** The server's latest answer, which holds the size of the pool. */
  answer = null;
  error = null;
  isFetching = false;
  /** Whether the version that chose the latest texts has other labels than the one that is shown. */
  isRelabelled = false;
  tally = new Tally();
  #seen = new Set();
  #isDrained = false;

  /** Guesses are given in the labels of the version `shown`. */
  constructor(shown, onchange) {
    Object.assign(this, { shown, onchange });
  }

  /** Remove the text that is on the screen, and return it. */
  next() {
    const text = this.texts.shift();
    this.refresh();
    return text;
  }

  putBack(...texts) {
    this.texts.unshift(...texts);
  }

  /** Give up the texts that are no longer reserved, and fetch more if few are left. */
  refresh() {
    const stale = this.texts.filter(({ until }) => until <= Date.now());
    for (const { fields } of stale) this.#seen.delete(JSON.stringify(fields));
    this.texts = this.texts.filter((text) => !stale.includes(text));
    if (!this.texts.length || stale.length || (this.texts.length <= LOW && !this.#isDrained)) this.fill();
  }

  async fill() {
    if (this.isFetching) return;
    [this.isFetching, this.error] = [true, null];
    try {
      // When few are left the server repeats itself, so a small batch may hold only texts that were seen here.
      const found = (await this.#fetch(BATCH)) || (this.answer.items.length > 0 && (await this.#fetch(LARGEST_BATCH)));
      this.#isDrained = !found;
    } catch (error) {
      this.error = error;
    }
    this.isFetching = false;
    this.onchange();
  }

  /** Resolves to whether any of the texts was new. */
  async #fetch(count) {
    const [{ shown }, until] = [this, Date.now() + RESERVED_MS];
    this.answer = await this.tally.takeFrom(() => call("POST", taskPath(shown.task_id, "to-label"), { count }));
    const { version } = this.answer;
    // A draft may have been replaced already. Its guesses are then left out.
    const source = version === shown.version ? shown : await versionToLabel(shown.task_id, version).catch(() => null);
    if (source) this.isRelabelled = !hasSameLabels(source, shown);
    const translated = (guess) => guess && source && namesIn(shown, source, [guess].flat());
    const before = this.#seen.size;
    for (const text of this.answer.items) {
      const content = JSON.stringify(text.fields);
      if (!this.#seen.has(content)) this.texts.push({ ...text, until, guess: translated(text.guess) });
      this.#seen.add(content);
    }
    return this.#seen.size > before;
  }
}
