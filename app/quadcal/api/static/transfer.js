// Moving a version between servers or tasks, as a zip.

import { acting } from "./acting.js";
import { call, download, taskPath } from "./api.js";
import { beside, button, card, checkbox, explainedField, field, foldedCard, h, linkButton } from "./dom.js";
import { nameAfter, nameInput, nameRule, taskExists } from "./naming.js";
import { go, taskLink } from "./navigation.js";
import { Note } from "./note.js";
import { noteImport } from "./warnings.js";

export function transfer({ task_id: id, version }) {
  const [examples, problem] = [checkbox({ checked: true }), h("div.stack")];
  const exporting = () =>
    download(taskPath(id, `export?version=${version}&examples=${examples.checked}`), `${id}-v${version}.zip`);
  return foldedCard(
    "Export and import",
    "Move a version to another server or task, as a zip.",
    beside(
      examples,
      "Include the examples. Without them it can predict, but cannot be fitted again or explain its answers.",
    ),
    h(
      "div.row",
      null,
      button(`Export version ${version}`, acting(problem, exporting)),
      linkButton("Import into this task", `#/import/${encodeURIComponent(id)}`),
    ),
    problem,
  );
}

/** Without `id`, the task is named after the file. */
export function importView(id) {
  let [isNamed, isDecided] = [Boolean(id), false];
  const [said, problem, note] = [h("small", { role: "status" }), h("div.stack"), new Note()];
  const activate = checkbox({ onchange: () => (isDecided = true) });
  // A failure here is met again, and shown, when the zip is sent.
  const preview = () => name.validity.valid && lookUp().catch(() => null);
  const name = nameInput({ value: id, oninput: () => ([isNamed, isDecided] = [true, false]), onchange: preview });
  const file = h("input", { type: "file", accept: ".zip", required: true, onchange: chosen });

  function chosen() {
    if (isNamed || !file.files.length) return;
    [name.value, isDecided] = [nameAfter(file.files[0]).replace(/-v\d+$/, ""), false];
    preview();
  }

  /** Nothing that is in use is replaced unless the user says so. */
  async function lookUp() {
    const asked = name.value;
    const exists = await taskExists(asked);
    if (asked !== name.value) return;
    said.textContent = exists
      ? "This task exists, so the import will be its next version."
      : "This will be a new task.";
    if (!isDecided) activate.checked = !exists;
  }

  async function send() {
    await lookUp();
    const body = new FormData();
    body.set("file", file.files[0]);
    body.set("activate", activate.checked);
    const info = await call("POST", note.addTo(taskPath(name.value, "import")), body);
    noteImport(info);
    await go(taskLink(info.task_id, info.version));
  }

  preview();
  return [
    h("h1", null, "Import a version"),
    card(
      "From an export",
      "It gives the same predictions as it did where it was exported. Import only what you trust.",
      h(
        "form.stack.narrow",
        { onsubmit: acting(problem, send) },
        field("The exported zip", file),
        explainedField("The task to import it into", name, nameRule()),
        said,
        beside(activate, "Make it live at once, so that predictions use it."),
        note.element,
        problem,
        h("div.row", null, h("button.primary", null, "Import")),
      ),
    ),
  ];
}
