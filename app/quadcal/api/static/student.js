// The version's student: how it does, distilling a new one, and exporting it.

import { acting } from "./acting.js";
import { download, taskPath } from "./api.js";
import { button, field, foldedCard, h, select, tile } from "./dom.js";
import { counted, interval, percent } from "./format.js";
import { startingFrom, startJob } from "./starting.js";

const LIMITS = [0.01, 0.02, 0.03, 0.05, 0.1];
const DEFAULT_LIMIT = 0.05;

export function student({ task_id: id, version, kind, student: made }) {
  const problem = h("div.stack");
  const limit = select(
    LIMITS.map((share) => [share, `${percent(share)} of inputs`]),
    DEFAULT_LIMIT,
  );
  const distil = () =>
    startJob(taskPath(id, "distill"), startingFrom({ version }, { max_disagreement: Number(limit.value) }));
  const save = () => download(`${taskPath(id, "onnx")}?version=${version}`, `${id}-${version}.zip`);
  const form = h(
    "form.row.ends",
    { onsubmit: acting(problem, distil) },
    field("Let its answers differ from the full classifier's on at most", limit),
    h("button", null, made ? "Distil again" : "Distil a student"),
  );
  const element = foldedCard(
    "Make it faster with a student",
    "A student is a small, fast model that learns from the unlabelled texts. When it is unsure, the full classifier answers.",
    made ? figures(made) : h("p", null, "This version has none. About 2,000 unlabelled texts give a good one."),
    form,
    h("small", null, "This makes a new version, which goes live only if you promote it."),
    made && [
      h("h3", null, "The student on its own"),
      h("p", null, alone(made, kind)),
      h("div.row", null, button("Download for ONNX Runtime", acting(problem, save))),
    ],
    problem,
  );
  element.firstChild.open = Boolean(made);
  return element;
}

const figures = (made) =>
  h(
    "div.tiles",
    null,
    tile("Speed", Math.round(made.rows_per_second).toLocaleString("en"), "rows a second, for the student alone"),
    tile("Passed on", percent(made.deferred_share), "of inputs go to the full classifier"),
    tile(
      "Agreement on this server",
      percent(made.agreement),
      `counting those, on ${counted(made.n_held_out, "text")} that it had not seen`,
    ),
  );

function alone({ agreement_alone: agreement, accuracy_alone: accuracy }, kind) {
  const measure = kind === "multilabel" ? "It gets all of a text's labels right" : "It is right";
  return [
    `The download answers every text itself, so it agrees with the full classifier on ${percent(agreement)} of texts.`,
    accuracy && ` ${measure} ${percent(accuracy.value)} of the time (${interval(accuracy)}).`,
  ];
}
