// How the last day's predictions differ from those of the examples.

import { later } from "./acting.js";
import { notes } from "./advice.js";
import { get, taskPath } from "./api.js";
import { meter } from "./charts.js";
import { card, h, table, wrapping } from "./dom.js";
import { counted, interval, percent } from "./format.js";

const SHOWN = 6;
// Below this many predictions the server judges nothing.
const ENOUGH = 30;

export function driftCard({ task_id: id, version, kind }) {
  const found = get(taskPath(id, `drift?version=${version}`));
  return card(
    "Drift",
    "This compares the last day's predictions with the examples. If they differ, the report may no longer hold.",
    later(found.then((drift) => [signals(drift, kind), notes(drift.warnings)])),
  );
}

function signals({ n_predictions: count, label_shares: shares, confidence, atypical_rate: atypical }, kind) {
  if (!count) return h("p.quiet", null, "This version has made no predictions in the last day.");
  function verdict({ live, expected, drifted }) {
    if (live === null || expected === null) return h("span.badge", null, "cannot be judged");
    return count < ENOUGH ? "–" : h(`span.badge.${drifted ? "warn" : "good"}`, null, drifted ? "drifted" : "steady");
  }
  const row = (name, signal) => [name, percent(signal.live), percent(signal.expected), verdict(signal)];
  const shift = kind === "multilabel" ? "Largest shift in a label" : "Shift between labels";
  const moved = (label) => Math.abs(shares.live[label] - (shares.expected?.[label] ?? 0));
  const share = (label) => [
    wrapping(label),
    meter({ value: shares.live[label] }),
    meter({ value: shares.expected?.[label] }, true),
    shares.corrected ? `${percent(shares.corrected[label].value)} (${interval(shares.corrected[label])})` : "–",
  ];
  return [
    h(
      "p",
      null,
      `It has made ${counted(count, "prediction")}.`,
      shares.expected
        ? count < ENOUGH && ` It takes ${ENOUGH} to judge.`
        : " This version has no labelled examples to compare them with.",
    ),
    table(
      "Drift",
      ["Signal", "Live", "Expected", "Verdict"],
      [
        row(shift, { ...shares, live: shares.distance, expected: shares.expected && 0 }),
        row("Mean confidence", confidence),
        row("Unlike the examples", atypical),
      ],
    ),
    table(
      "Label shares",
      ["Label", "Live share", "Expected", "True share, estimated"],
      Object.keys(shares.live)
        .sort((a, b) => moved(b) - moved(a))
        .slice(0, SHOWN)
        .map(share),
    ),
  ];
}
