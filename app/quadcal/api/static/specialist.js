// The report's charts for specialists.

import { acting } from "./acting.js";
import { bars, dot, line, plot, SHARES } from "./charts.js";
import { curves } from "./curve.js";
import { card, field, h, offer, select } from "./dom.js";
import { whyUnmeasured } from "./facts.js";
import { counted, percent } from "./format.js";
import { learning, outlook } from "./learning.js";
import { plane } from "./plane.js";
import { startRefit } from "./starting.js";
import { reportTabs } from "./tabs.js";
import { methodName } from "./terms.js";
import { askInTrial } from "./trying.js";

export function chartsPart(task) {
  const { info } = task;
  const { report } = info;
  const isSingle = info.kind === "classification";
  return [
    reportTabs(info, "charts"),
    report?.per_class.length
      ? h(
          "div.pair",
          null,
          isSingle && [report.raw && [againstRaw(report), plane(info)], report.methods.length > 0 && ranking(info)],
          curves(info, askInTrial(task)),
          reliability(report, isSingle),
          report.learning_curve && learning(report.learning_curve, outlook(report)),
        )
      : offer("advice", report ? "A task without fixed labels has no charts." : whyUnmeasured(info)),
  ];
}

function againstRaw(report) {
  const group = (name, measure) => [
    h("h3", null, name),
    bars([
      ["Calibrated", report[measure]],
      ["Raw model", report.raw[measure], true],
    ]),
  ];
  return card(
    "Raw against calibrated",
    "Whiskers are 95% intervals.",
    group("Accuracy", "accuracy"),
    group("Macro-F1, in which every label counts the same", "macro_f1"),
    group("Calibration error, where lower is better", "ece"),
    h(
      "small",
      null,
      `Always answering with the commonest label would be right ${percent(report.majority.accuracy.value)} of the time.`,
    ),
  );
}

function ranking(info) {
  const { methods } = info.report;
  const [choice, problem] = [
    select(methods.filter((each) => each.method !== info.method).map((each) => [each.method, methodName(each.method)])),
    h("div.stack"),
  ];
  const refit = () => startRefit(info, { method: choice.value });
  return card(
    "The methods, ranked",
    "Each bar is a method's accuracy on the same rows, which in a large fit are a sample. Small differences are chance.",
    bars(methods.map((each) => [methodName(each.method), each.accuracy, each.method !== info.method])),
    h(
      "form.row.ends",
      { onsubmit: acting(problem, refit) },
      field("Try another method", choice),
      h("button", null, "Fit a new version"),
    ),
    problem,
  );
}

/** A multilabel task's bins count pairs of a row and a label. */
function reliability({ reliability: bins }, isSingle) {
  const total = bins.reduce((sum, bin) => sum + bin.rows, 0);
  const [noun, outcome] = isSingle ? ["row", "right"] : ["probability estimate", "true"];
  const axes = [
    { ...SHARES, name: "How sure it said it was" },
    { ...SHARES, name: isSingle ? "How often it was right" : "How often the label applied" },
  ];
  const about = (bin) =>
    `${counted(bin.rows, noun)}: ${percent(bin.confidence)} sure, ${percent(bin.accuracy)} ${outcome}`;
  return card(
    "Reliability",
    `On the diagonal, 80% sure means ${outcome} 80% of the time. Larger dots hold more rows.`,
    plot(`Reliability diagram. ${bins.map(about).join("; ")}`, ...axes, (x, y) => [
      line("dashed", [
        [x(0), y(0)],
        [x(1), y(1)],
      ]),
      bins.map((bin) => dot(x(bin.confidence), y(bin.accuracy), 3 + 14 * Math.sqrt(bin.rows / total), about(bin))),
    ]),
  );
}
