// Starting a job, and its progress. Its address holds the job, so a reload loses nothing.

import { acting, failure } from "./acting.js";
import { call, get, pause, problemError, taskPath } from "./api.js";
import { button, card, h, put } from "./dom.js";
import { counted } from "./format.js";
import { discard, giveBack, go, HOME, here, setAside, taskLink } from "./navigation.js";
import { dismiss, refreshSidebar } from "./sidebar.js";

const STAGES = {
  waiting: () => "Waiting for its turn…",
  scoring: ({ done, total }) => `The model has read ${done} of ${total} texts…`,
  training: () => "Training the student…",
  fitting: ({ total }) => (total ? "Fitting, and measuring it on examples that it has not seen…" : "Starting…"),
  done: () => "Storing it…",
};

// This is the last request that got no answer. Sent again under the same key, it cannot make a second job.
let unanswered = null;

export const uniqueName = () => crypto.getRandomValues(new Uint32Array(3)).join("-");

/** Start a job, and go to its progress. The promise resolves only once the control that started it is gone. */
export async function startJob(path, body) {
  const [address, view] = [here(), [...document.querySelector("main").children]];
  const parts = body instanceof FormData ? [...body] : body;
  const request = JSON.stringify([path, parts], (_, part) =>
    part instanceof File ? [part.name, part.size, part.lastModified] : part,
  );
  if (unanswered?.request !== request) unanswered = { request, key: uniqueName() };
  const job = await call("POST", path, body, { Prefer: "respond-async", "Idempotency-Key": unanswered.key });
  unanswered = null;
  setAside(job.id, address, view);
  await (here() === address ? go(`#/jobs/${job.id}`) : refreshSidebar());
}

/** The keys of a refit of the version shown. The result waits to be promoted. */
export const refitOf = (info, changes) => ({ ...changes, version: info.version, activate: false });

export const refitButton = (name, info, changes, place) =>
  button(
    name,
    acting(place, () => startJob(taskPath(info.task_id, "refit"), refitOf(info, changes))),
  );

/** What an erasure removed, in sentences. */
const erased = ({ rows, unknown_ids: unknown, removed_versions: removed, version }) => [
  rows || removed.length
    ? `Erased ${counted(rows, "row")}. Backups and earlier exports are not changed.`
    : "The task has no row with such an ID or text, so nothing was erased.",
  ...(rows && unknown ? [`No row had ${unknown} of the IDs. Erase those rows by their texts.`] : []),
  ...removed.map((each) => `Version ${each} showed an erased text in its prompt, and was deleted.`),
  ...(version ? [`Version ${version} was fitted without it, as a replacement.`] : []),
];

export function jobView(id) {
  const path = `jobs/${encodeURIComponent(id)}`;
  const [bar, said, problem] = [
    h("progress", { max: 1, "aria-label": "Progress" }),
    h("p", { role: "status" }),
    h("div.stack"),
  ];
  const cancel = button(
    "Cancel",
    acting(problem, () => call("DELETE", path)),
  );
  const body = h("div.stack", null, bar, said, problem, h("div.row", null, cancel));
  const view = card("Progress", "It goes on if you close this page.", body);
  const title = h("h1", null, "Working");

  function stop(error, job) {
    const address = giveBack(id);
    const onward = job && job.operation !== "fit" ? [taskLink(job.task_id), "Go to the task"] : [HOME, "Start again"];
    const [href, name] = address ? [address, "Back to the form"] : onward;
    const remove = () => {
      dismiss(id);
      return go(href);
    };
    put(
      body,
      failure(error),
      h("div.row", null, h("a.button", { href }, name), job?.error && button("Remove it from the list", remove)),
    );
    refreshSidebar();
  }

  function showErasure({ task_id: taskId, result }) {
    discard(id);
    title.textContent = `Erased from ${taskId}`;
    const sentences = erased(result).map((sentence) => h("p", null, sentence));
    const onward = h("div.row", null, h("a.button", { href: taskLink(taskId) }, "Go to the task"));
    view.replaceWith(card("What was erased", null, h("div.stack", { role: "status" }, sentences), onward));
    refreshSidebar();
  }

  async function follow() {
    do {
      const job = await get(path).catch((error) => error);
      if (job instanceof Error) {
        if (job.status < 429) return stop(job);
        said.textContent = `${job.message} Trying again…`;
      } else {
        const isErasure = job.operation === "erase";
        title.textContent = `${isErasure ? "Erasing from" : "Fitting"} ${job.task_id}`;
        cancel.hidden = isErasure;
        if (isErasure && job.result) return showErasure(job);
        if (job.version) {
          discard(id);
          return here() === `#/jobs/${id}` && location.replace(taskLink(job.task_id, job.version));
        }
        if (job.error) return stop(problemError(job.error), job);
        const cancelled = isErasure
          ? "The erasure was cancelled. Some rows may remain."
          : "The fit was cancelled. Nothing was stored.";
        if (job.finished_at) return stop(new Error(cancelled), job);
        const { stage, done, total } = job.progress;
        said.textContent = isErasure ? "Looking for the texts, and removing them…" : STAGES[stage](job.progress);
        if (["scoring", "training"].includes(stage) && total) bar.value = done / total;
        else bar.removeAttribute("value");
      }
      await pause(300);
    } while (body.isConnected);
  }

  follow();
  return [title, view];
}
