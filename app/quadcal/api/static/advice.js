// Words an error or a warning for the page. The server's hints name the API's options, so where the page has a
// control for the same thing, its own advice takes the hint's place. That is chosen by the code and the params.

import { h } from "./dom.js";
import { countedThat } from "./format.js";

const SEVERAL = "If a text may have several labels, choose “Any number of labels”.";
const RANDOM_SAMPLE = "Label a random sample of texts, or add one from a file, and then fit a new version.";

const named = (names) => names.map((name) => `'${name}'`).join(", ");

const BY_CODE = {
  columns_guessed: "",
  columns_left_out: "If new inputs will have it too, tick it.",
  empty_pool: "Add some under Improve.",
  encoding_guessed: "If one of these is wrong, choose its encoding.",
  few_random_rows: RANDOM_SAMPLE,
  fields_guessed: "",
  fields_ignored: "To show it more, tick more columns.",
  forbidden: "",
  invalid_priors: "Give each label a share, or keep their sum under 100%.",
  joined_labels: SEVERAL,
  labels_added: "",
  labels_merged: "",
  lines_skipped: "If it is one, say that the first line is an example.",
  measures_history: RANDOM_SAMPLE,
  missing_column: "",
  model_mismatch: "Fit it again on this server's model.",
  no_active_version: "Promote one first.",
  no_examples: "",
  no_feedback: "",
  no_header: "If that is the header of a table, save the file as .csv.",
  no_labels: RANDOM_SAMPLE,
  no_logged_rows: "",
  no_student: "Distil one first.",
  separator_guessed: "",
  sheets_skipped: "",
  single_labels: "If every input does too, “Exactly one label” suits it better.",
  student_alone: "",
  unauthorized: "",
  unknown_job: "",
  unknown_row: "",
  unknown_task: "",
  weak_student: "Add unlabelled texts, let the student differ on more inputs, or give it shorter texts.",
};

// An error's `option` names the key of the request that would settle it.
const BY_OPTION = {
  encoding: () => "Save it as UTF-8, or choose its encoding.",
  sheet: () => "Choose one.",
  label_separator: ({ candidates: [separator, alternative] }) =>
    `Choose the separator “${separator}” to split it there, or else choose “${alternative}”.`,
  label_column: ({ candidates, column }, code) => {
    if (code === "ambiguous_labels") return "Tick the one, or each of the others.";
    if (column) return "Write 1 or 0. If the column is not a label, untick it.";
    return `Choose the label's column${candidates?.length ? `, which could be ${named(candidates)}` : ""}.`;
  },
  text_column: ({ candidates, doubtful, fields }) => {
    if (doubtful) {
      const sure = candidates.filter((name) => !doubtful.includes(name));
      return `Tick only ${named(sure)} to leave that out, or tick ${named(candidates)} if new inputs will have them all.`;
    }
    if (fields) return "Tick only one column, or write each column's name in the template.";
    return candidates
      ? `Choose one of ${named(candidates)}.`
      : "Tick the columns to read, and check the file's header.";
  },
  out_of_scope: () => "Leave it out, or change the task's labels first.",
  sampling: () => RANDOM_SAMPLE,
  skip_unlabelled: () => "Give each row its labels, or take those rows out of the file.",
};

function advice({ code, hint, params = {} }) {
  if (!hint) return "";
  if (Object.hasOwn(BY_CODE, code)) return BY_CODE[code];
  const forOption = BY_OPTION[params.option]?.(params, code);
  if (params.may_be_multilabel) return `${forOption ?? ""} ${SEVERAL}`.trim();
  // Without an option, this hint names a setting that the page has no control for.
  return forOption ?? (code === "missing_field" ? "" : hint);
}

/** A label may be missing although its name is there, as when the rows were labelled while it was merged with another. */
function skippedFeedback({ rows, labels }) {
  const reason = labels.length
    ? `no label of this version means what ${named(labels)} meant when they were given. Label those texts again, or add such a label.`
    : "this version reads other fields.";
  return `${countedThat(rows, "labelled text", "was", "were")} left out, because ${reason}`;
}

const DETAILS = {
  feedback_skipped: (params) => params?.labels && skippedFeedback(params),
  no_logged_rows: () => "This task has kept no inputs to use for this. You can turn that on under Connect.",
};

/** What is wrong, followed by what to do about it in the page. */
export const messageOf = (problem) =>
  DETAILS[problem.code]?.(problem.params) ?? `${problem.detail} ${advice(problem)}`.trim();

export const notes = (warnings) =>
  h(
    "div.stack",
    null,
    warnings.map((each) => h("p.note", null, messageOf(each))),
  );
