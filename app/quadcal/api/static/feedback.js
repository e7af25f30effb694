// The task's corrected labels: how many wait for a refit, the rows themselves, and more from a file.

import { acting, missing } from "./acting.js";
import { notes } from "./advice.js";
import { call, get, taskPath } from "./api.js";
import { badges, beside, button, card, checkbox, folded, h, longText, put } from "./dom.js";
import { counted } from "./format.js";
import { refitOf, startJob } from "./job.js";
import { TaskFile } from "./reading.js";

const PAGE = 50;

/** A file of feedback is read with the labels of the `active` version, if there is one. */
export function feedback(info, active) {
  const path = taskPath(info.task_id, "feedback");
  const [status, problem] = [h("div.stack"), h("div.stack")];
  const list = rowList(path, refreshStatus);
  const refit = () => startJob(taskPath(info.task_id, "refit"), refitOf(info, { feedback: true }));

  function refreshStatus() {
    const show = ({ received, pending }) => {
      list.element.hidden = !received || !active;
      put(
        status,
        received
          ? h(
              "p",
              null,
              `${counted(received, "row")} received, of which ${pending} would change version ${info.version}.`,
            )
          : h("p.quiet", null, "None yet."),
        pending > 0 && h("div.row", null, button("Refit with feedback", acting(problem, refit))),
      );
    };
    return get(`${path}?version=${info.version}`).then(show, (error) => put(status, missing(error, refreshStatus)));
  }

  function refresh() {
    refreshStatus();
    list.refresh();
  }

  refreshStatus();
  const about = "Corrected labels, from this page or from your application.";
  return {
    refresh,
    element: card("Feedback", about, status, problem, list.element, active && fromFile(path, active, refresh)),
  };
}

function rowList(path, onremove) {
  const [rows, problem] = [h("ul.list.scroll", { "aria-label": "Feedback rows" }), h("div.stack")];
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
      if (!confirm("Take back this row of feedback? No refit will learn from it.")) return;
      await call("DELETE", `${path}/rows/${row.row}`);
      element.remove();
      rows.focus();
      await onremove();
    }
    const change =
      now === null
        ? h("small", null, "which the active version cannot use")
        : `${sent}` !== `${now}` && [h("small", null, "now"), badges(now)];
    const element = h(
      "li.row.spread.whole",
      null,
      h(
        "div",
        null,
        longText(Object.values(row.fields).join(" / ") || JSON.stringify(row.log_probs ?? "")),
        h("div.row", null, badges(sent), change, row.sampling === "random" && h("small", null, "from a random sample")),
        row.earlier_labels &&
          h(
            "div.row",
            null,
            h("small", null, "It contradicts earlier feedback, which said"),
            badges(row.earlier_labels),
          ),
      ),
      button("Remove", acting(problem, remove)),
    );
    return element;
  }

  const refresh = () => element.open && load(null).catch((error) => put(problem, missing(error, refresh)));
  const element = folded("The rows, oldest first", rows, problem, h("div.row", null, more));
  [element.hidden, rows.tabIndex] = [true, 0];
  element.addEventListener("toggle", refresh);
  return { element, refresh };
}

function fromFile(path, { kind }, onsave) {
  const [file, random, outcome] = [
    new TaskFile("A file of feedback", { kind }),
    checkbox(),
    h("div.stack", { "aria-live": "polite" }),
  ];
  async function send() {
    const receipt = await file.sendWith({ sampling: random.checked ? "random" : "selected" }, (form) =>
      call("POST", path, form),
    );
    file.clear();
    put(outcome, h("p.quiet", null, `Saved ${counted(receipt.accepted, "row")}.`), notes(receipt.warnings));
    onsave();
  }
  return folded(
    "Add feedback from a file",
    h(
      "form.stack",
      { onsubmit: acting(outcome, send) },
      file.element,
      beside(random, "These rows are a random sample of traffic, so the report may rest on them."),
      h("div.row", null, h("button", null, "Save the rows")),
    ),
    outcome,
  );
}
