// Two versions side by side.

import { badges, button, field, foldedCard, h, put, select, table, wrapping } from "./dom.js";
import { milliseconds, percent } from "./format.js";
import { gainCell, gainOf, refitVerdict } from "./gains.js";
import { methodName } from "./terms.js";

/** `checkAgainst` opens the check before release with a baseline. */
export function comparing({ info, all }, checkAgainst) {
  const [place, others] = [h("div.stack"), all.filter((each) => each.version !== info.version)];
  const first =
    others.find((each) => each.active) ??
    others.find((each) => each.version === info.comparison?.old_version) ??
    others.at(-1);
  const choice = select(
    others.map((each) => [each.version, `Version ${each.version}`]),
    first.version,
    show,
  );
  function show() {
    const other = others.find((each) => each.version === Number(choice.value));
    const [older, newer] = [info, other].sort((a, b) => a.version - b.version);
    // Each version's own accuracy was measured on its own rows, so the two are never set side by side.
    const isPaired = newer.comparison?.old_version === older.version;
    put(
      place,
      isPaired
        ? [refitVerdict(newer), duel(newer)]
        : h(
            "p.quiet",
            null,
            "Their accuracy can only be compared on the same rows, which takes a file of labelled examples.",
          ),
      sideBySide([older, newer]),
      other.kind === info.kind &&
        h(
          "div.row",
          null,
          button("Compare them on a file", () => checkAgainst(other.version)),
        ),
    );
  }
  show();
  const element = foldedCard(
    "Compare two versions",
    "See which is the more accurate, and how their settings differ.",
    h("div.narrow", null, field(`Compare version ${info.version} with`, choice)),
    place,
  );
  element.firstChild.open = !info.active;
  return element;
}

/** A refit's comparison has both versions' times from one measurement. */
function times([older, { comparison, cost }]) {
  const paired = comparison?.old_version === older.version && comparison.old_ms_per_row;
  return [paired || older.cost?.ms_per_row, cost?.ms_per_row];
}

function sideBySide(pair) {
  const row = (name, read) => [name, ...pair.map(read)];
  const own = (each) => each.labels.filter((label) => pair.some((other) => !other.labels.includes(label)));
  return table(
    "Comparison",
    ["Setting", ...pair.map((each) => `Version ${each.version}`)],
    [
      row("Method", (each) => methodName(each.method)),
      row("Model", (each) => wrapping(each.model?.name ?? "none")),
      row("A prediction runs", (each) => wrapping(each.runs?.join(", ") || "–")),
      ["A row takes", ...times(pair).map(milliseconds)],
      pair.some((each) => each.student) &&
        row("The student answers", (each) => percent(each.student && 1 - each.student.deferred_share)),
      pair.some((each) => own(each).length) && row("Labels that the other lacks", (each) => badges(own(each))),
    ].filter(Boolean),
  );
}

function duel({ version, comparison }) {
  const row = ([name, own]) => [
    `${name} (${own.n_rows})`,
    percent((own.old_micro_f1 ?? own.old_accuracy).value),
    percent((own.new_micro_f1 ?? own.new_accuracy).value),
    gainCell(gainOf(own)),
  ];
  const groups = [
    ["All random rows", comparison.overall],
    ["Added or corrected", comparison.feedback],
    [
      "Earlier examples",
      (comparison.feedback || comparison.earlier?.n_rows !== comparison.overall.n_rows) && comparison.earlier,
    ],
  ];
  const title = `${comparison.overall.micro_f1_gain ? "Overall score (micro-F1)" : "Accuracy"} on the same rows`;
  return [
    h("div", null, h("h3", null, title), h("small", null, "Each row was answered by a fit that had not seen it.")),
    table(
      title,
      ["Rows", `Version ${comparison.old_version}`, `Version ${version}`, "Difference"],
      groups.filter(([, own]) => own).map(row),
      { isStacked: true },
    ),
  ];
}
