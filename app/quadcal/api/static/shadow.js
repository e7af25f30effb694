// Trying a version on the inputs that were kept from live traffic, without making it live.

import { questionForm } from "./acting.js";
import { notes } from "./advice.js";
import { call, taskPath } from "./api.js";
import { changedRows } from "./changed.js";
import { foldedCard, h, linkButton, tile } from "./dom.js";
import { counted, percent } from "./format.js";
import { estimateTile } from "./measures.js";
import { partLink } from "./navigation.js";

export function shadowTest(info) {
  const { task_id: id, version } = info;
  const result = h("div.stack", { "aria-live": "polite" });
  const ask = async () => outcome(await call("POST", taskPath(id, "evaluate"), { version }));
  const remedy = ({ code }) => code === "no_logged_rows" && linkButton("Keep some inputs", partLink(info, "connect"));
  return foldedCard(
    "Try it on live traffic",
    `See which answers would change if version ${version} had been given the inputs that were kept.`,
    questionForm(
      { place: result, waiting: "The model is reading the kept inputs…", ask, remedy },
      h("div.row", null, h("button.primary", null, `Try version ${version} on them`)),
    ),
    result,
  );
}

function outcome({ version, shadow, report, warnings }) {
  return [
    h(
      "p",
      null,
      `Version ${version} would change ${shadow.n_changed} of ${counted(shadow.n_rows, "answer")}. That is about ${percent(shadow.changed_share.value)} of live traffic.`,
    ),
    shadow.n_labelled > 0
      ? h(
          "div.tiles",
          null,
          tile("Fixed", shadow.n_fixed, "labelled inputs that only this version gets right"),
          tile("Broken", shadow.n_broken, "labelled inputs that only the given answer got right"),
          report &&
            estimateTile(
              report.micro_f1 ? "Overall score (micro-F1)" : "Accuracy",
              report.micro_f1 ?? report.accuracy,
              `on ${counted(report.n_rows, "labelled input")}`,
            ),
        )
      : h(
          "small",
          null,
          "None of them has a label that this version has not learned from, so it is not known which answers are the better.",
        ),
    changedRows(shadow, "Was given", `Version ${version}`),
    notes(warnings),
  ];
}
