// What a version's summary says about it, in words.

import { counted, listed, when } from "./format.js";
import { measuresHistory } from "./history.js";

const hasNoLabels = (info) => info.warnings.some(({ code }) => code === "no_labels");
export const canBeLabelled = (active) => Boolean(active?.prompt) && active.labels.length > 0;

/** The main figure of a version that has a report, with its `name`. */
export function scoreOf(info) {
  const { micro_f1: micro, accuracy } = info.report;
  const isAgreement = measuresHistory(info);
  if (micro)
    return { ...micro, name: isAgreement ? "Score against the history (micro-F1)" : "Overall score (micro-F1)" };
  return { ...accuracy, name: isAgreement ? "Agreement with the history" : "Accuracy" };
}

export function fittedOn({ n_examples: rows, n_unlabelled: unlabelled = 0, n_history: history = 0 }) {
  if (!unlabelled && !history) return counted(rows, "example");
  const counts = [
    [rows - unlabelled - history, "labelled example"],
    [history, "history row"],
    [unlabelled, "unlabelled text"],
  ];
  return listed(counts.filter(([count]) => count > 0).map((each) => counted(...each)));
}

/** Why a version has no report. It speaks of the version, since the task may have gained labelled texts since. */
export const whyUnmeasured = (info) =>
  hasNoLabels(info)
    ? "This version was fitted without any labelled text, so it has no accuracy to report, gives no guarantee, and its probabilities are not calibrated."
    : "This version has too few examples that were drawn at random, so its accuracy is not known.";

/** The latest draft that is newer than the live version. One with other labels was made before a rollback. */
export function draftAfter(active, all) {
  const names = ({ labels }) => JSON.stringify(labels);
  return all.findLast((each) => each.draft && each.version > active.version && names(each) === names(active));
}

/** When a version was made, by whom and from which. */
export const provenance = ({ by, parent, created_at: created }) =>
  `It was made${parent ? ` from version ${parent}` : ""}${by ? ` by ${by}` : ""} on ${when(created)}.`;
