// The first view for someone whose key may only label texts.

import { card, h, linkButton } from "./dom.js";
import { identity } from "./identity.js";
import { labellingLink } from "./navigation.js";

export function labellerHome() {
  const { task_ids: ids } = identity();
  const item = (id) =>
    h(
      "li.row.spread",
      null,
      h("strong", null, id),
      linkButton("Label texts", labellingLink(id), { "aria-label": `Label texts of ${id}` }),
    );
  return [
    h("h1", null, "Your tasks"),
    card(
      "Choose a task to label",
      "You will see one text at a time, and choose its label.",
      ids.length
        ? h("ul.list", null, ids.map(item))
        : h("p", null, "Your key reaches no task yet. Ask whoever gave it to you."),
    ),
  ];
}
