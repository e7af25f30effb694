// Saying how much better or worse one version is than another.

import { h, offer } from "./dom.js";
import { counted, percent } from "./format.js";

/** The difference in the measure that suits the task's kind. */
export const gainOf = (comparison) => comparison.micro_f1_gain ?? comparison.gain;

function difference(share) {
  const size = Math.round(1000 * Math.abs(share)) / 10;
  return size ? `${counted(size, "point")} ${share > 0 ? "better" : "worse"}` : "no different";
}

const range = ({ low, high }) => `anywhere from ${difference(low)} to ${difference(high)}`;

/** A difference with its range, for a table's cell. */
export const gainCell = (gain) => [
  h("div", null, difference(gain.value)),
  h("small", null, `It may be ${range(gain)}.`),
];

/** What a comparison on the same rows shows about `version` against `baseline`. */
export function gainVerdict(version, baseline, comparison) {
  const gain = gainOf(comparison);
  const [before, after] = ["old", "new"].map((side) =>
    percent((comparison[`${side}_micro_f1`] ?? comparison[`${side}_accuracy`]).value),
  );
  const verdict =
    gain.low > 0 || gain.high < 0
      ? `Version ${version} is clearly ${gain.low > 0 ? "better" : "worse"} than version ${baseline}.`
      : `It is not clear whether version ${version} is better than version ${baseline}.`;
  const figures = `On the same ${counted(comparison.n_rows, "row")}, it scores ${after} against ${before}.`;
  return offer(
    gain.high < 0 ? "warning" : "advice",
    `${verdict} ${figures} Allowing for chance, it is ${range(gain)}.`,
  );
}

/** The same for a refit against the version that it started from, if they were compared. */
export const refitVerdict = ({ version, comparison }) =>
  comparison && gainVerdict(version, comparison.old_version, comparison.overall);
