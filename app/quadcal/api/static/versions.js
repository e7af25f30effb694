// Comparing, promoting and rolling back versions.

import { acting } from "./acting.js";
import { call, taskPath } from "./api.js";
import { badges, button, card, field, h, offer, put, select, table } from "./dom.js";
import { counted, gained, milliseconds, percent } from "./format.js";
import { go, here, reload, taskLink } from "./navigation.js";

// The server said of these versions, when they were activated, that it lacks one of their models.
const mismatched = new Set();
const nameOf = (info) => `${info.task_id} ${info.created_at}`;
export const mismatchWarning = (info) => mismatched.has(nameOf(info));

export const hasNoLabels = (info) => info.warnings.some(({ code }) => code === "no_labels");

export function fittedOn({ n_examples: rows, n_unlabelled: unlabelled = 0, n_history: history = 0 }) {
  if (!unlabelled && !history) return counted(rows, "example");
  const counts = [
    [rows - unlabelled - history, "labelled example"],
    [history, "history row"],
    [unlabelled, "unlabelled text"],
  ];
  return new Intl.ListFormat("en-GB").format(counts.filter(([count]) => count > 0).map((each) => counted(...each)));
}

/** Make `info` active in place of `expected`. If another is active by now, the user decides in `place`. */
export async function activate(info, expected, place, ondone) {
  const { task_id: id, version } = info;
  try {
    const now = await call("PUT", taskPath(id, "active"), { version, expected });
    if (now.warnings.some(({ code }) => ["model_mismatch", "student_alone"].includes(code)))
      mismatched.add(nameOf(now));
  } catch (error) {
    if (error.code !== "active_changed") throw error;
    const { active } = error.params;
    if (active !== version) {
      const live = active ? `Version ${active} is` : "No version is";
      const again = acting(place, () => activate(info, active, place, ondone));
      put(
        place,
        offer(
          "warning",
          `Nothing was changed. ${live} active now, and this page last saw version ${expected}.`,
          active && button(`Show version ${active}`, () => go(taskLink(id, active))),
          button(`Activate version ${version} anyway`, again),
        ),
      );
      return place.scrollIntoView({ block: "nearest" });
    }
  }
  await ondone();
}

/** A button that makes `info` the active version, and then shows that. */
export function activating(info, all, place) {
  const active = all.find((each) => each.active)?.version;
  async function show() {
    await (here() === taskLink(info.task_id) ? reload() : go(taskLink(info.task_id)));
    scrollTo(0, 0);
  }
  return button(
    `${info.version < active ? "Roll back to" : "Promote"} version ${info.version}`,
    acting(place, () => activate(info, active, place, show)),
  );
}

/** `checkAgainst` opens the check before release with a baseline. Without it, no comparison is offered. */
export function versions(info, all, checkAgainst) {
  const problem = h("div.stack");
  const item = (each) => {
    const fitted = new Date(each.created_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    const facts = [
      each.student ? `${each.method}, with a student` : each.method,
      fittedOn(each),
      each.cost && `${milliseconds(each.cost.ms_per_row)} a row`,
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

/** A refit's comparison has both versions' times from one measurement. */
function times([older, { comparison, cost }]) {
  const paired = comparison?.old_version === older.version && comparison.old_ms_per_row;
  return [paired || older.cost?.ms_per_row, cost?.ms_per_row];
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
      ["A row takes", ...times(pair).map(milliseconds)],
      pair.some((each) => each.student) &&
        row("The student answers", (each) => percent(each.student && 1 - each.student.deferred_share)),
      pair.some((each) => own(each).length) && row("Labels that the other lacks", (each) => badges(own(each))),
    ].filter(Boolean),
  );
}

function duel({ version, comparison }) {
  const row = ([name, own]) => [
    `${name} (${own.n_rows})`,
    percent((own.old_micro_f1 ?? own.old_accuracy).value),
    percent((own.new_micro_f1 ?? own.new_accuracy).value),
    gained(own.micro_f1_gain ?? own.gain),
  ];
  const groups = [
    ["All random rows", comparison.overall],
    ["Added or corrected", comparison.feedback],
    ["Earlier examples", comparison.earlier],
  ];
  const title = `${comparison.overall.micro_f1_gain ? "Micro-F1" : "Accuracy"} on the same rows`;
  return [
    h("div", null, h("h3", null, title), h("small", null, "Each row was answered by a fit that had not seen it.")),
    table(
      title,
      ["Rows", `Version ${comparison.old_version}`, `Version ${version}`, "Points gained"],
      groups.filter(([, own]) => own).map(row),
    ),
  ];
}
