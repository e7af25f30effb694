// A job's progress. Its address holds the job, so a reload loses nothing.

import { acting, failure } from "./acting.js";
import { call, get, pause, problemError } from "./api.js";
import { button, card, h, linkButton } from "./dom.js";
import { counted } from "./format.js";
import { forgetKept } from "./kept.js";
import { go, HOME, here, jobLink, taskLink } from "./navigation.js";
import { OPERATIONS } from "./operations.js";
import { dropForm, formOf, returnTo } from "./sent.js";
import { dismiss, refreshSidebar } from "./sidebar.js";

const STAGES = {
  waiting: () => "Waiting for its turn…",
  scoring: ({ done, total }) => `The model has read ${done} of ${total} texts…`,
  training: () => "Training the student…",
  fitting: ({ total }) => (total ? "Fitting, and measuring it on examples that it has not seen…" : "Starting…"),
  done: () => "Storing it…",
};

/** What an erasure removed, in sentences. */
const erased = ({ rows, unknown_ids: unknown, removed_versions: removed, version }) => [
  rows || removed.length
    ? `Erased ${counted(rows, "row")}. Backups and earlier exports are not changed.`
    : "The task has no row with such an ID or text, so nothing was erased.",
  ...(rows && unknown ? [`No row had ${unknown} of the IDs. Erase those rows by their texts.`] : []),
  ...removed.map((each) => `Version ${each} showed an erased text in its prompt, and was deleted.`),
  ...(version ? [`Version ${version} was fitted without it, as a replacement.`] : []),
];

const originOf = (job) => (job.operation === "fit" ? [HOME, "Start again"] : [taskLink(job.task_id), "Go to the task"]);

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

  /** `ending` says what became of the `job`. Without those two, it could not be found. */
  async function stop(error, job, ending) {
    const [form, origin] = [await formOf(id), job && originOf(job)];
    const back = () => (form ? returnTo(form) : go(origin?.[0] ?? HOME));
    const remove = () => {
      dismiss(id);
      dropForm(id);
      return back();
    };
    title.textContent = job
      ? `The ${OPERATIONS[job.operation].noun} for ${job.task_id} ${ending}`
      : "This job is not known";
    const onward = button(form ? "Back to the form" : (origin?.[1] ?? "Start again"), back);
    const controls = h("div.row", null, onward, job?.error && button("Remove it from the list", remove));
    view.replaceWith(card("What happened", null, failure(error), controls));
    refreshSidebar();
  }

  function showErasure({ task_id: taskId, result }) {
    forgetKept();
    title.textContent = `Erased from ${taskId}`;
    const sentences = erased(result).map((sentence) => h("p", null, sentence));
    const onward = h("div.row", null, linkButton("Go to the task", taskLink(taskId)));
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
        title.textContent = `${OPERATIONS[job.operation].doing} ${job.task_id}`;
        cancel.hidden = isErasure;
        if (isErasure && job.result) return showErasure(job);
        if (job.version) {
          dropForm(id);
          return here() === jobLink(id) && location.replace(taskLink(job.task_id, job.version));
        }
        if (job.error) return stop(problemError(job.error), job, "failed");
        const cancelled = isErasure
          ? "The erasure was cancelled. Some rows may remain."
          : "It was cancelled, and nothing was stored.";
        if (job.finished_at) return stop(new Error(cancelled), job, "was cancelled");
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
