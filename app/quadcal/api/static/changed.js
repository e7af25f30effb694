// The rows that two versions answer differently.

import { badges, folded, h, longText, table } from "./dom.js";
import { counted } from "./format.js";

const CHANGES = {
  broken: ["warn", "broken"],
  fixed: ["good", "fixed"],
  wrong: ["quiet", "still wrong"],
  changed: ["quiet", "not judged"],
};

function row({ row: name, id, text, label, old, new: fresh, change }) {
  const [kind, words] = CHANGES[change];
  return [
    [longText(text), id !== null ? h("small", null, `ID ${id}`) : !text && h("small", null, name)],
    h(`span.badge.${kind}`, null, words),
    label === null ? "–" : badges(label),
    badges(old),
    badges(fresh),
  ];
}

/** `before` and `after` head the columns of the two answers. */
export function changedRows({ changed_rows: rows, n_changed: changed }, before, after) {
  return (
    changed > 0 &&
    folded(
      `See the ${counted(changed, "changed row")}`,
      table("Changed rows", ["Text", "Change", "Right label", before, after], rows.map(row), { isStacked: true }),
      rows.length < changed && h("small", null, `The first ${counted(rows.length, "row")} are listed.`),
    )
  );
}
