// The list of tasks. Each appears once, with a mark if it needs attention or has a job that is running or has failed.

import { everything, get, root, taskPath } from "./api.js";
import { h, put } from "./dom.js";
import { scoreOf } from "./facts.js";
import { percent } from "./format.js";
import { identity, isLabeller } from "./identity.js";
import { here, jobLink, labellingLink, taskLink } from "./navigation.js";
import { OPERATIONS } from "./operations.js";
import { dropOldForms } from "./sent.js";

const DISMISSED = `quadcal-dismissed ${root}`;
const [POLL_MS, FRESH_MS, REMEMBERED] = [2000, 60_000, 100];
const nav = document.querySelector("#tasks");
// This maps a task's version to its mark and the time at which that was found.
const marks = new Map();
let [turn, timer, watcher] = [0, null, null];

export const isOpen = (job) => ["queued", "running"].includes(job.status);
const isDamage = (error) => ["calibrator_damaged", "format_too_new"].includes(error.code);
const dismissed = () => JSON.parse(localStorage.getItem(DISMISSED) ?? "[]");
export const dismiss = (job) =>
  localStorage.setItem(DISMISSED, JSON.stringify([...dismissed(), job].slice(-REMEMBERED)));

/** If the server cannot be reached, the list stays as it was. The view says what is wrong. */
export async function refreshSidebar() {
  const own = ++turn;
  clearTimeout(timer);
  if (!identity()) return;
  if (isLabeller())
    return put(
      nav,
      identity().task_ids.map((id) => link(labellingLink(id), id)),
    );
  const [tasks, jobs] = await Promise.all(
    [everything("calibrators"), get("jobs")].map((answer) => answer.catch(() => null)),
  );
  if (own !== turn) return;
  if (!tasks || jobs?.items.some(isOpen)) timer = setTimeout(refreshSidebar, POLL_MS);
  if (!tasks) return;
  const focused = nav.contains(document.activeElement) && document.activeElement.hash;
  watcher?.disconnect();
  const work = unfinishedJobs(jobs?.items ?? []);
  const jobOf = (id) => work.find((job) => job.task_id === id);
  const readable = new Set(tasks.items.map((task) => task.task_id));
  const named = (ids) => [...new Set(ids)].filter((id) => !readable.has(id));
  const unreadable = named(tasks.warnings.flatMap(({ params }) => params.task_id ?? []));
  const unborn = named(work.map((job) => job.task_id)).filter((id) => !unreadable.includes(id));
  put(
    nav,
    unborn.map(jobOf).map((job) => link(jobLink(job.id), job.task_id, jobMark(job))),
    taskLinks(tasks.items, jobOf),
    unreadable.map((id) => link(taskLink(id), id, mark("damaged"))),
  );
  if (jobs) dropOldForms(jobs.items.filter((job) => job.status === "succeeded").map((job) => job.id));
  [...nav.children].find((each) => each.hash === focused)?.focus();
}

const mark = (name) => h("span.badge.warn", null, name);
const link = (href, ...children) =>
  h("a", { href, "aria-current": `${here()}/`.startsWith(`${href}/`) && "page" }, children);
const jobMark = (job) => (isOpen(job) ? h("span.badge", null, OPERATIONS[job.operation].mark) : mark("failed"));

/** A failure is listed until it is dismissed, or its task has a later job. The newest job comes first. */
export function unfinishedJobs(jobs) {
  const [hidden, isLatest] = [dismissed(), (job) => jobs.find((each) => each.task_id === job.task_id) === job];
  return jobs.filter((job) => isOpen(job) || (job.status === "failed" && isLatest(job) && !hidden.includes(job.id)));
}

/** Asking about drift makes the server load the task, so only the links that are in sight ask. */
function taskLinks(tasks, jobOf) {
  const checks = new Map();
  watcher = new IntersectionObserver((entries, observer) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      observer.unobserve(target);
      checks.get(target)();
    }
  });
  return tasks.map((task) => {
    const job = jobOf(task.task_id);
    if (job) return link(taskLink(task.task_id), task.task_id, jobMark(job));
    const score = task.report && scoreOf(task);
    const figure = h("small", { title: score?.name }, percent(score?.value));
    const element = link(taskLink(task.task_id), task.task_id, figure);
    checks.set(element, () => markOf(task).then((name) => name && figure.replaceWith(mark(name))));
    if (task.labels.length) watcher.observe(element);
    return element;
  });
}

function markOf({ task_id: id, version, created_at: created }) {
  const name = `${id} ${created}`;
  if (!(Date.now() - marks.get(name)?.at < FRESH_MS)) {
    const found = get(taskPath(id, `drift?version=${version}`)).then(
      ({ drifted }) => drifted && "drifted",
      (error) => isDamage(error) && "damaged",
    );
    marks.set(name, { at: Date.now(), found });
  }
  return marks.get(name).found;
}
