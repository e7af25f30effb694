// Plain names and meanings for the terms that the page cannot avoid.

import { folded, h } from "./dom.js";

const METHODS = {
  auto: "Automatic blend",
  bc: "Batch calibration",
  bcl: "Tuned batch calibration",
  cc: "Contextual calibration",
  dc: "Domain calibration",
  lda: "Linear discriminant",
  logistic: "Logistic regression",
  none: "No correction",
  pmi_dc: "Mutual information",
  probe: "Hidden-state probe",
  proca: "Prototypical calibration",
  quadcal: "QuadCal alone",
  temperature: "Temperature scaling",
};

/** A method's name in words, and as the API spells it. */
export const methodName = (method) => (Object.hasOwn(METHODS, method) ? `${METHODS[method]} (${method})` : method);

const MEANINGS = {
  Label: "A label is one of the answers that the classifier can give, such as the name of a team.",
  Example: "An example is a text with its right label, which a version has learned from.",
  Fit: "To fit is to learn from examples, which makes a version. A refit starts from an earlier version's examples.",
  Live: "The live version answers every prediction that names no version. The API calls it active.",
  Draft: "A draft is a version that is fitted while you label. It is not live, and the next draft replaces it.",
  Feedback: "Feedback is the API's name for texts that were labelled after the first fit.",
  Pool: "The pool is the API's name for the task's unlabelled texts.",
  "Kept input": "A kept input is a text from live traffic that was stored with its answer. The API calls this logging.",
  History: "History is labelled rows that are learned from but not trusted, since their labels may be wrong.",
  Recall: "A label's recall is the share of its texts that the classifier finds.",
  Precision: "A label's precision is how often the classifier is right when it gives that label.",
  F1: "F1 combines precision and recall, and 100% is perfect. Micro-F1 counts every text's labels together, and macro-F1 gives each label the same weight.",
  "Calibration error": "This is the average gap between how sure the classifier says it is and how often it is right.",
  Points: "A point is one percentage point, so 80% is five points better than 75%.",
  Range: "A range such as “91% to 99%” allows for chance. The true figure is inside it 19 times in 20.",
  Student: "A student is a small, fast model that is trained, or distilled, to copy the full classifier.",
};

export const glossary = () =>
  folded(
    "What the words on this page mean",
    h(
      "dl.terms",
      null,
      Object.entries(MEANINGS).map(([term, meaning]) => [h("dt", null, term), h("dd", null, meaning)]),
    ),
  );
