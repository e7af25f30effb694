// Versions that were fitted on a model which this server does not run.

import { acting } from "./acting.js";
import { get, taskPath } from "./api.js";
import { confirmed } from "./confirming.js";
import { button } from "./dom.js";
import { startRefit } from "./starting.js";

// Two models score differently if any of these differs.
const IDENTITY = ["revision", "rendering", "profile", "backend"];
// The server said of these versions, when they were activated, that it lacks one of their models.
const reported = new Set();
const nameOf = (info) => `${info.task_id} ${info.created_at}`;

function scoreAlike(first, second) {
  const precision = (model) => (model.like_float32 ? "float32" : model.dtype);
  const roundAlike = first.dtype === second.dtype || precision(first) === precision(second);
  return roundAlike && IDENTITY.every((key) => first[key] === second[key]);
}

/** Remember what the answer to an activation says about the version's models. */
export function noteMismatch(info) {
  if (info.warnings.some(({ code }) => ["model_mismatch", "student_alone"].includes(code))) reported.add(nameOf(info));
}

/** `model` is the one that the server runs, if that is known. */
export function isMismatched(info, model) {
  const isRun = info.model && (info.student || (info.runs?.includes(info.model.name) ?? true));
  return Boolean(model && isRun && !scoreAlike(model, info.model)) || reported.has(nameOf(info));
}

export const mismatchMessage = (info) =>
  info.student
    ? "This version was fitted on another model, so its student answers every text alone, even the hard ones."
    : "This version was fitted on another model, so this server cannot predict with it until it is fitted again.";

/** The server uses such a refit wherever it would have used the original, so for a live version the user is asked. */
export function modelRefitButton(info, place) {
  async function refit() {
    const { active } = await get(taskPath(info.task_id, `versions/${info.version}`));
    const ask = () =>
      confirmed(
        { title: "Fit the live version on this server's model?", action: "Fit it and make it live" },
        `The new version learns from the same examples. It goes live in place of version ${info.version} as soon as it is ready.`,
      );
    if (!active || (await ask())) await startRefit(info, {});
  }
  return button("Fit it on this model", acting(place, refit));
}
