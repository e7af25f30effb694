// Comparing, promoting and rolling back versions.

import { call, taskPath } from "./api.js";
import { acting, badges, button, card, counted, field, gained, h, percent, put, select, table } from "./dom.js";
import { go, here, reload, taskLink } from "./navigation.js";

// The server said of these versions, when they were activated, that it cannot predict with them.
const mismatched = new Set();
const nameOf = (info) => `${info.task_id} ${info.created_at}`;
export const mismatchWarning = (info) => mismatched.has(nameOf(info));

export const hasNoLabels = (info) => info.warnings.some(({ code }) => code === "no_labels");
export const fittedOn = (info) => counted(info.n_examples, hasNoLabels(info) ? "unlabelled text" : "example");

/** A button that makes `info` the active version, and then shows that. */
export function activating(info, all, place) {
  const back = info.version < all.find((each) => each.active)?.version;
  async function activate() {
    const now = await call("PUT", taskPath(info.task_id, "active"), { version: info.version });
    if (now.warnings.some(({ code }) => code === "model_mismatch")) mismatched.add(nameOf(now));
    await (here() === taskLink(info.task_id) ? reload() : go(taskLink(info.task_id)));
    scrollTo(0, 0);
  }
  return button(`${back ? "Roll back to" : "Promote"} version ${info.version}`, acting(place, activate));
}

/** `checkAgainst` opens the check before release with a baseline. Without it, no comparison is offered. */
export function versions(info, all, checkAgainst) {
  const problem = h("div.stack");
  const item = (each) => {
    const fitted = new Date(each.created_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    const facts = [
      each.student ? `${each.method}, with a student` : each.method,
      fittedOn(each),
      each.draft && "a draft, which the next one replaces",
      fitted,
    ];
    return h(
      "li.row.spread",
      null,
      h(
        "div",
        null,
        h(
          "a",
          { href: taskLink(each.task_id, each.version), "aria-current": each.version === info.version && "page" },
          `Version ${each.version}`,
        ),
        h("div", null, h("small", null, facts.filter(Boolean).join(" · "))),
      ),
      each.active ? h("span.badge.good", null, "active") : activating(each, all, problem),
    );
  };
  const others = all.filter((each) => each.version !== info.version);
  return card(
    "Versions",
    "Predictions use the active one, unless they name another.",
    h("ul.list.scroll", null, all.toReversed().map(item)),
    problem,
    checkAgainst && others.length > 0 && comparing(info, others, checkAgainst),
  );
}

function comparing(info, others, checkAgainst) {
  const place = h("div.stack");
  const first =
    others.find((each) => each.version === info.comparison?.old_version) ??
    others.find((each) => each.active) ??
    others.at(-1);
  const choice = select(
    others.map((each) => [each.version, `Version ${each.version}`]),
    first.version,
    show,
  );
  function show() {
    const other = others.find((each) => each.version === Number(choice.value));
    const [older, newer] = [info, other].sort((a, b) => a.version - b.version);
    // Each version's own accuracy was measured on its own rows, so the two are never set side by side.
    const isPaired = newer.comparison?.old_version === older.version;
    put(
      place,
      sideBySide([older, newer]),
      isPaired
        ? duel(newer)
        : h(
            "p.quiet",
            null,
            "Their accuracy can only be compared on the same rows, which takes a file of labelled examples.",
          ),
      other.kind === info.kind &&
        h(
          "div.row",
          null,
          button("Compare them on a file", () => checkAgainst(other.version)),
        ),
    );
  }
  show();
  return [h("div.narrow", null, field(`Compare version ${info.version} with`, choice)), place];
}

function sideBySide(pair) {
  const row = (name, read) => [name, ...pair.map(read)];
  const own = (each) => each.labels.filter((label) => pair.some((other) => !other.labels.includes(label)));
  return table(
    "Comparison",
    ["Setting", ...pair.map((each) => `Version ${each.version}`)],
    [
      row("Method", (each) => each.method),
      row("Model", (each) => h("span.wrap", null, each.model?.name ?? "none")),
      row("A prediction runs", (each) => h("span.wrap", null, each.runs?.join(", ") || "–")),
      pair.some((each) => each.student) &&
        row("The student answers", (each) => percent(each.student && 1 - each.student.deferred_share)),
      pair.some((each) => own(each).length) && row("Labels that the other lacks", (each) => badges(own(each))),
    ].filter(Boolean),
  );
}

function duel({ version, comparison }) {
  const row = ([name, own]) => [
    `${name} (${own.n_rows})`,
    percent(own.old_accuracy.value),
    percent(own.new_accuracy.value),
    gained(own.gain),
  ];
  const groups = [
    ["All random rows", comparison.overall],
    ["Added or corrected", comparison.feedback],
    ["Earlier examples", comparison.earlier],
  ];
  const title = "Accuracy on the same rows";
  return [
    h("div", null, h("h3", null, title), h("small", null, "Each row was answered by a fit that had not seen it.")),
    table(
      title,
      ["Rows", `Version ${comparison.old_version}`, `Version ${version}`, "Points gained"],
      groups.filter(([, own]) => own).map(row),
    ),
  ];
}
