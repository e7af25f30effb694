// The texts that were labelled after the first fit: how many wait to be learned from, the rows themselves, and more from a file.

import { acting, missing } from "./acting.js";
import { notes } from "./advice.js";
import { call, get, taskPath } from "./api.js";
import { confirmed } from "./confirming.js";
import { badges, button, card, field, folded, h, longText, put, select } from "./dom.js";
import { counted, countedThat } from "./format.js";
import { refitButton } from "./starting.js";
import { TaskFile } from "./taskfile.js";

const PAGE = 50;

/** How many texts a status counts, and how many of them its version lacks. */
export function labelledSince({ received, pending, version }) {
  const lacking = pending
    ? `has not learned from ${pending === received && received > 1 ? "any" : pending} of them yet`
    : "has nothing more to learn from them";
  return `${countedThat(received, "text", "has", "have")} been labelled since the first fit. Version ${version} ${lacking}.`;
}

/** A file of feedback is read with the labels of the `active` version, if there is one. */
export function feedback(info, active) {
  const path = taskPath(info.task_id, "feedback");
  const [status, problem] = [h("div.stack"), h("div.stack")];
  const list = rowList(path, refreshStatus);

  function refreshStatus() {
    const show = (found) => {
      list.element.hidden = !found.received || !active;
      put(
        status,
        h("p", null, found.received ? labelledSince(found) : "No text has been labelled since the first fit."),
        found.pending > 0 && [
          h(
            "div.row",
            null,
            refitButton("Fit a new version with them", info, { feedback: true }, problem, { class: "primary" }),
          ),
          h("small", null, "The new version goes live only if you promote it."),
        ],
      );
    };
    return get(`${path}?version=${info.version}`).then(show, (error) => put(status, missing(error, refreshStatus)));
  }

  function refresh() {
    refreshStatus();
    list.refresh();
  }

  const about = "These were labelled in this page, or sent as feedback by your application.";
  return {
    refresh,
    element: card("Labelled texts", about, status, problem, list.element, active && fromFile(path, active, refresh)),
  };
}

function rowList(path, onremove) {
  const [rows, problem] = [h("ul.list.scroll", { "aria-label": "Labelled texts" }), h("div.stack")];
  let [cursor, turn] = [null, 0];
  const more = button(
    "Show more",
    acting(problem, () => load(cursor)),
    { hidden: true },
  );

  async function load(after) {
    const own = ++turn;
    const page = await get(`${path}/rows?limit=${PAGE}${after ? `&cursor=${after}` : ""}`);
    if (own !== turn) return;
    if (!after) put(rows);
    rows.append(...page.items.map(item));
    [cursor, more.hidden] = [page.next, page.next === null];
  }

  function item(row) {
    const [sent, now] = [row.labels ?? row.label, row.current_labels ?? row.current_label];
    async function remove() {
      const question = { title: "Take back this label?", action: "Take it back", isDangerous: true };
      if (!(await confirmed(question, "No later version will learn from it."))) return;
      await call("DELETE", `${path}/rows/${row.row}`);
      element.remove();
      rows.focus();
      await onremove();
    }
    const change =
      now === null
        ? h("small", null, "which the live version cannot use")
        : `${sent}` !== `${now}` && [h("small", null, "now"), badges(now)];
    const element = h(
      "li.row.spread.whole",
      null,
      h(
        "div",
        null,
        longText(Object.values(row.fields).join(" / ") || JSON.stringify(row.log_probs ?? "")),
        h(
          "div.row",
          null,
          badges(sent),
          change,
          row.by && h("small", null, `by ${row.by}`),
          row.sampling === "random" && h("small", null, "from a random sample"),
        ),
        row.earlier_labels &&
          h(
            "div.row",
            null,
            h("small", null, "It contradicts an earlier answer, which was"),
            badges(row.earlier_labels),
          ),
      ),
      button("Remove", acting(problem, remove)),
    );
    return element;
  }

  const refresh = () => element.open && load(null).catch((error) => put(problem, missing(error, refresh)));
  const element = folded("See them, oldest first", rows, problem, h("div.row", null, more));
  [element.hidden, rows.tabIndex] = [true, 0];
  element.addEventListener("toggle", refresh);
  return { element, refresh };
}

// Unless the user says how the rows were chosen, the server decides by whether they label kept inputs.
const SAMPLINGS = [
  ["", "They are the answers that came back, or I do not know"],
  ["selected", "They were picked by hand, so leave them out of live accuracy"],
  ["random", "They are a random sample, so later reports may rest on them"],
];

function fromFile(path, { kind }, onsave) {
  const [file, sampling] = [new TaskFile("A file of labelled texts", { kind }), select(SAMPLINGS)];
  const outcome = h("div.stack", { "aria-live": "polite" });
  async function send() {
    const config = sampling.value ? { sampling: sampling.value } : {};
    const receipt = await file.sendWith(config, (form) => call("POST", path, form));
    file.clear();
    put(outcome, h("p.quiet", null, `Saved ${counted(receipt.accepted, "row")}.`), notes(receipt.warnings));
    onsave();
  }
  return folded(
    "Add labelled texts from a file",
    h(
      "form.stack",
      { onsubmit: acting(outcome, send) },
      h(
        "small",
        null,
        "Each row has a text and its label. For inputs that were kept, the columns “id” and “label” are enough.",
      ),
      file.element,
      field("How were these rows chosen?", sampling),
      h("div.row", null, h("button", null, "Save the rows")),
    ),
    outcome,
  );
}
