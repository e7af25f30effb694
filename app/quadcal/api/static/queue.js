// The texts that wait for a label. More are fetched before they run out, and none is shown twice.

import { call, taskPath } from "./api.js";

const [BATCH, LOW, LARGEST_BATCH] = [10, 8, 100];

export class TextQueue {
  /** The first of these is on the screen. */
  texts = [];
  /** The server's latest answer, which holds the size of the pool. */
  answer = null;
  error = null;
  isFetching = false;
  #seen = new Set();
  #isDrained = false;

  constructor(taskId, onchange) {
    Object.assign(this, { taskId, onchange });
  }

  /** Remove the text that is on the screen, and return it. */
  next() {
    const text = this.texts.shift();
    if (!this.texts.length || (this.texts.length <= LOW && !this.#isDrained)) this.fill();
    return text;
  }

  putBack(...texts) {
    this.texts.unshift(...texts);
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
    this.answer = await call("POST", taskPath(this.taskId, "to-label"), { count });
    const before = this.#seen.size;
    for (const text of this.answer.items) {
      const content = JSON.stringify(text.fields);
      if (!this.#seen.has(content)) this.texts.push(text);
      this.#seen.add(content);
    }
    return this.#seen.size > before;
  }
}
