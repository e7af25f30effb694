// Puts the server's messages, which name the API's options, in terms of the page's controls.

// The server quotes users' values as Python does.
const QUOTED = /(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")/g;
const ESCAPES = { n: "\n", r: "\r", t: "\t" };

const SENTENCES = [
  [/ \(--(?:text|label)-column\)| \(--kind multilabel\)/g, ""],
  [/ To choose, give (?:text_column|label_column|label_separator|sheet)\b.*/, ""],
  [/ GET \/\S+ lists [^.]*\./, ""],
  [/ Send the header Authorization: Bearer KEY\./, ""],
  [/ To use its stored examples, POST .*/, " Refit it to use its stored examples on this server's model."],
  [/so this server answers 409 until/, "so this server cannot predict with it until"],
  [/Name one, or PUT .*/, "Promote one first."],
  [/(?:Give inputs, or )?POST some to \S+/, "Add some to the pool."],
  [/POST \S+\/distill makes one\./, "Distil one first."],
  [/ Refit with \{"method": "auto"\}: it needs/, " A refit with it needs"],
  [/: see learning_curve\./, ", as the learning curve below shows."],
  [/See methods for a better one\./, "The ranking below may show a better method."],
  [/Judge it by per_class/, "Judge it by the figures for each label"],
  [/use target_recall to find/, "move the threshold below to find"],
  [/With text_column, name only (.*) or name /, "Tick only $1 or tick "],
  [/With (?:text|label)_column, name one of/, "Choose one of"],
  [/name it and the other texts with text_column/, "tick it"],
  [/ If that is the header of a table, name .*/, " If that is the header of a table, save the file as .csv."],
  [/name the columns as column_1, column_2 and so on/, "say that the first line is an example"],
  [/ Or declare the \d+ labels in that order, .*/, ""],
  [/Name one with sheet\./, "Choose one."],
  [/give its encoding/, "choose its encoding"],
  [/Name the label's column with label_column/, "Choose the label's column"],
  [/Name (?:the text's|one or more) with text_column\./, "Tick the columns to read."],
  [/For a 0\/1 column for each label, repeat label_column\./, "If each label has a column of its own, tick them all."],
  [/Name the one, or each of the others, with label_column\./, "Tick the one, or each of the others."],
  [/name those that are with label_column/, "tick only those that are"],
  [/name a file's column with label_column/, "choose the label's column"],
  [/Name a file's column with (?:text|label)_column.*/, "Choose the columns, and check that the file has a header."],
  [/ If the first line is not a header, they are called .*/, ""],
  [/(?:use kind multilabel|fit a task with "kind": "multilabel")/, "choose “Any number of labels”"],
  [/the default kind suits it better/, "“Exactly one label” suits it better"],
  [/Give label_separator=(\S+) to/, "Choose the separator “$1” to"],
  [/label_separator=(any|none)/, "“$1”"],
  [/ Declaring the labels in a fit settles it too\./, ""],
  [/ To keep them apart, declare each in labels\./, ""],
  [/ The request's examples are read under .*/, ""],
  [/To show it more, give prompt\.template\./, "To show it more, tick more columns."],
  [/Name one for each\./, "Tick one column for each field, or change the template."],
  [/send (it as )?feedback with "sampling": "random"/, "add $1feedback from a file that is marked as a random sample"],
  [/ To refit it, POST .*/, ""],
  [
    /^priors leaves no share for (.*) Give every label, .*/,
    "The shares leave nothing for $1 Give each label one, or keep their sum under 100%.",
  ],
  [/ Send some, or leave feedback out\./, ""],
  [/Leave it out, or refit the task with out_of_scope\./, "Leave it out, or change the task's labels first."],
  [/(, or leave them out)? with "skip_unlabelled": true/, ""],
  [/A student with a max_disagreement of (\S+) needs/, "A student that may differ on $1 of inputs needs"],
  [/or raise max_disagreement/, "or let the student differ on more inputs"],
  [/^by (?:is|names)/, "The column to slice by is"],
  [/the limit for by is/, "the limit for slices is"],
];

const TERMS = {
  text_column: "the text column",
  label_column: "the label column",
  label_separator: "the separator",
  "prompt.template": "the template",
  "prompt.shots": "the number of examples shown to the model",
  out_of_scope: "“none of these”",
  max_error: "the limit on errors",
  max_disagreement: "the student's limit",
  target_recall: "the recall target",
  target_precision: "the precision target",
  log_probs: "scores",
  relabel: "the change of labels",
};
const TERM = new RegExp(`${QUOTED.source}|\\b(?:${Object.keys(TERMS).join("|")})\\b`, "g");

export function plain(detail) {
  const reworded = SENTENCES.reduce((text, [pattern, words]) => text.replace(pattern, words), detail);
  return reworded.replace(TERM, (found, place) => {
    if (!Object.hasOwn(TERMS, found)) return found;
    const term = TERMS[found];
    return place === 0 || reworded.slice(0, place).endsWith(". ") ? term[0].toUpperCase() + term.slice(1) : term;
  });
}

/** The values that a message quotes, such as the names of sheets or labels. */
export function quotedIn(detail) {
  const character = (_, code) =>
    code.length > 1 ? String.fromCodePoint(Number.parseInt(code.slice(1), 16)) : (ESCAPES[code] ?? code);
  return (detail.match(QUOTED) ?? []).map((text) =>
    text.slice(1, -1).replace(/\\(x\w{2}|u\w{4}|U\w{8}|.)/g, character),
  );
}
