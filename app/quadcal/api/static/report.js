// The report, in pictures.

import { acting, later } from "./acting.js";
import { get, taskPath } from "./api.js";
import { bars, dot, key, line, meter, plot } from "./charts.js";
import { confusion } from "./confusion.js";
import { curves, probability } from "./curve.js";
import { button, card, field, h, longText, offer, put, s, select, table, tile } from "./dom.js";
import { counted, interval, percent, points } from "./format.js";
import { measuresHistory } from "./history.js";
import { refitOf, startJob } from "./job.js";
import { learning, outlook } from "./learning.js";
import { plane } from "./plane.js";
import { detection } from "./scope.js";

const SHARES = { range: [0, 1], format: percent };

/** The threshold that the server uses for this `max_error`. */
const automated = (report, error) => report.risk_coverage.find((point) => point.error_bound <= error);

/** The main figures of a version or of an evaluation. */
export function tiles({ report, method, warnings }) {
  const [rows, isAgreement] = [counted(report.n_rows, "row"), measuresHistory({ warnings })];
  const quadcal = method !== "quadcal" && report.methods.find((each) => each.method === "quadcal");
  const measured = (name, estimate, about) =>
    estimate && tile(name, percent(estimate.value), `${interval(estimate)}, ${about}`);
  return h(
    "div.tiles",
    null,
    report.micro_f1
      ? [
          measured(isAgreement ? "Micro-F1 against the history" : "Micro-F1", report.micro_f1, `on ${rows}`),
          measured("Macro-F1", report.macro_f1, "with every label counting the same"),
          measured("Exact match", report.accuracy, "with all of a row's labels right"),
        ]
      : [
          measured(isAgreement ? "Agreement with the history" : "Accuracy", report.accuracy, `on ${rows}`),
          quadcal && measured("QuadCal alone", quadcal.accuracy, "from the model's scores"),
          report.raw_accuracy && tile("Raw model", percent(report.raw_accuracy.value), "before calibration"),
          report.ece &&
            tile(
              "Calibration error",
              percent(report.ece.value),
              report.raw ? `against ${percent(report.raw.ece.value)} raw` : "lower is better",
            ),
          report.risk_coverage.length > 0 &&
            tile(
              "Can be automated",
              percent(automated(report, 0.1)?.coverage ?? 0),
              "of typical inputs, with errors under 10%",
            ),
        ],
  );
}

/** The main figures, and the advice. */
export function summary(info) {
  return [
    tiles(info),
    h(
      "div.stack",
      null,
      info.report.advice.map((text) => offer("advice", text)),
    ),
  ];
}

/** `ask` puts settings into the request that is being tried. */
export function pictures(info, ask) {
  const { report } = info;
  if (!report.per_class.length) return null;
  const isSingle = info.kind === "classification";
  return h(
    "div.pair",
    null,
    report.columns && columns(report),
    isSingle && [
      report.raw && [againstRaw(report), plane(info)],
      report.methods.length > 0 && ranking(info),
      confusion(info),
    ],
    classes(report),
    isSingle && suspects(info),
    curves(info, ask),
    report.risk_coverage.length > 0 && automation(report, ask),
    reliability(report, isSingle),
    report.learning_curve && learning(report.learning_curve, outlook(report)),
    report.out_of_scope &&
      card(
        "None of these",
        "How well novelty picks out the inputs that have none of the labels.",
        detection(report.out_of_scope),
      ),
  );
}

function columns(report) {
  const rows = report.columns.map((each) => [
    each.name,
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
    select(methods.filter((each) => each.method !== info.method).map((each) => [each.method])),
    h("div.stack"),
  ];
  const refit = () => startJob(taskPath(info.task_id, "refit"), refitOf(info, { method: choice.value }));
  return card(
    "The methods, ranked",
    "Accuracy on the same rows, which in a large fit are a sample. Small differences are chance.",
    bars(methods.map((each) => [each.method, each.accuracy, each.method !== info.method])),
    h(
      "form.row.ends",
      { onsubmit: acting(problem, refit) },
      field("Make a version with", choice),
      h("button", null, "Refit"),
    ),
    problem,
  );
}

function automation(report, ask) {
  const points = report.risk_coverage;
  const top = Math.min(Math.ceil(Math.max(...points.map((point) => point.error_bound)) / 0.2) * 0.2, 1);
  const [said, picture] = [h("p", { "aria-live": "polite" }), h("div")];
  const slider = h("input", {
    type: "range",
    min: 1,
    max: Math.min(Math.round(100 * top), 99),
    value: 10,
    oninput: show,
  });
  function show() {
    const error = slider.value / 100;
    const found = automated(report, error);
    put(
      said,
      found
        ? [
            `With errors under ${percent(error)}, `,
            h("strong", null, `${percent(found.coverage)} of typical inputs`),
            " can be automated.",
          ]
        : `These examples cannot show errors under ${percent(error)}. Allow more, or add examples.`,
    );
    const axes = [
      { ...SHARES, name: "Share automated, surest first" },
      { range: [0, top], format: percent, name: "Errors among them" },
    ];
    put(
      picture,
      plot("Error against the share automated", ...axes, (x, y) => [
        found &&
          s("rect", { class: "area", x: x(0), y: y(error), width: x(found.coverage) - x(0), height: y(0) - y(error) }),
        line(
          "dashed",
          points.map((point) => [x(point.coverage), y(point.error_bound)]),
        ),
        line(
          "line",
          points.map((point) => [x(point.coverage), y(point.error)]),
        ),
        found && dot(x(found.coverage), y(found.error), 6, `Confidence of ${percent(found.threshold)} or more`),
      ]),
    );
  }
  show();
  return card(
    "How much can be automated",
    "The rest goes to a person.",
    picture,
    h("div.row", null, key("Measured", "var(--accent)"), key("What can be promised", "var(--raw)")),
    field("Errors that you can accept", slider),
    said,
    h(
      "div.row",
      null,
      button("Try this limit", () => ask({ max_error: slider.value / 100 })),
    ),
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

export function classTable(report) {
  const weakest = report.per_class.toSorted((a, b) => (a.recall?.value ?? 1) - (b.recall?.value ?? 1));
  const ifSeveral = (...cells) => (report.micro_f1 ? cells : []);
  return table(
    "Each label",
    ["Label", "Rows", "Recall", "Precision", ...ifSeveral("F1", "Threshold")],
    weakest.map((each) => [
      each.label,
      each.rows,
      meter(each.recall),
      meter(each.precision),
      ...ifSeveral(percent(each.f1?.value), each.threshold === undefined ? "–" : probability(each.threshold)),
    ]),
  );
}

function classes(report) {
  const element = card("Each label", "The least often found first.", classTable(report));
  element.classList.toggle("wide", Boolean(report.micro_f1));
  return element;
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
        each.label,
        `${each.predicted} (${percent(each.confidence)})`,
      ]),
    );
  }
  return card(
    "Rows that look mislabelled",
    "A fit that had not seen them was sure of another label.",
    rows.length ? later(listed()) : h("p.quiet", null, "None stands out."),
  );
}
