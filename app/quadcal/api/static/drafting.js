// Refitting in the background while someone labels, and what the latest draft has measured.

import { acting, failure } from "./acting.js";
import { notes } from "./advice.js";
import { call, everything, get, pause, problemError, taskPath } from "./api.js";
import { button, card, h, offer, put } from "./dom.js";
import { draftAfter, scoreOf } from "./facts.js";
import { counted, interval, percent } from "./format.js";
import { refitVerdict } from "./gains.js";
import { measuresHistory } from "./history.js";
import { learning, outlook } from "./learning.js";
import { taskLink } from "./navigation.js";
import { promote } from "./promoting.js";
import { refreshSidebar } from "./sidebar.js";
import { versionWarnings } from "./warnings.js";

const [REFIT_EVERY, POLL_MS] = [10, 300];

export class Drafting {
  // This counts the labels that were saved or taken back since the last refit began.
  #changes = 0;
  #isRunning = false;
  #isDue = false;
  #draft = null;
  #figures = h("div.stack");
  #curve = h("div.stack");
  #status = h("small", { role: "status" });
  #failure = h("div.stack");
  #outcome = h("div.stack", { "aria-live": "polite" });
  #now = button("Fit a draft now", () => this.refit());
  #promoting = button(
    "",
    acting(this.#outcome, () => this.#promote()),
    { class: "primary" },
  );

  /** `all` lists the task's versions, of which one is active. */
  constructor(all) {
    this.taskId = all[0].task_id;
    const about = "A draft is fitted as you label. It goes live only if you promote it.";
    const controls = h("div.row", null, this.#promoting, this.#now);
    this.element = h(
      "div.stack",
      null,
      card("How good it is", about, this.#figures, this.#status, this.#failure, controls, this.#outcome),
      this.#curve,
    );
    this.#take(all);
    // An earlier visit may have left labels that no draft has. If this cannot be learned, the next refit adds them.
    get(taskPath(this.taskId, `feedback?version=${(this.#draft ?? this.active).version}`)).then(
      ({ pending }) => pending > 0 && this.refit(),
      () => null,
    );
  }

  /** Count a label that has been saved. */
  added() {
    this.#changes += 1;
    if (this.#changes >= REFIT_EVERY) this.refit();
    else this.#showStatus();
  }

  /** Count a label that has been taken back. A draft that may have learned from it is replaced at once. */
  removed() {
    if (!this.#changes) return this.refit();
    this.#changes -= 1;
    this.#showStatus();
  }

  /** Refit if any label is waiting. */
  catchUp() {
    if (this.#changes) this.refit();
  }

  /** One refit runs at a time. If another is asked for meanwhile, it follows. */
  async refit() {
    this.#isDue = true;
    if (this.#isRunning) return;
    this.#isRunning = true;
    do {
      [this.#isDue, this.#changes] = [false, 0];
      put(this.#failure);
      this.#showStatus();
      await this.#makeDraft().catch((error) => put(this.#failure, failure(error)));
    } while (this.#isDue);
    this.#isRunning = false;
    this.#showStatus();
  }

  async #makeDraft() {
    try {
      const body = { feedback: true, draft: true };
      let job = await call("POST", taskPath(this.taskId, "refit"), body, { Prefer: "respond-async" });
      while (!job.finished_at) {
        await pause(POLL_MS);
        job = await get(`jobs/${job.id}`);
      }
      if (job.error) throw problemError(job.error);
    } catch (error) {
      if (error.code !== "no_feedback") throw error;
    }
    this.#take(await this.#versions());
  }

  async #versions() {
    return (await everything(taskPath(this.taskId, "versions"))).items;
  }

  #promote() {
    const { version } = this.#draft;
    return promote(this.#draft, this.active, this.#outcome, () => this.#promoted(version, false)).catch((error) =>
      error.status === 404 ? this.#promoted(version, true) : Promise.reject(error),
    );
  }

  async #promoted(version, isGone) {
    this.#take(await this.#versions());
    put(
      this.#outcome,
      isGone
        ? offer("warning", `A newer draft has replaced version ${version}, so nothing was promoted. Look at it first.`)
        : offer("advice", `Version ${version} is now live.`),
    );
    refreshSidebar();
  }

  #take(all) {
    this.active = all.find((each) => each.active) ?? this.active;
    this.#draft = draftAfter(this.active, all);
    const shown = this.#draft ?? this.active;
    [this.#promoting.hidden, this.#promoting.textContent] = [!this.#draft, `Promote version ${shown.version}`];
    put(this.#figures, figures(shown));
    put(this.#curve, shown.report?.learning_curve && learning(shown.report.learning_curve));
    this.#showStatus();
  }

  #showStatus() {
    const left = counted(REFIT_EVERY - this.#changes, "more text");
    this.#status.textContent = this.#isRunning
      ? "A draft is being fitted in the background…"
      : `${this.#changes ? `This leaves out your last ${counted(this.#changes, "answer")}. ` : ""}The next draft comes after ${left}.`;
  }
}

function figures(info) {
  const { task_id: id, version, active, report } = info;
  const [score, isAgreement] = [report && scoreOf(info), measuresHistory(info)];
  // The screen itself is the way to label a random sample, so that advice is left out.
  const relevant = versionWarnings(info).map((warning) => ({ ...warning, hint: "" }));
  return [
    h(
      "div.row",
      null,
      h("a", { href: taskLink(id, version) }, `Version ${version}`),
      h(`span.badge.${active ? "good" : "warn"}`, null, active ? "live" : "draft"),
    ),
    report
      ? [
          h(
            "div.tile",
            null,
            h("small", null, score.name),
            h("strong", null, percent(score.value)),
            h(
              "small",
              null,
              `${interval(score)}, on ${counted(report.n_rows, isAgreement ? "history row" : "random text")}`,
            ),
          ),
          !active && refitVerdict(info),
          h("p", null, isAgreement ? "Labels on ten random texts will measure its accuracy." : outlook(report)),
        ]
      : h("p", null, "Its accuracy is not measured yet. That takes labels on at least ten random texts."),
    notes(relevant),
  ];
}
