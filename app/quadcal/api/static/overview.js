// The first screen of a task: how good it is, what is live, what to do next, and a place to try it.

import { missing } from "./acting.js";
import { notes } from "./advice.js";
import { badges, bullets, card, h, put } from "./dom.js";
import { quotedNote } from "./events.js";
import { fittedOn, provenance, scoreOf, whyUnmeasured } from "./facts.js";
import { labelledSince } from "./feedback.js";
import { counted, interval, percent } from "./format.js";
import { refitVerdict } from "./gains.js";
import { measuresHistory } from "./history.js";
import { partLink } from "./navigation.js";
import { nextStep, stateOf } from "./next.js";
import { trialOf } from "./trying.js";
import { versionWarnings } from "./warnings.js";

const SHOWN_LABELS = 20;

export function overviewPart(task) {
  const { info } = task;
  const [use, step] = [h("div.stack"), h("div.stack", null, h("p.quiet", null, "Loading…"))];
  let turn = 0;
  async function refresh() {
    const own = ++turn;
    const state = await stateOf(task).catch((error) => error);
    if (own !== turn) return;
    if (state instanceof Error) return put(step, missing(state, refresh));
    put(use, usage(state));
    put(step, nextStep(task, state));
  }
  refresh();
  const next = card("Next step", null, step);
  next.classList.add("next");
  return [
    h("div.trio", null, quality(info), card("What is live", null, whatIsLive(task.active), use), next),
    !info.active && whatChanged(task),
    labelList(info),
    h("div", { ontried: refresh }, trialOf(task).element),
  ];
}

function quality(info) {
  const { report } = info;
  if (!report)
    return card(
      "How good it is",
      null,
      h("strong.figure.quiet", null, "Not measured"),
      h("p", null, whyUnmeasured(info)),
    );
  const score = scoreOf(info);
  const worries = report.advice.length + versionWarnings(info).length;
  return card(
    "How good it is",
    null,
    h("strong.figure", null, percent(score.value)),
    h(
      "p",
      null,
      meaning(info, score),
      " ",
      `Measured on ${counted(report.n_rows, "row")}, the true figure is likely to be ${interval(score)}.`,
    ),
    report.raw_accuracy && h("small", null, `The language model alone gets ${percent(report.raw_accuracy.value)}.`),
    h(
      "a",
      { href: partLink(info, "report") },
      worries ? `Read the report, which has ${counted(worries, "note")}` : "Read the report",
    ),
  );
}

function meaning(info, score) {
  const share = `about ${Math.round(100 * score.value)} of every 100 texts`;
  if (measuresHistory(info))
    return "That is how well it agrees with the history, whose labels may be wrong. Its accuracy is not known yet.";
  return info.report.micro_f1
    ? `That is its score for finding the labels that apply without adding wrong ones. It gets all of a text's labels right ${percent(info.report.accuracy.value)} of the time.`
    : `It gives the right answer for ${share}.`;
}

const whatIsLive = (active) =>
  active
    ? [
        h("strong.figure.plain", null, `Version ${active.version}`),
        h("p", null, `It learned from ${fittedOn(active)}. ${provenance(active)}`),
      ]
    : h("p", null, "No version is live.");

function usage({ drift, feedback, live }) {
  return [
    live?.accuracy &&
      h(
        "p",
        null,
        `On live traffic it is right ${percent(live.accuracy.value)} of the time (${interval(live.accuracy)}).`,
      ),
    drift &&
      h(
        "small",
        null,
        `It has made ${drift.n_predictions ? counted(drift.n_predictions, "prediction") : "no predictions"} in the last day.`,
      ),
    drift?.drifted && h("p.note", null, "The last day's texts differ from the examples."),
    feedback?.received > 0 && h("small", null, labelledSince(feedback)),
  ];
}

const whatChanged = ({ info }) =>
  card(
    `Before you promote version ${info.version}`,
    provenance(info),
    bullets(info.changes),
    quotedNote(info),
    refitVerdict(info),
    notes(versionWarnings(info)),
  );

function labelList({ labels, out_of_scope: outside }) {
  const more = labels.length > SHOWN_LABELS && h("small", null, `and ${labels.length - SHOWN_LABELS} more`);
  return (
    labels.length > 0 &&
    h(
      "div.row",
      { role: "group", "aria-label": "Labels" },
      h("small", null, "Its labels:"),
      badges(labels.slice(0, SHOWN_LABELS)),
      more,
      outside && [h("small", null, "None of these:"), badges(outside)],
    )
  );
}
