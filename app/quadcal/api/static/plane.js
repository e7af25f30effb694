// QuadCal's class ellipses and boundary.

import { later } from "./acting.js";
import { get, taskPath } from "./api.js";
import { colour, key, plot } from "./charts.js";
import { card, field, h, put, s, select } from "./dom.js";

const FEW = 10;
// In two dimensions, this many standard deviations hold 86% of a Gaussian.
const DEVIATIONS = 2;

export function plane({ task_id: id, version, labels, method }) {
  const whose = ["quadcal", "lda"].includes(method) ? "" : ` This is quadcal on the same examples, not ${method}.`;
  const picture = get(taskPath(id, `plane?version=${version}`)).then((found) => {
    const place = h("div");
    const show = (chosen) => put(place, draw(found, labels, chosen));
    const all = labels.length <= FEW;
    show(all ? null : 0);
    return [place, all
      ? h("div.row", null, labels.map((label, index) => key(label, colour(index))))
      : field("Show the label", select(labels.map((label, index) => [index, label]), 0, (event) => show(Number(event.target.value)))),
    !found.exact && h("small", null, `A slice through ${labels.length} dimensions, so a dot's colour may differ from its ground.`)];
  });
  return card("QuadCal's classes and boundary", `Each dot is an example, placed by the model's scores.${whose}`, later(picture));
}

function draw({ exact, bounds, points, ellipses, regions }, labels, chosen) {
  const axis = (index) => ({
    range: bounds[index],
    name: exact ? `Score of ${labels[index].slice(0, 30)}` : ["Direction that parts the labels best", "Next best"][index],
    format: exact && ((value) => value.toFixed(1)),
  });
  const hue = (label) => colour(chosen === null ? label : 1);
  const shown = (label) => chosen === null || label === chosen;
  return plot("The examples, an ellipse for each label, and the regions where each is predicted", axis(0), axis(1), (x, y, box) =>
    // An inner svg clips what it holds.
    s("svg", { ...box, "aria-hidden": "true", viewBox: Object.values(box).join(" ") },
      ground(regions, box, (label) => (shown(label) ? hue(label) : "var(--raw)")),
      points.map(([across, up, label]) => s("circle", { cx: x(across), cy: y(up), r: 2.8,
        fill: shown(label) ? hue(label) : "var(--raw)", opacity: shown(label) ? 0.85 : 0.3 }, s("title", null, labels[label]))),
      ellipses.map((each, label) => shown(label) &&
        s("polygon", { points: outline(each).map(([across, up]) => [x(across), y(up)]).join(" "), fill: "none", stroke: hue(label), "stroke-width": 2 }))));
}

function outline({ mean, covariance: [[xx, xy], [, yy]] }) {
  // The Cholesky factor turns a circle into the ellipse.
  const first = Math.sqrt(xx) || 1e-9;
  const [mixed, second] = [xy / first, Math.sqrt(Math.max(yy - (xy / first) ** 2, 0))];
  return Array.from({ length: 72 }, (_, step) => {
    const [cos, sin] = [Math.cos, Math.sin].map((wave) => DEVIATIONS * wave((step * Math.PI) / 36));
    return [mean[0] + first * cos, mean[1] + mixed * cos + second * sin];
  });
}

function ground(regions, box, hue) {
  const [width, height] = [box.width / regions.length, box.height / regions.length];
  const areas = new Map();
  let edges = "";
  regions.toReversed().forEach((row, down, rows) => {
    let start = 0;
    row.forEach((label, across) => {
      const [right, top] = [box.x + (across + 1) * width, box.y + down * height];
      if (down > 0 && rows[down - 1][across] !== label) edges += `M${right} ${top}h${-width}`;
      if (row[across + 1] === label) return;
      if (across + 1 < row.length) edges += `M${right} ${top}v${height}`;
      areas.set(label, `${areas.get(label) ?? ""}M${right} ${top}v${height}H${box.x + start * width}v${-height}z`);
      start = across + 1;
    });
  });
  const fill = ([label, d]) => s("path", { d, fill: hue(label), opacity: 0.12 });
  return [[...areas].map(fill), s("path", { class: "boundary", d: edges })];
}
