// A task's versions, and everything that manages them.

import { releaseCheck } from "./check.js";
import { comparing } from "./comparing.js";
import { deleteVersionButton, deleting } from "./deleting.js";
import { bullets, card, folded, h } from "./dom.js";
import { erasing } from "./erasing.js";
import { activity, eventsOf, quotedNote } from "./events.js";
import { fittedOn, provenance } from "./facts.js";
import { counted, milliseconds } from "./format.js";
import { kept } from "./kept.js";
import { partLink } from "./navigation.js";
import { promoteButton } from "./promoting.js";
import { shadowTest } from "./shadow.js";
import { methodName } from "./terms.js";
import { transfer } from "./transfer.js";

const SHOWN = 5;

export function versionsPart(task) {
  const { info, all } = task;
  const check = kept(task, "check", () => releaseCheck(info, all));
  return [
    versionList(task),
    all.length > 1 && comparing(task, check.against),
    info.labels.length > 0 && kept(task, "shadow", () => shadowTest(info)),
    check.element,
    activity(eventsOf(info.task_id)),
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
        !each.active &&
          h(
            "div.row",
            null,
            promoteButton(each, active, problem, "versions"),
            all.length > 1 && deleteVersionButton(each, problem),
          ),
      ),
      bullets(each.changes),
      quotedNote(each),
      h("small", null, provenance(each)),
      h("small", null, facts(each)),
    );
  };
  const list = (some) => h("ul.list.versions", null, some.toReversed().map(item));
  const isShown = (each, place) => place >= all.length - SHOWN || each.active || each.version === info.version;
  const older = all.filter((each, place) => !isShown(each, place));
  return card(
    "Versions",
    "The live version answers every prediction that names no version. The newest comes first.",
    problem,
    list(all.filter(isShown)),
    older.length > 0 && folded(`Show ${counted(older.length, "older version")}`, list(older)),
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
