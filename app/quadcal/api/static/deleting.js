// Deleting a version or a whole task.

import { acting } from "./acting.js";
import { call, taskPath } from "./api.js";
import { confirmedWithNote } from "./confirming.js";
import { button, foldedCard, h } from "./dom.js";
import { forgetKept } from "./kept.js";
import { go, HOME, taskLink } from "./navigation.js";

export function deleteVersionButton({ task_id: id, version }, place) {
  async function remove() {
    const note = await confirmedWithNote(
      { title: `Delete version ${version}?`, action: "Delete it", isDangerous: true },
      "Requests that name this version will fail, and you cannot roll back to it. This cannot be undone.",
    );
    if (!note) return;
    await call("DELETE", note.addTo(taskPath(id, `versions/${version}`)));
    await go(taskLink(id, null, "versions"));
  }
  return button("Delete", acting(place, remove), { class: "danger", "aria-label": `Delete version ${version}` });
}

export function deleting(id) {
  const problem = h("div.stack");
  async function remove() {
    const note = await confirmedWithNote(
      { title: `Delete ${id}?`, action: "Delete it", isDangerous: true },
      "All of its versions and texts will be removed, and its predictions will fail from now on. This cannot be undone.",
    );
    if (!note) return;
    await call("DELETE", note.addTo(taskPath(id)));
    forgetKept();
    await go(HOME);
  }
  return foldedCard(
    "Delete the task",
    "Remove every version and every text.",
    h("div.row", null, button("Delete task", acting(problem, remove), { class: "danger" })),
    problem,
  );
}
