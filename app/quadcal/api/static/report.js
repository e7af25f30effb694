// The summary of a version's report: its main figures, its warnings, and where it goes wrong.

import { later } from "./acting.js";
import { notes } from "./advice.js";
import { get, taskPath } from "./api.js";
import { automation } from "./automation.js";
import { confusion } from "./confusion.js";
import { bullets, card, foldedCard, h, linkButton, longText, offer, table, wrapping } from "./dom.js";
import { canBeLabelled, fittedOn, whyUnmeasured } from "./facts.js";
import { percent, points } from "./format.js";
import { measuresHistory } from "./history.js";
import { classTable, tiles } from "./measures.js";
import { labellingLink } from "./navigation.js";
import { detection } from "./scope.js";
import { reportTabs } from "./tabs.js";
import { methodName } from "./terms.js";
import { askInTrial } from "./trying.js";
import { readingWarnings, versionWarnings } from "./warnings.js";

const LONG_NAME = 20;

export function reportPart(task) {
  const { info } = task;
  const { report } = info;
  const isSingle = info.kind === "classification";
  const reading = readingWarnings(info);
  return [
    reportTabs(info, "report"),
    report ? tiles(info) : offer("advice", whyUnmeasured(info), toLabelling(task.active, "Label texts")),
    h(
      "div.stack",
      null,
      measuresHistory(info) &&
        offer(
          "warning",
          "These figures and the guarantees measure agreement with the history, whose labels may be wrong.",
          toLabelling(task.active, "Confirm a sample"),
        ),
      report?.advice.map((text) => offer("advice", text)),
      notes(versionWarnings(info)),
    ),
    report?.per_class.length > 0 &&
      h(
        "div.pair",
        null,
        classes(report),
        isSingle && confusion(info),
        report.risk_coverage.length > 0 && automation(report, askInTrial(task)),
        isSingle && suspects(info),
        report.columns && columns(report),
        report.out_of_scope &&
          card(
            "None of these",
            "This shows how well it spots the texts that have none of the labels.",
            detection(report.out_of_scope),
          ),
      ),
    foldedCard(
      "How it was made",
      "See its method, its model, its prompt and how its file was read.",
      h(
        "p",
        null,
        `The method is ${methodName(info.method)}. It was fitted on ${fittedOn(info)}.`,
        info.model && ` The language model is ${info.model.name}.`,
      ),
      bullets(reading.map(({ detail }) => detail)),
      info.prompt && h("pre", null, JSON.stringify(info.prompt, null, 2)),
    ),
  ];
}

const toLabelling = (active, name) => canBeLabelled(active) && linkButton(name, labellingLink(active.task_id));

function classes(report) {
  const about =
    "Recall is the share of a label's texts that are found. Precision is how often the label is right when it is given. The weakest comes first.";
  const element = card("Each label", about, classTable(report));
  const hasLongName = report.per_class.some(({ label }) => label.length > LONG_NAME);
  element.classList.toggle("wide", hasLongName || Boolean(report.micro_f1));
  return element;
}

function columns(report) {
  const rows = report.columns.map((each) => [
    wrapping(each.name),
    percent(each.agreement?.value),
    percent(each.accuracy_alone.value),
    points(each.accuracy_added),
  ]);
  return card(
    "Each column",
    "Columns that say the same as others add little, however good they are.",
    table("Each column", ["Column", "Agrees with the labels", "Calibrated alone", "Points that it adds"], rows),
  );
}

function suspects({ task_id: id, version, report: { suspect_rows: rows } }) {
  async function listed() {
    const query = new URLSearchParams([["version", version], ...rows.map((each) => ["row", each.row])]);
    // The texts may have been erased.
    const found = await get(taskPath(id, `examples?${query}`)).then(
      (page) => page.items,
      () => [],
    );
    const texts = new Map(found.map((each) => [each.row, Object.values(each.fields).join(" / ")]));
    return table(
      "Rows that look mislabelled",
      ["Example", "Labelled", "Looks like"],
      rows.map((each) => [
        [h("small", null, each.row), longText(texts.get(each.row) ?? "")],
        wrapping(each.label),
        wrapping(`${each.predicted} (${percent(each.confidence)})`),
      ]),
      { isStacked: true },
    );
  }
  return card(
    "Rows that look mislabelled",
    "A fit that had not seen them was sure of another label.",
    rows.length ? later(listed()) : h("p.quiet", null, "None stands out."),
  );
}
