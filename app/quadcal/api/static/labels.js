// Renaming, merging, dropping and adding labels, and taking the examples away.

import { acting } from "./acting.js";
import { everything, save, taskPath } from "./api.js";
import { beside, button, checkbox, field, foldedCard, h, put, select, table, wrapping } from "./dom.js";
import { lines } from "./format.js";
import { asHistory } from "./history.js";
import { Note } from "./note.js";
import { returnedState } from "./sent.js";
import { startingFrom, startJob } from "./starting.js";
import { TaskFile } from "./taskfile.js";

/** Returns the card as `element`, and `refresh`, which fills it in again after a job that came to nothing. */
export function changingLabels(info) {
  const { task_id: id, version, kind, labels, out_of_scope: outside = [] } = info;
  const [plan, problem] = [h("ul.plan", { "aria-live": "polite" }), h("div.stack")];
  const rows = [...labels, ...outside].map((label) => labelRow(label, outside.includes(label), kind));
  const [marked, withFeedback] = [h("textarea", { rows: 2 }), checkbox()];
  const marking = field("New labels in the file that mean “none of these”, one on each line", marked);
  marking.hidden = true;
  const [isHistory, note] = [checkbox(), new Note()];
  const doubting = beside(isHistory, "The file is history: its labels may be wrong, so do not measure on it");
  doubting.hidden = true;
  const file = new TaskFile("Add examples from a file, which may bring new labels", {
    kind,
    onread: () => ([marking.hidden, doubting.hidden] = [kind !== "classification", false]),
  });

  const controls = [...rows.flatMap((row) => [row.input, row.use]), marked, withFeedback, isHistory, note.input];

  function refresh() {
    const state = returnedState();
    if (state?.version !== version) return;
    for (const [place, control] of controls.entries()) Object.assign(control, state.values[place]);
    [file.state, element.firstChild.open] = [state.file, true];
    describe();
  }

  function describe() {
    const sentences = rows.flatMap((row) => effects(row, rows));
    put(
      plan,
      sentences.map((sentence) => h("li", null, sentence)),
    );
    for (const row of rows) row.input.disabled = row.name() === null;
  }

  function refit() {
    const relabel = rows.filter((row) => row.name() !== row.label).map((row) => [row.label, row.name()]);
    const newlyOutside = [
      ...rows.filter((row) => row.isMarked()).map((row) => row.name()),
      ...(file.isChosen ? lines(marked.value) : []),
    ];
    if (!relabel.length && !newlyOutside.length && !file.isChosen)
      throw new Error("Change a label or choose a file first.");
    const config = startingFrom(info, {
      ...(relabel.length > 0 && { relabel: Object.fromEntries(relabel) }),
      ...(newlyOutside.length > 0 && { out_of_scope: newlyOutside }),
      feedback: withFeedback.checked,
    });
    const state = { version, values: controls.map(stateOfControl), file: file.state };
    const send = (body) => startJob(note.addTo(taskPath(id, "refit")), body, state);
    return file.isChosen
      ? file.sendWith(config, (form) => send(isHistory.checked ? asHistory(form) : form))
      : send(config);
  }

  async function download() {
    const { items } = await everything(taskPath(id, `examples?flat=true&version=${version}`));
    save(
      new Blob(
        items.map((row) => `${JSON.stringify(row)}\n`),
        { type: "application/jsonl" },
      ),
      `${id}-${version}.jsonl`,
    );
  }

  const form = h(
    "form.stack",
    { onsubmit: acting(problem, refit), oninput: describe },
    h("small", null, "To merge labels, give them the same name."),
    table(
      "Labels to change",
      ["Label", "New name", "Use"],
      rows.map((row) => [wrapping(row.label), row.input, row.use]),
      { isStacked: true },
    ),
    h(
      "datalist",
      { id: "label-names" },
      rows.map(({ label }) => h("option", { value: label })),
    ),
    plan,
    file.element,
    doubting,
    marking,
    beside(withFeedback, "Also learn from the texts that were labelled since the first fit"),
    note.element,
    problem,
    h(
      "div.row",
      null,
      h("button.primary", null, "Fit a new version"),
      button("Download the examples", acting(problem, download)),
    ),
  );
  const element = foldedCard(
    "Change the labels",
    "Rename, merge, drop or add labels in a new version, which goes live only if you promote it.",
    form,
  );
  return { element, refresh };
}

const stateOfControl = ({ type, checked, value }) => (type === "checkbox" ? { checked } : { value });

function labelRow(label, isOutside, kind) {
  const input = h("input", {
    value: label,
    required: true,
    pattern: ".*\\S.*",
    list: "label-names",
    "aria-label": `New name for ${label}`,
  });
  // An input cannot hold a line break, so its value may differ from the label before any edit.
  const unedited = input.value;
  const uses = [
    !isOutside && ["keep", "Keep"],
    kind === "classification" && ["outside", "None of these"],
    ["drop", "Drop"],
  ];
  const use = select(uses.filter(Boolean));
  use.setAttribute("aria-label", `Use of ${label}`);
  const name = () => (use.value === "drop" ? null : input.value === unedited ? label : input.value.trim());
  return { label, input, use, name, kind, isOutside, isMarked: () => use.value === "outside" && !isOutside };
}

/** What a refit would do to one label, in sentences. */
function effects(row, rows) {
  const [old, name] = [`“${row.label}”`, row.name()];
  if (name === null) {
    if (row.kind === "multilabel") return [`${old} is dropped, and its rows lose that label.`];
    return [
      row.isOutside
        ? `${old} is removed, with its examples.`
        : `${old} is dropped. Its examples stay as none of these, since such texts may keep arriving. Drop it again to remove them.`,
    ];
  }
  const verb = rows.some((other) => other !== row && other.name() === name) ? "is merged into" : "is renamed";
  return [
    name !== row.label && `${old} ${verb} “${name}”.`,
    row.isMarked() && `“${name}” will mean none of these, and will never be predicted.`,
  ].filter(Boolean);
}
