// Sorting a version's warnings into those that need attention and mere notes on how its file was read.

// The form showed these before the fit, when they could still be acted on.
const READING = [
  "annotations_rejected",
  "columns_guessed",
  "columns_left_out",
  "demonstrations_in_examples",
  "duplicate_examples",
  "encoding_guessed",
  "fields_guessed",
  "fields_ignored",
  "joined_labels",
  "keys_missing",
  "label_columns_skipped",
  "labels_merged",
  "lines_skipped",
  "no_header",
  "rows_in_quotes",
  "separator_guessed",
  "sheets_skipped",
  "single_labels",
  "text_ignored",
  "unlabelled_rows",
  "untagged_rows",
  "weights_ignored",
];
// The page says in its own words why a version has no report.
const UNMEASURED = ["no_labels", "few_random_rows"];

// An import's answer has warnings about this server, which are not stored with the version.
const imported = new Map();
const nameOf = (info) => `${info.task_id} ${info.version} ${info.created_at}`;
const warningsOf = (info) => imported.get(nameOf(info)) ?? info.warnings;

export const noteImport = (info) => imported.set(nameOf(info), info.warnings);

export const readingWarnings = (info) => warningsOf(info).filter(({ code }) => READING.includes(code));

export const versionWarnings = (info) =>
  warningsOf(info).filter(
    ({ code }) => !READING.includes(code) && code !== "measures_history" && (info.report || !UNMEASURED.includes(code)),
  );
