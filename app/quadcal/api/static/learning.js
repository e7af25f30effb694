// The learning curve, and whether more examples are likely to help.

import { dot, line, plot } from "./charts.js";
import { card } from "./dom.js";
import { counted, percent } from "./format.js";

// While the interval is wider than this, a curve that looks flat shows little.
const WIDE_INTERVAL = 0.15;

export function outlook({ learning_curve: curve, accuracy, micro_f1: micro }) {
  const { low, high } = micro ?? accuracy;
  if (curve?.more_labels_help) return "It is still improving, so more examples would probably help.";
  if (high - low > WIDE_INTERVAL)
    return "It is too early to tell whether more examples would improve it, but they would narrow the range.";
  return curve
    ? "The learning curve does not clearly show that more examples would help."
    : "This version has no learning curve, so compare the figures as you add examples.";
}

export function learning({ points }, about) {
  const most = 4 * Math.ceil(Math.max(...points.map((point) => point.rows)) / 4);
  const axes = [
    { range: [0, most], format: String, name: "Examples fitted on" },
    { range: [0, 1], format: percent, name: "Accuracy" },
  ];
  const title = (point) => `${counted(point.rows, "example")}: ${percent(point.accuracy)}`;
  return card(
    "Learning curve",
    about,
    plot(`Learning curve. ${points.map(title).join("; ")}`, ...axes, (x, y) => [
      line(
        "line",
        points.map((point) => [x(point.rows), y(point.accuracy)]),
      ),
      points.map((point) => dot(x(point.rows), y(point.accuracy), 5, title(point))),
    ]),
  );
}
