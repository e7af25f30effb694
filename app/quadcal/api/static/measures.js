// The main figures of a version or of an evaluation, and those for each label.

import { automated } from "./automation.js";
import { meter } from "./charts.js";
import { probability } from "./curve.js";
import { h, table, tile, wrapping } from "./dom.js";
import { scoreOf } from "./facts.js";
import { counted, interval, percent } from "./format.js";

/** A tile for an estimate with its interval, or nothing if there is no estimate. */
export const estimateTile = (name, estimate, about) =>
  estimate && tile(name, percent(estimate.value), `${interval(estimate)}, ${about}`);

export function tiles(info) {
  const { report, method } = info;
  const score = scoreOf(info);
  const quadcal = method !== "quadcal" && report.methods.find((each) => each.method === "quadcal");
  return h(
    "div.tiles",
    null,
    estimateTile(score.name, score, `on ${counted(report.n_rows, "row")}`),
    report.micro_f1
      ? [
          estimateTile("Average over the labels (macro-F1)", report.macro_f1, "with every label counting the same"),
          estimateTile("Exact match", report.accuracy, "with all of a row's labels right"),
        ]
      : [
          quadcal && estimateTile("A simpler method", quadcal.accuracy, "with QuadCal on the model's scores alone"),
          report.raw_accuracy && tile("Raw model", percent(report.raw_accuracy.value), "before it is corrected"),
          report.ece && tile("Calibration error", percent(report.ece.value), "between how sure and how right it is"),
          report.risk_coverage.length > 0 &&
            tile(
              "Can be automated",
              percent(automated(report, 0.1)?.coverage ?? 0),
              "of typical inputs, with errors under 10%",
            ),
        ],
  );
}

export function classTable(report) {
  const weakest = report.per_class.toSorted((a, b) => (a.recall?.value ?? 1) - (b.recall?.value ?? 1));
  const ifSeveral = (...cells) => (report.micro_f1 ? cells : []);
  return table(
    "Each label",
    ["Label", "Rows", "Recall", "Precision", ...ifSeveral("F1", "Threshold")],
    weakest.map((each) => [
      wrapping(each.label),
      each.rows,
      meter(each.recall),
      meter(each.precision),
      ...ifSeveral(percent(each.f1?.value), each.threshold === undefined ? "–" : probability(each.threshold)),
    ]),
    { isStacked: Boolean(report.micro_f1) },
  );
}
