// The report, in pictures.

import { get, startJob, taskPath } from "./api.js";
import { bars, dot, key, line, meter, plot } from "./charts.js";
import { confusion } from "./confusion.js";
import { acting, card, counted, field, h, interval, later, longText, percent, put, s, select, table } from "./dom.js";
import { plane } from "./plane.js";

const SHARES = { range: [0, 1], format: percent };

/** The threshold that the server uses for this `max_error`. */
const automated = (report, error) => report.risk_coverage.find((point) => point.error_bound <= error);

export function tiles({ report }) {
  const tile = (name, value, about) => h("div.card.tile", null, h("small", null, name), h("strong", null, percent(value)), h("small", null, about));
  return h("div.tiles", null,
    tile("Accuracy", report.accuracy.value, `${interval(report.accuracy)}, on ${counted(report.n_rows, "row")}`),
    tile("Raw model", report.raw_accuracy.value, "before calibration"),
    report.ece && tile("Calibration error", report.ece.value, `against ${percent(report.raw.ece.value)} raw`),
    report.ece && tile("Can be automated", automated(report, 0.1)?.coverage ?? 0, "of typical inputs, with errors under 10%"));
}

export function pictures(info) {
  const { report } = info;
  if (!report.raw) return null;
  const parts = [againstRaw(report), plane(info), report.methods.length > 0 && ranking(info), confusion(info), automation(report), reliability(report)];
  return [h("div.pair", null, parts), h("div.pair", null, classes(report), suspects(info))];
}

function againstRaw(report) {
  const group = (name, measure) => [h("h3", null, name),
    bars([["Calibrated", report[measure]], ["Raw model", report.raw[measure], true]])];
  return card("Raw against calibrated", "Whiskers are 95% intervals.",
    group("Accuracy", "accuracy"), group("Macro F1, in which every label counts the same", "macro_f1"),
    group("Calibration error, where lower is better", "ece"),
    h("small", null, `Always answering with the commonest label would be right ${percent(report.majority.accuracy.value)} of the time.`));
}

function ranking(info) {
  const { methods } = info.report;
  const [choice, problem] = [select(methods.filter((each) => each.method !== info.method).map((each) => [each.method])), h("div.stack")];
  const refit = () => startJob(taskPath(info.task_id, "refit"), { method: choice.value, version: info.version, activate: false });
  return card("The methods, ranked", "Accuracy on the same rows. Small differences are chance.",
    bars(methods.map((each) => [each.method, each.accuracy, each.method !== info.method])),
    h("form.row.ends", { onsubmit: acting(problem, refit) }, field("Make a version with", choice), h("button", null, "Refit")), problem);
}

function automation(report) {
  const points = report.risk_coverage;
  const top = Math.min(Math.ceil(Math.max(...points.map((point) => point.error_bound)) / 0.2) * 0.2, 1);
  const [said, picture] = [h("p", { "aria-live": "polite" }), h("div")];
  const slider = h("input", { type: "range", min: 1, max: Math.round(100 * top), value: 10, oninput: show });
  function show() {
    const error = slider.value / 100;
    const found = automated(report, error);
    put(said, found
      ? [`With errors under ${percent(error)}, `, h("strong", null, `${percent(found.coverage)} of typical inputs`), " can be automated."]
      : `These examples cannot show errors under ${percent(error)}. Allow more, or add examples.`);
    const axes = [{ ...SHARES, name: "Share automated, surest first" }, { range: [0, top], format: percent, name: "Errors among them" }];
    put(picture, plot("Error against the share automated", ...axes, (x, y) => [
      found && s("rect", { class: "area", x: x(0), y: y(error), width: x(found.coverage) - x(0), height: y(0) - y(error) }),
      line("dashed", points.map((point) => [x(point.coverage), y(point.error_bound)])),
      line("line", points.map((point) => [x(point.coverage), y(point.error)])),
      found && dot(x(found.coverage), y(found.error), 6, `Confidence of ${percent(found.threshold)} or more`),
    ]));
  }
  show();
  return card("How much can be automated", "The rest goes to a person. Ask for this with max_error.", picture,
    h("div.row", null, key("Measured", "var(--accent)"), key("What can be promised", "var(--raw)")), field("Errors that you can accept", slider), said);
}

function reliability({ reliability: bins, n_rows: rows }) {
  const axes = [{ ...SHARES, name: "How sure it said it was" }, { ...SHARES, name: "How often it was right" }];
  const about = (bin) => `${counted(bin.rows, "row")}: ${percent(bin.confidence)} sure, ${percent(bin.accuracy)} right`;
  return card("Reliability", "On the diagonal, 80% sure means right 80% of the time. Larger dots hold more rows.",
    plot(`Reliability diagram. ${bins.map(about).join("; ")}`, ...axes, (x, y) => [
      line("dashed", [[x(0), y(0)], [x(1), y(1)]]),
      bins.map((bin) => dot(x(bin.confidence), y(bin.accuracy), 3 + 14 * Math.sqrt(bin.rows / rows), about(bin))),
    ]));
}

function classes(report) {
  const weakest = report.per_class.toSorted((a, b) => (a.recall?.value ?? 1) - (b.recall?.value ?? 1));
  return card("Each label", "The least often found first.",
    table("Each label", ["Label", "Rows", "Recall", "Precision"], weakest.map((each) => [each.label, each.rows, meter(each.recall), meter(each.precision)])));
}

function suspects({ task_id: id, version, report: { suspect_rows: rows } }) {
  async function listed() {
    const query = new URLSearchParams([["version", version], ...rows.map((each) => ["row", each.row])]);
    // The texts may have been erased.
    const found = await get(taskPath(id, `examples?${query}`)).then((page) => page.items, () => []);
    const texts = new Map(found.map((each) => [each.row, Object.values(each.fields).join(" / ")]));
    return table("Rows that look mislabelled", ["Example", "Labelled", "Looks like"], rows.map((each) =>
      [[h("small", null, each.row), longText(texts.get(each.row) ?? "")], each.label, `${each.predicted} (${percent(each.confidence)})`]));
  }
  return card("Rows that look mislabelled", "A fit that had not seen them was sure of another label.",
    rows.length ? later(listed()) : h("p.quiet", null, "None stands out."));
}
