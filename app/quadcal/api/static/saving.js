// Saving labels as feedback and taking them back. A request that fails stays in sight, on every view, until it succeeds.

import { call, everything, taskPath } from "./api.js";
import { button, counted, offer, put } from "./dom.js";
import { uniqueName } from "./job.js";

const [FIRST_WAIT_MS, LONGEST_WAIT_MS] = [500, 15_000];
const notice = document.querySelector("#unsaved");
const unfinished = new Set();

/** The server names a row only in its list, where this `id` finds it again. */
export const rowId = () => `page-${uniqueName()}`;

const rowsOf = async (taskId) => (await everything(taskPath(taskId, "feedback/rows?limit=1000"))).items;

/** A request whose answer was lost may have been sent again, so several rows can have the `id`. */
export async function eraseFeedback(taskId, id) {
  for (const { row } of (await rowsOf(taskId)).filter((each) => each.id === id))
    await call("DELETE", taskPath(taskId, `feedback/rows/${row}`));
}

/** The label that stands for "none of these" in a version with one label for each text. */
export function noneLabel({ labels, out_of_scope: outside }) {
  const isTaken = labels.some((label) => /^none.of.these$/i.test(label));
  return outside?.[0] ?? (isTaken ? "out of scope" : "none of these");
}

const lacksNone = (info) => info.kind === "classification" && !info.out_of_scope;

/** The keys of a refit with all of the feedback, including what anyone has marked as none of these. */
export async function withFeedback(info) {
  const none = noneLabel(info);
  const isNeeded = lacksNone(info) && (await rowsOf(info.task_id)).some(({ label }) => label === none);
  return { feedback: true, ...(isNeeded && { out_of_scope: [none] }) };
}

/** Save `names` as the labels of a text. `saved`, and the result of `undo()`, resolve once the server has agreed. */
export function saveLabels(active, { fields, sampling }, names) {
  const [id, none] = [rowId(), noneLabel(active)];
  const answer = active.kind === "multilabel" ? { labels: names } : { label: names[0] ?? none };
  const body = {
    examples: [{ ...fields, ...answer, id }],
    sampling,
    ...(!names.length && lacksNone(active) && { out_of_scope: [none] }),
  };
  const text = Object.values(fields).join(" / ").slice(0, 60);
  const saving = persist(`The label of “${text}” is not saved yet.`, () =>
    call("POST", taskPath(active.task_id, "feedback"), body, {}, { keepalive: true }),
  );
  async function undo() {
    saving.giveUp();
    await saving.ended;
    await persist(`The label of “${text}” is not taken back yet.`, () => eraseFeedback(active.task_id, id)).ended;
  }
  return { saved: saving.ended, undo };
}

/** Repeat `send` until it succeeds or is given up. If the server refuses it, the user decides which. */
function persist(about, send) {
  const request = { about };
  function giveUp() {
    request.isGivenUp = true;
    request.wake?.();
  }
  async function repeat() {
    unfinished.add(Object.assign(request, { giveUp }));
    for (let wait = FIRST_WAIT_MS; !request.isGivenUp; wait = Math.min(2 * wait, LONGEST_WAIT_MS)) {
      request.error = await send().then(
        () => null,
        (error) => error,
      );
      if (!request.error || request.isGivenUp) break;
      showFailures();
      await new Promise((resolve) => {
        request.wake = resolve;
        if (mayPass(request)) setTimeout(resolve, wait);
      });
    }
    unfinished.delete(request);
    showFailures();
  }
  return { ended: repeat(), giveUp };
}

const mayPass = ({ error }) => error.status >= 429;

function showFailures() {
  const failed = [...unfinished].filter(({ error }) => error);
  const refused = failed.filter((request) => !mayPass(request));
  const first = refused[0] ?? failed[0];
  const message =
    first &&
    [
      first.about,
      first.error.message,
      failed.length > 1 && `In all, ${counted(failed.length, "change")} are waiting.`,
      !refused.length && "Keep this tab open, and it will keep trying.",
    ]
      .filter(Boolean)
      .join(" ");
  // Drawing the same message again would take the focus from its buttons.
  if (message === notice.querySelector("p")?.textContent) return;
  function retry() {
    for (const request of unfinished) request.wake?.();
  }
  put(
    notice,
    first && offer("error", message, button("Try again now", retry), refused[0] && button("Discard it", first.giveUp)),
  );
}

addEventListener("beforeunload", (event) => unfinished.size > 0 && event.preventDefault());
