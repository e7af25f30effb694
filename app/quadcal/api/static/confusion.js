// The confusion matrix: a table for a few labels, and a map with a list for many.

import { card, h, s, scrolling, table, wrapping } from "./dom.js";

const FEW = 10;
// Names head the columns only if this many characters in all make room for the longest in each.
const HEADER_CHARACTERS = 36;
const [CELL, CHARACTER, LONGEST] = [12, 6.2, 60];

export function confusion({ labels, report: { confusion: counts } }) {
  const totals = counts.map((row) =>
    Math.max(
      row.reduce((a, b) => a + b),
      1,
    ),
  );
  const cells = counts.map((row, truth) =>
    row.map((count, guess) => ({
      count,
      truth,
      guess,
      share: count / totals[truth],
      hue: truth === guess ? "var(--accent)" : "var(--bad)",
    })),
  );
  const element = card(
    "Confusion matrix",
    "Each row is a true label, and each column a predicted one. Whatever is off the diagonal is a mistake.",
    labels.length <= FEW
      ? asTable(labels, cells)
      : asMap(
          labels,
          cells.flat().filter((cell) => cell.count),
        ),
  );
  element.classList.toggle("wide", labels.length > FEW);
  return element;
}

function asTable(labels, cells) {
  const numbered = labels.length * Math.max(...labels.map((label) => label.length)) > HEADER_CHARACTERS;
  const column = (label, place) =>
    h("th", { scope: "col", title: label, "aria-label": label }, numbered ? place + 1 : label);
  const name = (place) => h("th", { scope: "row" }, numbered && h("b", null, `${place + 1} `), labels[place]);
  const cell = ({ count, share, hue }) =>
    h("td", { style: { "--share": Math.sqrt(share), "--hue": hue } }, count || h("small", null, 0));
  return scrolling(
    "Confusion matrix",
    h(
      `table.matrix${numbered ? ".numbered" : ""}`,
      { style: { "--size": labels.length } },
      h("thead", null, h("tr", null, h("th", null, h("span.unseen", null, "True label")), labels.map(column))),
      h(
        "tbody",
        null,
        cells.map((row, truth) => h("tr", null, name(truth), row.map(cell))),
      ),
    ),
  );
}

function drawMap(labels, cells, isNamed) {
  // Labels that start alike differ at their ends, so a long one loses its middle.
  const short = (label) =>
    label.length > LONGEST ? `${label.slice(0, LONGEST / 2)}…${label.slice(1 - LONGEST / 2)}` : label;
  const margin = isNamed ? 15 + CHARACTER * Math.max(...labels.map((label) => short(label).length)) : 0;
  const [side, at] = [margin + CELL * labels.length, (place) => margin + CELL * place];
  const about = ({ count, truth, guess }) => `${labels[truth]} taken for ${labels[guess]}: ${count}`;
  const square = (cell) =>
    s(
      "rect",
      {
        x: at(cell.guess),
        y: at(cell.truth),
        width: CELL - 1,
        height: CELL - 1,
        rx: 2,
        fill: cell.hue,
        opacity: 0.25 + 0.75 * cell.share,
      },
      s("title", null, about(cell)),
    );
  return s(
    "svg",
    {
      class: "large",
      viewBox: `0 0 ${side} ${side}`,
      role: "img",
      "aria-label": "Confusion matrix",
      style: { "max-width": `${1.5 * side}px` },
    },
    labels.map((label, place) => [
      place % 2 === 0 &&
        s("rect", { x: margin, y: at(place), width: side - margin, height: CELL, fill: "var(--sunken)" }),
      isNamed && [
        s("text", { x: margin - 5, y: at(place) + 9, "text-anchor": "end" }, short(label)),
        s("text", { transform: `translate(${at(place) + 9} ${margin - 5}) rotate(-90)` }, short(label)),
      ],
    ]),
    cells.map(square),
  );
}

function asMap(labels, cells) {
  const worst = cells
    .filter((cell) => cell.truth !== cell.guess)
    .sort((a, b) => b.count - a.count)
    .slice(0, 6);
  return [
    worst.length > 0 &&
      table(
        "The commonest mistakes",
        ["True label", "Most often taken for", "Rows"],
        worst.map(({ count, truth, guess }) => [wrapping(labels[truth]), wrapping(labels[guess]), count]),
      ),
    h("div.roomy", null, drawMap(labels, cells, true)),
    h(
      "div.stack.cramped",
      null,
      drawMap(labels, cells, false),
      h("small", null, `All ${labels.length} labels are drawn. A wider screen shows their names.`),
    ),
  ];
}
