// One prediction: its answer, its probabilities, and whatever else was asked for.

import { bars } from "./charts.js";
import { badges, h } from "./dom.js";
import { listed, percent, quoted } from "./format.js";

const SHOWN = 5;
const ANSWERED_BY = {
  student: "The student answered.",
  encoder: "The small encoders answered, with no need for the language model.",
  model: "The student was unsure, so the full classifier answered.",
};

export function answer(prediction, hasStudent) {
  const { label, labels, decision, abstain, novelty, raw, answered_by: answeredBy } = prediction;
  const flags = [
    [prediction.atypical, "unlike the examples"],
    [prediction.truncated, "cut to fit"],
    [prediction.censored, "inexact scores"],
  ];
  // A multilabel prediction's `label` is only the likeliest one, which may not have been given.
  const given = labels ?? [label];
  return [
    h(
      "div.row",
      null,
      given.length
        ? given.map((name) => h(`span.verdict${labels ? ".tag" : ""}`, null, name))
        : h("span.verdict.quiet", null, "No label applies"),
      flags.map(([on, name]) => on && h("span.badge.warn", null, name)),
    ),
    abstain !== undefined && h(`p.note${abstain ? "" : ".advice"}`, null, abstention(abstain, given)),
    decision !== undefined && [
      h("p.row.decision", null, h("strong", null, "Decision:"), badges(decision)),
      abstain !== undefined &&
        JSON.stringify([decision].flat().toSorted()) !== JSON.stringify(given.toSorted()) &&
        h("small", null, "This decision differs from the answer above, so your limit on errors says nothing about it."),
    ],
    probabilities(prediction, given),
    h(
      "div.stack.tight",
      null,
      labels &&
        h("small", null, "Each label is judged alone, against its own threshold, so these need not add up to 100%."),
      novelty !== null &&
        h(
          "small",
          null,
          `Novelty is ${percent(novelty)}: about that share of ordinary inputs are more like the examples than this one.`,
        ),
      raw?.probabilities &&
        h("small", null, `The raw model says ${raw.label}, at ${percent(raw.probabilities[raw.label])}.`),
      (hasStudent || answeredBy === "encoder") && h("small", null, ANSWERED_BY[answeredBy]),
    ),
  ];
}

/** A limit on errors is about the labels that were given, and never about a decision. */
function abstention(abstain, given) {
  const subject = given.length ? `The answer ${listed(given.map(quoted))}` : "The answer that no label applies";
  return abstain
    ? `Leave this one to a person. ${subject} is not sure enough for your limit on errors.`
    : `${subject} is sure enough for your limit on errors.`;
}

function probabilities({ probabilities: found, labels }, given) {
  const ranked = Object.entries(found ?? {}).sort((a, b) => b[1] - a[1]);
  const isShown = ([name], place) => place < SHOWN || given.includes(name);
  const rest = ranked.filter((pair, place) => !isShown(pair, place));
  // Independent probabilities have no meaningful sum, so the highest of the rest stands for them.
  const others = () =>
    labels
      ? [`${rest.length} more, at most`, { value: rest[0][1] }, true]
      : [`${rest.length} others`, { value: rest.reduce((sum, pair) => sum + pair[1], 0) }, true];
  return bars([
    ...ranked.filter(isShown).map(([name, value]) => [name, { value }, !given.includes(name)]),
    ...(rest.length ? [others()] : []),
  ]);
}
