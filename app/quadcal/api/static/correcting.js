// Saving the right answer for an input that was tried, and undoing that.

import { call, taskPath } from "./api.js";
import { acting, button, field, h, put, select, ticks } from "./dom.js";
import { eraseFeedback, rowId } from "./saving.js";

/** `active` is the version whose labels feedback must use. */
export function correcting(active, input, prediction, onchange) {
  const path = taskPath(active.task_id, "feedback");
  const [place, problem] = [h("div.stack"), h("div.stack")];
  const [control, answer] =
    active.kind === "multilabel" ? severalLabels(active, prediction) : oneLabel(active, prediction);
  const form = h("form.row.ends", { onsubmit: acting(problem, save) }, control, h("button", null, "Save as feedback"));

  async function save() {
    const id = rowId();
    await call("POST", path, {
      examples: [{ ...(typeof input === "string" ? { text: input } : input), ...answer(), id }],
    });
    const undoing = button(
      "Undo",
      acting(problem, () => undo(id)),
    );
    put(
      place,
      h("div.row", null, h("small", null, "Saved. It takes effect when you refit with feedback, below."), undoing),
    );
    undoing.focus();
    onchange();
  }

  async function undo(id) {
    await eraseFeedback(active.task_id, id);
    put(place, form);
    form.querySelector("select, input").focus();
    onchange();
  }

  return [put(place, form), problem];
}

function oneLabel({ labels, out_of_scope: outside = [] }, { label }) {
  const options = [...labels.map((name) => [name]), ...outside.map((name) => [name, `${name} (none of these)`])];
  const choice = select([...(labels.includes(label) ? [] : [["", "Choose…"]]), ...options], label);
  choice.required = true;
  return [field("The right label is", choice), () => ({ label: choice.value })];
}

function severalLabels({ labels }, prediction) {
  const group = ticks("The right labels are these, or none", labels, prediction.labels ?? []);
  return [group, () => ({ labels: group.chosen })];
}
