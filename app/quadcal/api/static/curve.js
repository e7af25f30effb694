// Each label's precision against its recall, with a threshold to move.

import { dot, line, plot, SHARES } from "./charts.js";
import { button, card, field, h, labelChoice, put, select } from "./dom.js";
import { percent } from "./format.js";
import { refitButton } from "./starting.js";

const TITLE = "Precision and recall";

/** A probability, with enough digits to tell it from 0 and 1. */
export function probability(value) {
  const digits = Math.min(Math.max(1 - Math.floor(Math.log10(Math.min(value, 1 - value))), 2), 8);
  return value.toFixed(digits);
}

/** `ask` puts settings into the request that is being tried. */
export function curves(info, ask) {
  const drawn = info.report.per_class.filter((each) => each.curve.length > 0);
  if (!drawn.length) {
    const problem = h("div.stack");
    return card(
      TITLE,
      null,
      h("p.quiet", null, "This version was stored without its curves. A new fit on the same examples draws them."),
      h(
        "div.row",
        null,
        refitButton("Fit a new version to draw them", info, { method: info.method, options: info.options }, problem),
      ),
      problem,
    );
  }
  const [picture, said, request] = [h("div.movable"), h("p", { "aria-live": "polite" }), h("pre")];
  const label = labelChoice(drawn.map((each) => each.label));
  const held = select(
    [
      ["precision", "This precision"],
      ["recall", "This recall"],
    ],
    "precision",
    show,
  );
  const slider = h("input", { type: "range", min: 0, oninput: show });
  const chosen = () => drawn[label.selectedIndex];
  let places = [];

  function settings() {
    const share = chosen().curve[slider.value][held.value];
    return { [`target_${held.value}`]: { [chosen().label]: Math.min(Math.max(Math.round(100 * share), 1), 99) / 100 } };
  }

  function show() {
    const { label: name, curve } = chosen();
    const { threshold, precision, recall } = curve[slider.value];
    const figures = `precision is ${percent(precision)} and recall is ${percent(recall)}`;
    const axes = [
      { ...SHARES, name: "Recall: the share of its rows that are found" },
      { ...SHARES, name: "Precision: how often it is right" },
    ];
    put(
      picture,
      plot(`Precision against recall for ${name}`, ...axes, (x, y) => {
        places = curve.map((point) => [x(point.recall), y(point.precision)]);
        return [
          line("dashed", [
            [x(0), y(precision)],
            [x(recall), y(precision)],
            [x(recall), y(0)],
          ]),
          line("line", places),
          dot(x(recall), y(precision), 8, figures),
        ];
      }),
    );
    put(said, `From a probability of ${probability(threshold)}, `, h("strong", null, figures), ".");
    slider.setAttribute("aria-valuetext", said.textContent);
    request.textContent = JSON.stringify({
      task_id: info.task_id,
      inputs: ["…"],
      ...(!info.active && { version: info.version }),
      ...settings(),
    });
  }

  /** Start at the label's own threshold, or else where F1 is highest. */
  function restart() {
    const { curve, threshold } = chosen();
    const f1 = ({ precision, recall }) => (precision * recall) / (precision + recall);
    slider.max = curve.length - 1;
    slider.value = lowest(
      curve.map((point) => (threshold === undefined ? -f1(point) : Math.abs(point.threshold - threshold))),
    );
    show();
  }

  function drag(event) {
    if (event.type === "pointerdown") picture.setPointerCapture(event.pointerId);
    else if (!picture.hasPointerCapture(event.pointerId)) return;
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(
      picture.firstChild.getScreenCTM().inverse(),
    );
    slider.value = lowest(places.map(([across, up]) => Math.hypot(across - x, up - y)));
    show();
  }

  label.addEventListener("change", restart);
  for (const name of ["pointerdown", "pointermove"]) picture.addEventListener(name, drag);
  restart();
  return card(
    TITLE,
    "A higher threshold gives the label less often, and is more often right. Drag the dot or move the slider.",
    field("Curve of the label", label),
    picture,
    field("Threshold", slider),
    said,
    h(
      "div.row.ends",
      null,
      field("Ask for", held),
      button("Try this target", () => ask(settings())),
    ),
    request,
    h(
      "small",
      null,
      "The server keeps a margin for chance, so its threshold is more careful, and it warns if the examples are too few.",
    ),
  );
}

const lowest = (values) => values.indexOf(Math.min(...values));
