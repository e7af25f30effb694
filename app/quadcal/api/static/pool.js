// The task's unlabelled texts: how many there are, adding more, clearing them, and which are worth a label.

import { acting, missing } from "./acting.js";
import { notes } from "./advice.js";
import { call, get, taskPath } from "./api.js";
import { badges, button, card, field, h, longText, put } from "./dom.js";
import { counted, lines } from "./format.js";
import { TaskFile } from "./reading.js";

const SUGGESTED = 10;

/** The form that adds texts. `onadd` is given the receipt, and `controls` stand beside its button. */
export function addingTexts({ task_id: id, version, fields }, onadd, controls) {
  const [file, texts, outcome] = [
    new TaskFile("Add a file", { labelled: false }),
    h("textarea", { rows: 3 }),
    h("div.stack"),
  ];

  async function add() {
    const inputs = lines(texts.value);
    if (file.isChosen && inputs.length) throw new Error("Add a file or paste texts, but not both at once.");
    if (!file.isChosen && !inputs.length) throw new Error("Choose a file, or paste some texts.");
    const send = (body) => call("POST", taskPath(id, "pool"), body);
    const receipt = await (file.isChosen ? file.sendWith({ version }, send) : send({ inputs, version }));
    const repeats = receipt.duplicates > 0 && `, and left out ${counted(receipt.duplicates, "duplicate")}`;
    texts.value = "";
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
    h("div.row", null, h("button", null, "Add to the pool"), controls),
  );
  return { outcome, element: h("div.stack", null, form, outcome) };
}

/** `tryInput` puts an input where it can be tried and corrected. */
export function pool(info, tryInput) {
  const { task_id: id, version } = info;
  const [path, count] = [taskPath(id, "pool"), h("div", { role: "status" })];
  const controls = h("div.row");
  const { outcome, element: adding } = addingTexts(info, show, controls);
  const suggesting = button("Suggest texts to label", acting(outcome, suggest), { hidden: true });
  const clearing = button("Clear the pool", acting(outcome, clear), { class: "danger", hidden: true });
  put(controls, suggesting, clearing);

  function show({ size }) {
    put(count, size ? `The pool holds ${counted(size, "text")}.` : "The pool is empty.");
    [clearing.hidden, suggesting.hidden] = [!size, !size];
  }

  async function suggest() {
    put(outcome, h("p.quiet", null, "The model is reading the pool…"));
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
            h("small", null, "The classifier would learn most from these. Try one, and save its answer as feedback."),
            h("ul.list", { "aria-label": "Suggested texts" }, items.map(item)),
          ]
        : h("p.quiet", null, "Every text in the pool already has a label."),
    );
  }

  async function clear() {
    if (!confirm(`Erase all of the unlabelled texts of ${id}?`)) return;
    await call("DELETE", path);
    show({ size: 0 });
    put(outcome);
  }

  function refresh() {
    get(`${path}?limit=1`).then(show, (error) => {
      put(count, missing(error, refresh));
      // A damaged pool cannot be counted, but it can be cleared.
      clearing.hidden = error.code !== "pool_damaged";
    });
  }

  refresh();
  return card(
    "Unlabelled texts",
    "A pool of texts like those of live traffic. Labels in a file are ignored.",
    count,
    adding,
  );
}
