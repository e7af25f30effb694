// How many of a task's texts have a label, and how many are left.

import { pause } from "./api.js";
import { h } from "./dom.js";
import { countedThat } from "./format.js";

const LONGEST_WAIT_MS = 2000;

/** The server's latest counts, kept up to date with the answers that were given after it was asked. */
export class Tally {
  #counts = null;
  #change = 0;
  #requests = Promise.resolve();

  /** Count an answer, or with -1 its undoing. `request` resolves once the server has it. */
  add(change, request) {
    this.#change += change;
    this.#requests = Promise.all([this.#requests, request]).then(() => null);
  }

  /** Take the counts from the answer to `ask`. Answers that are on their way go first, or the counts could miss them. */
  async takeFrom(ask) {
    const deadline = pause(LONGEST_WAIT_MS).then(() => true);
    for (let waited = null; waited !== this.#requests; ) {
      waited = this.#requests;
      if (await Promise.race([waited, deadline])) break;
    }
    const [before, answer] = [this.#change, await ask()];
    this.#counts = { done: answer.n_random + answer.n_selected - before, left: answer.n_left + before };
    return answer;
  }

  /** `own` counts the texts that were labelled on this screen. */
  show(own) {
    if (!this.#counts) return null;
    const [done, left] = [this.#counts.done + this.#change, Math.max(this.#counts.left - this.#change, 0)];
    return [
      h("progress", { value: done, max: done + left || 1, "aria-hidden": "true" }),
      h(
        "small",
        null,
        `${countedThat(done, "text", "has", "have")} a label, and ${left.toLocaleString("en")} ${left === 1 ? "is" : "are"} left.`,
        own > 0 && ` You have labelled ${own} since you opened this screen.`,
      ),
    ];
  }
}
