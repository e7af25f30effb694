// How many inputs can be left to the classifier, for a limit on its errors.

import { dot, key, line, plot, SHARES } from "./charts.js";
import { button, card, field, h, put, s } from "./dom.js";
import { percent } from "./format.js";

/** The threshold that the server uses for this `max_error`. */
export const automated = (report, error) => report.risk_coverage.find((point) => point.error_bound <= error);

export function automation(report, ask) {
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
    "The classifier handles the texts that it is surest of, and the rest go to a person.",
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
