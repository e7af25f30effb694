// How often a task is right on live traffic, going by the kept inputs that have since been labelled.

import { later } from "./acting.js";
import { notes } from "./advice.js";
import { get, taskPath } from "./api.js";
import { meter } from "./charts.js";
import { card, folded, h, linkButton, offer, table } from "./dom.js";
import { canBeLabelled } from "./facts.js";
import { counted, percent } from "./format.js";
import { estimateTile } from "./measures.js";
import { labellingLink, partLink } from "./navigation.js";

export function liveCard(info) {
  const found = Promise.all(["live", "logging"].map((route) => get(taskPath(info.task_id, route))));
  return card(
    "Accuracy on live traffic",
    "This compares the answers that were given with the labels that came later, for the inputs that were kept.",
    later(found.then(([live, logging]) => (live.n_rows ? measured(live, info) : nothingKept(logging, info)))),
  );
}

const nothingKept = ({ share }, info) =>
  share
    ? h("p", null, "No input has been kept yet.")
    : offer(
        "advice",
        "This task keeps no inputs, so there is nothing to measure.",
        linkButton("Keep some inputs", partLink(info, "connect")),
      );

function measured(live, info) {
  return [
    h(
      "p",
      null,
      `Of ${counted(live.n_rows, "kept input")}, ${live.n_labelled} can be measured, because the right label is known.`,
      live.labelled_share !== null && ` Of the recent ones, that is ${percent(live.labelled_share)}.`,
    ),
    live.accuracy
      ? [
          h(
            "div.tiles",
            null,
            estimateTile(info.kind === "multilabel" ? "Exact match" : "Accuracy", live.accuracy, "over all versions"),
            estimateTile(
              "Errors among those answered",
              live.answered_error,
              "without the inputs that were left to a person",
            ),
            estimateTile("Calibration error", live.calibration_error, "between how sure and how right it was"),
          ),
          breakdown("Version", Object.entries(live.by_version).reverse()),
          folded("Day by day", breakdown("Day", Object.entries(live.by_day).reverse())),
        ]
      : offer(
          "advice",
          "Label some of them, or have your application send their labels.",
          canBeLabelled(info) && linkButton("Label texts", labellingLink(info.task_id)),
          linkButton("See how to send labels", partLink(info, "connect")),
        ),
    notes(live.warnings),
  ];
}

const breakdown = (name, groups) =>
  table(
    `Live accuracy by ${name.toLowerCase()}`,
    [name, "Kept", "Labelled", "Accuracy", "Errors among those answered", "Calibration error"],
    groups.map(([key, own]) => [
      name === "Version" ? `Version ${key}` : key,
      own.n_rows,
      own.n_labelled,
      meter(own.accuracy),
      percent(own.answered_error?.value),
      percent(own.calibration_error?.value),
    ]),
    { isStacked: true },
  );
