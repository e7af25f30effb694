// A task's versions, and everything that manages them.

import { acting } from "./acting.js";
import { call, taskPath } from "./api.js";
import { releaseCheck } from "./check.js";
import { comparing } from "./comparing.js";
import { confirmed } from "./confirming.js";
import { button, card, foldedCard, h } from "./dom.js";
import { erasing } from "./erasing.js";
import { fittedOn } from "./facts.js";
import { milliseconds } from "./format.js";
import { forgetKept, kept } from "./kept.js";
import { go, HOME, partLink } from "./navigation.js";
import { promoteButton } from "./promoting.js";
import { methodName } from "./terms.js";
import { transfer } from "./transfer.js";

export function versionsPart(task) {
  const { info, all } = task;
  const check = kept(task, "check", () => releaseCheck(info, all));
  return [
    versionList(task),
    all.length > 1 && comparing(task, check.against),
    check.element,
    transfer(info),
    erasing(info.task_id),
    deleting(info.task_id),
  ];
}

export function versionList({ info, all, active }) {
  const problem = h("div.stack");
  const item = (each) => {
    const name = h(
      "a",
      { href: partLink(each), "aria-current": each.version === info.version && "true" },
      `Version ${each.version}`,
    );
    return h(
      "li.stack.tight",
      null,
      h(
        "div.row.spread",
        null,
        h(
          "div.row",
          null,
          name,
          each.active && h("span.badge.good", null, "live"),
          each.draft && h("span.badge", null, "draft"),
        ),
        !each.active && promoteButton(each, active, problem, "versions"),
      ),
      h("small", null, facts(each)),
    );
  };
  return card(
    "Versions",
    "The live version answers every prediction that names no version. The newest comes first.",
    problem,
    h("ul.list.versions", null, all.toReversed().map(item)),
  );
}

function facts(info) {
  return [
    methodName(info.method),
    info.student && "with a student",
    fittedOn(info),
    info.cost && `${milliseconds(info.cost.ms_per_row)} a row`,
  ]
    .filter(Boolean)
    .join(" · ");
}

export function deleting(id) {
  const problem = h("div.stack");
  async function remove() {
    const isAgreed = await confirmed(
      { title: `Delete ${id}?`, action: "Delete it", isDangerous: true },
      "All of its versions and texts will be removed, and its predictions will fail from now on. This cannot be undone.",
    );
    if (!isAgreed) return;
    await call("DELETE", taskPath(id));
    forgetKept();
    await go(HOME);
  }
  return foldedCard(
    "Delete the task",
    "Remove every version and every text.",
    h("div.row", null, button("Delete task", acting(problem, remove), { class: "danger" })),
    problem,
  );
}
