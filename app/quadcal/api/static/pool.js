// The task's unlabelled texts: how many there are, adding more, clearing them, and which are worth a label.

import { acting, missing } from "./acting.js";
import { notes } from "./advice.js";
import { call, get, taskPath } from "./api.js";
import { confirmedWithNote } from "./confirming.js";
import { badges, button, card, field, folded, h, linkButton, longText, put } from "./dom.js";
import { canBeLabelled } from "./facts.js";
import { counted, lines } from "./format.js";
import { go, labellingLink, partLink } from "./navigation.js";
import { TaskFile } from "./taskfile.js";
import { trialOf } from "./trying.js";

const SUGGESTED = 10;

/** The form that adds texts. `onadd` is given the receipt. */
export function addingTexts({ task_id: id, version, fields }, onadd) {
  const [file, texts, outcome] = [
    new TaskFile("Add a file", { labelled: false }),
    h("textarea", { rows: 3 }),
    h("div.stack"),
  ];

  async function add() {
    const [typed, inputs] = [texts.value, lines(texts.value)];
    if (file.isChosen && inputs.length) throw new Error("Add a file or paste texts, but not both at once.");
    if (!file.isChosen && !inputs.length) throw new Error("Choose a file, or paste some texts.");
    const send = (body) => call("POST", taskPath(id, "pool"), body);
    const receipt = await (file.isChosen ? file.sendWith({ version }, send) : send({ inputs, version }));
    const repeats = receipt.duplicates > 0 && `, and left out ${counted(receipt.duplicates, "duplicate")}`;
    if (texts.value === typed) texts.value = "";
    file.clear();
    onadd(receipt);
    put(
      outcome,
      h("p.quiet", null, `Added ${counted(receipt.accepted, "text")}`, repeats, "."),
      notes(receipt.warnings),
    );
  }

  const form = h(
    "form.stack",
    { onsubmit: acting(outcome, add) },
    // A pasted line can only fill a template whose one field is `text`.
    h("div.pair", null, file.element, fields.join() === "text" && field("Or paste texts, one on each line", texts)),
    h("div.row", null, h("button", null, "Add the texts")),
  );
  return h("div.stack", null, form, outcome);
}

/** Returns the card as `element`, and `refresh`, which counts the texts again. */
export function pool(task) {
  const { info, active } = task;
  const { task_id: id, version } = info;
  const [path, count, outcome] = [taskPath(id, "pool"), h("div", { role: "status" }), h("div.stack")];
  const adding = folded(
    "Add unlabelled texts",
    h("small", null, "They should be like those of live traffic. Labels in a file are ignored."),
    addingTexts(info, show),
  );
  const labelling = canBeLabelled(active) && linkButton("Label texts", labellingLink(id), { class: "primary" });
  const suggesting = button("Suggest texts to label", acting(outcome, suggest), { hidden: true });
  const clearing = button("Remove them all", acting(outcome, clear), { class: "danger", hidden: true });

  function show({ size }) {
    put(
      count,
      size
        ? `The task holds ${counted(size, "text")} that came without a label.`
        : "The task has no unlabelled texts yet.",
    );
    [clearing.hidden, suggesting.hidden] = [!size, !size];
    if (!size) adding.open = true;
  }

  async function tryInput(input) {
    await go(partLink(info));
    trialOf(task).fill(input);
  }

  async function suggest() {
    put(outcome, h("p.quiet", null, "The model is reading the texts…"));
    const { items } = await call("POST", taskPath(id, "suggest"), { version, count: SUGGESTED });
    const item = ({ input, prediction }) =>
      h(
        "li.row.spread.whole",
        null,
        h(
          "div",
          null,
          longText(Object.values(input).join(" / ")),
          h("div.row", null, h("small", null, "Predicted:"), badges(prediction.labels ?? prediction.label)),
        ),
        button("Try it", () => tryInput(input)),
      );
    put(
      outcome,
      items.length
        ? [
            h("small", null, "The classifier would learn most from these. Try one, and save its right label."),
            h("ul.list", { "aria-label": "Suggested texts" }, items.map(item)),
          ]
        : h("p.quiet", null, "Every one of these texts already has a label."),
    );
  }

  async function clear() {
    const live = await get(taskPath(id, "live")).catch(() => null);
    const waiting = live ? live.n_rows - live.n_labelled : 0;
    const question = { title: `Remove the unlabelled texts of ${id}?`, action: "Remove them", isDangerous: true };
    const note = await confirmedWithNote(
      question,
      "This cannot be undone. The texts that you have labelled stay.",
      waiting > 0 &&
        h(
          "p.note",
          null,
          `That includes ${counted(waiting, "kept input")}. A label that you send for one of those later will not be stored.`,
        ),
    );
    if (!note) return;
    await call("DELETE", note.addTo(path));
    show({ size: 0 });
    put(outcome);
  }

  function refresh() {
    get(`${path}?limit=1`).then(show, (error) => {
      put(count, missing(error, refresh));
      // A damaged pool cannot be counted, but it can be cleared.
      clearing.hidden = error.code !== "rows_damaged";
    });
  }

  const element = card(
    "Unlabelled texts",
    "Labelling more texts is the surest way to a better classifier.",
    count,
    h("div.row", null, labelling, suggesting, clearing),
    outcome,
    adding,
  );
  return { element, refresh };
}
