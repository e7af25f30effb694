// Inputs that are "none of these": how many are caught, and at what cost.

import { meter } from "./charts.js";
import { h, table, tile } from "./dom.js";
import { counted, interval, percent } from "./format.js";

/** A report's `out_of_scope`. */
export function detection({ n_rows: rows, auroc, novelty, atypical }) {
  const row = (name, { caught, false_alarms: alarms }) => [name, meter(caught), meter(alarms, true)];
  const rules = [
    ...novelty.map((each) => row(`Novelty is ${percent(each.threshold)} or more`, each)),
    ...(atypical ? [row("Unlike the examples", atypical)] : []),
  ];
  return [
    h(
      "p",
      null,
      `The other figures leave out ${counted(rows, "row")} marked as none of these.`,
      auroc !== null && ` Such a row has a higher novelty than an ordinary one ${percent(auroc)} of the time.`,
    ),
    rules.length > 0 && table("None of these", ["Flagged if", "Caught", "False alarms"], rules),
  ];
}

/** An evaluation's `abstention`. */
export function abstaining({ max_error: limit, answered, error, caught, false_alarms: alarms }) {
  return h(
    "div.tiles",
    null,
    tile("Answered", percent(answered.value), `${interval(answered)}; the rest go to a person`),
    tile(
      "Errors among those",
      percent(error?.value),
      error ? `${interval(error)}, against a limit of ${percent(limit)}` : "no row was answered",
    ),
    caught && tile("None of these, caught", percent(caught.value), interval(caught)),
    tile("Ordinary rows held back", percent(alarms.value), interval(alarms)),
  );
}
