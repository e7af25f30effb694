// The version's student: how it does, distilling a new one, and exporting it.

import { acting } from "./acting.js";
import { download, get, taskPath } from "./api.js";
import { card, field, h, select, tile } from "./dom.js";
import { counted, interval, percent } from "./format.js";
import { startJob } from "./job.js";

const LIMITS = [0.01, 0.02, 0.03, 0.05, 0.1];
const DEFAULT_LIMIT = 0.05;

export function student({ task_id: id, version, kind, active, student: made }) {
  const problem = h("div.stack");
  const limit = select(
    LIMITS.map((share) => [share, `${percent(share)} of inputs`]),
    DEFAULT_LIMIT,
  );
  async function distil() {
    // If another version has become active since this page was loaded, the student must not replace it.
    const activate = active && (await get(taskPath(id, `versions/${version}`))).active;
    await startJob(taskPath(id, "distill"), { version, max_disagreement: Number(limit.value), activate });
  }
  const save = () => download(`${taskPath(id, "onnx")}?version=${version}`, `${id}-${version}.zip`);
  const form = h(
    "form.row.ends",
    { onsubmit: acting(problem, distil) },
    field("Differ from the full calibrator on at most", limit),
    h("button", null, made ? "Distil again" : "Distil a student"),
    made && h("button", { type: "button", onclick: acting(problem, save) }, "Download for ONNX Runtime"),
  );
  const about =
    "A small model learns from the pool, answers quickly, and defers to the full calibrator when it is unsure.";
  return card(
    "Student",
    about,
    made ? figures(made, kind) : h("p", null, "This version has none. About 2,000 unlabelled texts give a good one."),
    form,
    problem,
  );
}

function figures(made, kind) {
  const alone = made.accuracy_alone;
  return h(
    "div.tiles",
    null,
    tile("Speed", Math.round(made.rows_per_second).toLocaleString("en"), "rows a second, for the student alone"),
    tile(
      "Agreement",
      percent(made.agreement),
      `with the full calibrator, on ${counted(made.n_held_out, "held-out text")}`,
    ),
    tile("Deferred", percent(made.deferred_share), "of inputs go to the full calibrator"),
    alone
      ? tile(
          kind === "multilabel" ? "Exact match alone" : "Accuracy alone",
          percent(alone.value),
          `${interval(alone)}, if nothing is deferred`,
        )
      : tile("Agreement alone", percent(made.agreement_alone), "if nothing is deferred"),
  );
}
