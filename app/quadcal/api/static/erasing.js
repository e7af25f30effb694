// Erasing texts from everything that a task stores, and saying what went.

import { acting } from "./acting.js";
import { taskPath } from "./api.js";
import { field, foldedCard, h } from "./dom.js";
import { counted, lines } from "./format.js";
import { startJob } from "./job.js";

export function erasing(id) {
  const [textBox, idBox, problem] = [h("textarea", { rows: 3 }), h("textarea", { rows: 3 }), h("div.stack")];
  async function erase() {
    const [texts, ids] = [textBox, idBox].map((box) => lines(box.value).map((line) => line.trim()));
    const named = [texts.length && counted(texts.length, "text"), ids.length && counted(ids.length, "ID")];
    const what = named.filter(Boolean).join(" and ");
    if (!what) throw new Error("Give a text or an ID first.");
    if (confirm(`Erase ${what} from ${id}, with any version whose prompt shows one? This cannot be undone.`))
      await startJob(taskPath(id, "erase"), { texts, ids });
  }
  return foldedCard(
    "Erase texts",
    "Remove a person's texts from the examples, the feedback and the pool, in every version.",
    h(
      "form.stack",
      { onsubmit: acting(problem, erase) },
      h(
        "div.pair",
        null,
        field("Whole texts to erase, one on each line", textBox),
        field("IDs of rows to erase, one on each line", idBox),
      ),
      h(
        "small",
        null,
        "Case and spacing do not matter in a text. A version whose prompt shows one is deleted. If that is the active version, a refit replaces it first.",
      ),
      problem,
      h("div.row", null, h("button.danger", null, "Erase")),
    ),
  );
}
