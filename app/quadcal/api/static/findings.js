// What a check before release found.

import { notes } from "./advice.js";
import { changedRows } from "./changed.js";
import { meter } from "./charts.js";
import { folded, h, offer, table, tile, wrapping } from "./dom.js";
import { counted, milliseconds } from "./format.js";
import { gainCell, gainOf, gainVerdict } from "./gains.js";
import { classTable, tiles } from "./measures.js";
import { abstaining, detection } from "./scope.js";

/** `by` is the column that the slices are of. */
export function findings({ version, method, warnings, report, comparison, slices, abstention }, by) {
  const part = (title, content) => [h("h3", null, title), content];
  return [
    notes(warnings),
    comparison &&
      part(
        `Against version ${comparison.baseline}, on the same ${counted(comparison.n_rows, "row")}`,
        againstBaseline(version, comparison),
      ),
    // What can be automated is promised from the fit's own rows, so an evaluation measures it only on request.
    part(`Version ${version} on this file`, tiles({ method, warnings, report: { ...report, risk_coverage: [] } })),
    slices && part(`By ${by}`, sliceTable(slices, by)),
    abstention && part("With unsure rows left to a person", abstaining(abstention)),
    report.out_of_scope && part("None of these", detection(report.out_of_scope)),
    report.per_class.length > 0 && folded("Each label", classTable(report)),
  ];
}

function againstBaseline(version, comparison) {
  const { baseline, n_changed: changed } = comparison;
  return [
    changed ? gainVerdict(version, baseline, comparison) : offer("advice", "The two versions answer every row alike."),
    h(
      "div.tiles",
      null,
      tile("Fixed", comparison.n_fixed, `rows that only version ${version} gets right`),
      tile("Broken", comparison.n_broken, `rows that only version ${baseline} gets right`),
      comparison.new_ms_per_row &&
        comparison.old_ms_per_row &&
        tile(
          "A row takes",
          milliseconds(comparison.new_ms_per_row),
          `against ${milliseconds(comparison.old_ms_per_row)} in version ${baseline}`,
        ),
    ),
    changedRows(comparison, `Version ${baseline}`, `Version ${version}`),
  ];
}

function sliceTable(slices, by) {
  const entries = Object.entries(slices).sort((a, b) => b[1].n_rows - a[1].n_rows);
  const [[, first]] = entries;
  const row = ([value, own]) => [
    value ? wrapping(value) : h("small", null, "empty"),
    own.n_rows,
    meter(own.micro_f1 ?? own.accuracy),
    ...(own.gain ? [gainCell(gainOf(own))] : []),
  ];
  return table(
    "Slices",
    [by, "Rows", first.micro_f1 ? "Overall score (micro-F1)" : "Accuracy", ...(first.gain ? ["Difference"] : [])],
    entries.map(row),
    { isStacked: Boolean(first.gain) },
  );
}
