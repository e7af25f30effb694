// Erasing texts from everything that a task stores, and saying what went.

import { acting } from "./acting.js";
import { taskPath } from "./api.js";
import { confirmedWithNote } from "./confirming.js";
import { field, foldedCard, h } from "./dom.js";
import { counted, lines } from "./format.js";
import { startJob } from "./starting.js";

export function erasing(id) {
  const [textBox, idBox, problem] = [h("textarea", { rows: 3 }), h("textarea", { rows: 3 }), h("div.stack")];
  async function erase() {
    // A mail has many lines, and each of those alone could be the whole of someone else's text.
    const [texts, ids] = [[textBox.value.trim()].filter(Boolean), lines(idBox.value).map((line) => line.trim())];
    const named = [texts.length && counted(texts.length, "text"), ids.length && counted(ids.length, "ID")];
    const what = named.filter(Boolean).join(" and ");
    if (!what) throw new Error("Give a text or an ID first.");
    const note = await confirmedWithNote(
      { title: `Erase ${what} from ${id}?`, action: "Erase them", isDangerous: true },
      "This cannot be undone. Any version whose prompt shows one of them is deleted.",
      h("p.note", null, "If that is the live version, a new one is fitted without the text, and goes live at once."),
    );
    if (note) await startJob(note.addTo(taskPath(id, "erase")), { texts, ids });
  }
  return foldedCard(
    "Erase texts",
    "Remove a person's texts from everything that the task stores, in every version.",
    h(
      "form.stack",
      { onsubmit: acting(problem, erase) },
      h(
        "div.pair",
        null,
        field("One whole text to erase", textBox),
        field("IDs of rows to erase, one on each line", idBox),
      ),
      h("small", null, "Case and spacing do not matter in the text. For a row with several fields, give one of them."),
      problem,
      h("div.row", null, h("button.danger", null, "Erase")),
    ),
  );
}
