// One version of one task.

import { acting, failure } from "./acting.js";
import { messageOf, notes } from "./advice.js";
import { call, everything, get, taskPath } from "./api.js";
import { releaseCheck } from "./check.js";
import { badges, button, foldedCard, h, offer, put } from "./dom.js";
import { drift } from "./drift.js";
import { erasing } from "./erasing.js";
import { estimating } from "./estimating.js";
import { feedback } from "./feedback.js";
import { measuresHistory } from "./history.js";
import { refitButton } from "./job.js";
import { canBeLabelled } from "./labelling.js";
import { changingLabels } from "./labels.js";
import { go, HOME, labellingLink, reload } from "./navigation.js";
import { pool } from "./pool.js";
import { pictures, summary } from "./report.js";
import { student } from "./student.js";
import { transfer, warningsOf } from "./transfer.js";
import { trying } from "./trying.js";
import { activating, fittedOn, hasNoLabels, mismatchWarning, versions } from "./versions.js";

const SHOWN_LABELS = 20;
// Two models score differently if any of these differs.
const IDENTITY = ["revision", "rendering", "profile", "backend"];
// The page says in its own words why a version has no report.
const UNMEASURED = ["no_labels", "few_random_rows"];

function scoreAlike(first, second) {
  const precision = (model) => (model.like_float32 ? "float32" : model.dtype);
  const roundAlike = first.dtype === second.dtype || precision(first) === precision(second);
  return roundAlike && IDENTITY.every((key) => first[key] === second[key]);
}

/** `serverModel` resolves to the model that the server runs, if that is known. */
export async function taskView(id, version, serverModel) {
  const { items: all, warnings: damage } = await everything(taskPath(id, "versions"));
  const active = all.find((each) => each.active);
  const info = version ? all.find((each) => each.version === version) : (active ?? all.at(-1));
  const problem = h("div.stack");
  const removing = button(
    "Delete task",
    acting(problem, () => remove(id)),
    { class: "danger" },
  );
  const unreadable = damage.map((each) => offer("error", messageOf(each)));
  if (!info) {
    const title = h("div.row.spread", null, h("h1", null, id), removing);
    return [title, problem, unreadable.length ? unreadable : offer("error", "That version does not exist.")];
  }

  const facts = [info.method, info.kind !== "classification" && info.kind, fittedOn(info), info.model?.name];
  const status = h(
    `span.badge.${info.active ? "good" : "warn"}`,
    null,
    `version ${info.version}, ${info.active ? "active" : "not active"}`,
  );
  const head = [
    h(
      "div.row.spread",
      null,
      h(
        "div.stack.tight",
        null,
        h("div.row", null, h("h1", null, id), status),
        h("p.quiet", null, facts.filter(Boolean).join(" · ")),
        labelList(info),
      ),
      h("div.row", null, !info.active && activating(info, all, problem), info.report && toLabelling(active), removing),
    ),
    problem,
    unreadable,
    !active && offer("warning", "No version is active, so predictions must name one, and feedback cannot be saved."),
    mismatch(info, serverModel, status),
  ];
  // This loads the calibrator, so it also finds any damage that its summary does not show.
  const shape = await get(`models/${encodeURIComponent(id)}?version=${info.version}`).catch((error) => error);
  if (shape instanceof Error) {
    if (shape.status === 409) markUnusable(status, "damaged");
    return [head, failure(shape, reload), versions(info, all)];
  }
  return [head, body({ ...info, fields: shape.fields }, all, active)];
}

function body(info, all, active) {
  const hasLabels = info.labels.length > 0;
  const [drifting, corrections] = hasLabels ? [drift(info), feedback(info, active)] : [];
  const attempt = trying(info, active, { onpredict: drifting?.refresh, onfeedback: corrections?.refresh });
  const check = releaseCheck(info, all);
  return [
    info.report ? summary(info) : unmeasured(info, active),
    measuresHistory(info) && unconfirmed(active),
    notes(
      warningsOf(info).filter(({ code }) => code !== "measures_history" && (info.report || !UNMEASURED.includes(code))),
    ),
    attempt.element,
    info.report && pictures(info, attempt.ask),
    hasLabels && h("div.pair", null, drifting.element, corrections.element),
    versions(info, all, check.against),
    check.element,
    hasLabels && estimating(info),
    hasLabels && changingLabels(info),
    hasLabels && info.prompt && [pool(info, attempt.fill), student(info)],
    transfer(info),
    erasing(info.task_id),
    info.prompt && foldedCard("The prompt", null, h("pre", null, JSON.stringify(info.prompt, null, 2))),
  ];
}

const toLabelling = (active, name = "Label texts") =>
  canBeLabelled(active) && h("a.button", { href: labellingLink(active.task_id) }, name);

function unmeasured(info, active) {
  const message = hasNoLabels(info)
    ? "No text has a label yet, so this version has no accuracy to report, gives no guarantee, and its probabilities are not calibrated."
    : "This version has no report, so its accuracy is not known.";
  const link = toLabelling(active);
  return offer("advice", [message, link && " Labels on ten random texts give a first measurement."], link);
}

function unconfirmed(active) {
  const message = "These figures and the guarantees measure agreement with the history, whose labels may be wrong.";
  const link = toLabelling(active, "Confirm a sample");
  return offer("warning", [message, " Trusted labels on ten random rows give a first measurement of accuracy."], link);
}

function labelList({ labels, out_of_scope: outside }) {
  const more = labels.length > SHOWN_LABELS && h("small", null, `and ${labels.length - SHOWN_LABELS} more`);
  return (
    labels.length > 0 &&
    h(
      "div.row",
      { role: "group", "aria-label": "Labels" },
      badges(labels.slice(0, SHOWN_LABELS)),
      more,
      outside && [h("small", null, "None of these:"), badges(outside)],
    )
  );
}

function markUnusable(status, reason) {
  status.className = "badge warn";
  status.append(`, ${reason}`);
}

/** A place for the warning that the version was fitted on a model which this server does not run. */
function mismatch(info, serverModel, status) {
  const [place, problem] = [h("div.stack"), h("div.stack")];
  serverModel.then((model) => {
    const isRun = info.model && (info.student || (info.runs?.includes(info.model.name) ?? true));
    const differs = model && isRun && !scoreAlike(model, info.model);
    if (!differs && !mismatchWarning(info)) return;
    const refit = refitButton("Refit on this model", info, {}, problem);
    if (info.student) {
      const message =
        "This version was fitted on another model, so its student answers every text alone, even the hard ones.";
      return put(place, offer("warning", message, refit), problem);
    }
    markUnusable(status, "needs a refit");
    const message =
      "This version was fitted on another model, so this server cannot predict with it until it is refitted.";
    put(place, offer("error", message, refit), problem);
  });
  return place;
}

async function remove(id) {
  if (!confirm(`Delete ${id}, with all of its versions and texts?`)) return;
  await call("DELETE", taskPath(id));
  await go(HOME);
}
