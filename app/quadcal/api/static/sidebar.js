// The list of tasks, with a mark on those that need attention, and of the fits that are running or have failed.

import { everything, get, root, taskPath } from "./api.js";
import { h, put } from "./dom.js";
import { percent } from "./format.js";
import { here, taskLink } from "./navigation.js";

const DISMISSED = `quadcal-dismissed ${root}`;
const [POLL_MS, FRESH_MS, REMEMBERED] = [2000, 60_000, 100];
const nav = document.querySelector("#tasks");
// This maps a task's version to its mark and the time at which that was found.
const marks = new Map();
let [turn, timer, watcher] = [0, null, null];

export const isOpen = (job) => ["queued", "running"].includes(job.status);
export const isDamage = (error) => ["calibrator_damaged", "format_too_new"].includes(error.code);
const dismissed = () => JSON.parse(localStorage.getItem(DISMISSED) ?? "[]");
export const dismiss = (job) =>
  localStorage.setItem(DISMISSED, JSON.stringify([...dismissed(), job].slice(-REMEMBERED)));

/** If the server cannot be reached, the list stays as it was. The view says what is wrong. */
export async function refreshSidebar() {
  const own = ++turn;
  clearTimeout(timer);
  const [tasks, jobs] = await Promise.all(
    [everything("calibrators"), get("jobs")].map((answer) => answer.catch(() => null)),
  );
  if (own !== turn) return;
  if (!tasks || jobs?.items.some(isOpen)) timer = setTimeout(refreshSidebar, POLL_MS);
  if (!tasks) return;
  const focused = nav.contains(document.activeElement) && document.activeElement.hash;
  watcher?.disconnect();
  const unreadable = new Set(tasks.warnings.flatMap(({ params }) => params.task_id ?? []));
  put(
    nav,
    unfinished(jobs?.items ?? []).map(jobLink),
    taskLinks(tasks.items),
    [...unreadable].map((id) => link(taskLink(id), id, mark("damaged"))),
  );
  [...nav.children].find((each) => each.hash === focused)?.focus();
}

const mark = (name) => h("span.badge.warn", null, name);
const link = (href, ...children) =>
  h("a", { href, "aria-current": `${here()}/`.startsWith(`${href}/`) && "page" }, children);
const jobLink = (job) =>
  link(
    `#/jobs/${job.id}`,
    job.task_id,
    isOpen(job) ? h("span.badge", null, job.operation === "erase" ? "erasing" : "fitting") : mark("failed"),
  );

/** A failure is listed until it is dismissed, or its task has a later job. The newest job comes first. */
function unfinished(jobs) {
  const [hidden, isLatest] = [dismissed(), (job) => jobs.find((each) => each.task_id === job.task_id) === job];
  return jobs.filter((job) => isOpen(job) || (job.status === "failed" && isLatest(job) && !hidden.includes(job.id)));
}

/** Asking about drift makes the server load the task, so only the links that are in sight ask. */
function taskLinks(tasks) {
  const checks = new Map();
  watcher = new IntersectionObserver((entries, observer) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      observer.unobserve(target);
      checks.get(target)();
    }
  });
  return tasks.map((task) => {
    const figure = h("small", null, percent((task.report?.micro_f1 ?? task.report?.accuracy)?.value));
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
