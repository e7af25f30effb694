// Saving the right answer for an input that was tried, and undoing that.

import { acting } from "./acting.js";
import { Answer } from "./answering.js";
import { badges, button, field, h, put, select, ticks } from "./dom.js";

/** What to tell someone whose answer contradicts earlier feedback. */
export const disagreement = ({ earlier }) =>
  earlier && h("p.note", null, "An earlier answer for this text was ", badges(earlier), ". Your answer replaces it.");

/** `info` is the version that made the prediction, whose labels are offered. */
export function correcting(info, input, prediction, onchange) {
  const [place, problem] = [h("div.stack"), h("div.stack")];
  const [control, chosen] = info.kind === "multilabel" ? severalLabels(info, prediction) : oneLabel(info, prediction);
  const form = h(
    "form.row.ends",
    { onsubmit: acting(problem, save) },
    control,
    h("button", null, "Save the right answer"),
  );
  // An answer is kept until it is undone, so that trying again cannot store it twice.
  let [answer, given] = [null, null];

  async function save() {
    if (given !== JSON.stringify(chosen())) {
      given = JSON.stringify(chosen());
      answer = new Answer(info, typeof input === "string" ? { text: input } : input, chosen());
    }
    await answer.send();
    const undoing = button("Undo", acting(problem, undo));
    put(
      place,
      h(
        "div.row",
        null,
        h("small", null, "It is saved. Predictions change once you fit a new version and promote it."),
        undoing,
      ),
      disagreement(answer),
    );
    undoing.focus();
    onchange();
  }

  async function undo() {
    await answer.undo();
    given = null;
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
  return [field("The right label is", choice), () => [choice.value]];
}

function severalLabels({ labels }, prediction) {
  const group = ticks("The right labels are these, or none", labels, prediction.labels ?? []);
  return [group, () => group.chosen];
}
