// Bars and axes, which the report's pictures are made of.

import { h, s } from "./dom.js";
import { interval, percent } from "./format.js";

const PALETTE = ["#4f46e5", "#e08a00", "#0d9488", "#db2777", "#65a30d", "#0284c7", "#9333ea", "#b45309"];
export const colour = (index) => PALETTE[index] ?? `hsl(${(index * 137.5) % 360} 62% 48%)`;
export const key = (name, background) => h("span.key", null, h("i", { style: { background } }), name);

/** A share, with its interval if it has one. */
function bar(estimate, muted) {
  const width = (share) => `${100 * share}%`;
  const spread = estimate.low != null && h("b", { style: { left: width(estimate.low), width: width(estimate.high - estimate.low) } });
  return h(`div.track${muted ? ".muted" : ""}`, { title: spread && interval(estimate) },
    h("i", { style: { width: width(estimate.value) } }), spread);
}

/** A share as a number and a bar, for a table's cell. */
export const meter = (estimate, muted) =>
  estimate?.value == null ? "–" : h("div.meter", null, h("span", null, percent(estimate.value)), bar(estimate, muted));

/** Each row is a name, an estimate, and whether it is muted. */
export const bars = (rows) =>
  h("div.bars", null, rows.map(([name, estimate, muted]) =>
    [h("span", null, name), bar(estimate, muted), h("span", null, percent(estimate.value))]));

/** An axis from 0 to 100%. */
export const SHARES = { range: [0, 1], format: percent };

const [WIDTH, HEIGHT, LEFT, BOTTOM, EDGE] = [480, 320, 62, 48, 24];

/** Each axis is {name, range, format}. `draw` gets functions from values to places, and returns the marks. */
export function plot(description, across, up, draw) {
  const scale = ([low, high], start, end) => (value) => start + ((value - low) / (high - low)) * (end - start);
  const [x, y] = [scale(across.range, LEFT, WIDTH - EDGE), scale(up.range, HEIGHT - BOTTOM, EDGE)];
  const ticks = ({ range: [low, high], format }) => (format ? [0, 1, 2, 3, 4].map((step) => low + (step * (high - low)) / 4) : []);
  const [middle, centre] = [(HEIGHT - BOTTOM + EDGE) / 2, (WIDTH + LEFT - EDGE) / 2];
  const box = { x: LEFT, y: EDGE, width: WIDTH - EDGE - LEFT, height: HEIGHT - BOTTOM - EDGE };
  return s("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": description },
    ticks(across).map((value) => s("text", { x: x(value), y: HEIGHT - BOTTOM + 19, "text-anchor": "middle" }, across.format(value))),
    ticks(up).map((value) => [
      s("line", { class: "grid", x1: LEFT, x2: WIDTH - EDGE, y1: y(value), y2: y(value) }),
      s("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, up.format(value)),
    ]),
    s("text", { x: centre, y: HEIGHT - 6, "text-anchor": "middle" }, across.name),
    s("text", { transform: `translate(13 ${middle}) rotate(-90)`, "text-anchor": "middle" }, up.name),
    draw(x, y, box));
}

export const line = (kind, points) => s("polyline", { class: kind, points: points.join(" ") });
export const dot = (cx, cy, r, title) => s("circle", { class: "dot", cx, cy, r }, s("title", null, title));
