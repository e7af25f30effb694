// The frame around one version of one task: its name, its parts, and whatever must be known on all of them.

import { failure } from "./acting.js";
import { messageOf } from "./advice.js";
import { everything, get, pause, taskPath } from "./api.js";
import { connectPart } from "./connect.js";
import { deleting } from "./deleting.js";
import { h, linkButton, offer } from "./dom.js";
import { activity, eventsOf } from "./events.js";
import { improvePart } from "./improve.js";
import { isMismatched, mismatchMessage, modelRefitButton } from "./mismatch.js";
import { partLink, reload } from "./navigation.js";
import { overviewPart } from "./overview.js";
import { promoteButton } from "./promoting.js";
import { reportPart } from "./report.js";
import { interfaceOf } from "./shapes.js";
import { unfinishedJobs } from "./sidebar.js";
import { chartsPart } from "./specialist.js";
import { tabs } from "./tabs.js";
import { glossary } from "./terms.js";
import { trafficPart } from "./traffic.js";
import { jobBanner } from "./underway.js";
import { versionList, versionsPart } from "./versions.js";

// A model that is slow to answer must not hold up a view which does not need it.
const MODEL_WAIT_MS = 3000;
const PARTS = { "": "Overview", report: "Report", improve: "Improve", versions: "Versions", connect: "Connect" };
// Each view is listed under its address, with the part that it belongs to.
const VIEWS = {
  "": ["", overviewPart],
  report: ["report", reportPart],
  traffic: ["report", trafficPart],
  charts: ["report", chartsPart],
  improve: ["improve", improvePart],
  versions: ["versions", versionsPart],
  connect: ["connect", connectPart],
};

/** `serverModel` resolves to the model that the server runs, if that is known. */
export async function taskView(id, version, address, serverModel) {
  const [part, view] = VIEWS[Object.hasOwn(VIEWS, address) ? address : ""];
  const [versions, jobs, model] = await Promise.all([
    everything(taskPath(id, "versions")).catch((error) => error),
    get(`jobs?task_id=${encodeURIComponent(id)}`).catch(() => ({ items: [] })),
    Promise.race([serverModel, pause(MODEL_WAIT_MS)]),
  ]);
  if (versions instanceof Error) return unavailable(id, versions);
  const { items: all, warnings: damage } = versions;
  const active = all.find((each) => each.active);
  const summary = version ? all.find((each) => each.version === version) : (active ?? all.at(-1));
  const unreadable = damage.map((each) => offer("error", messageOf(each)));
  if (!summary) return [h("h1", null, id), unreadable, all.length ? absent(version, all, active) : deleting(id)];

  // This loads the calibrator, so it also finds any damage that its summary does not show.
  const shape = await interfaceOf(id, summary.version).catch((error) => error);
  const info = { ...summary, fields: shape.fields };
  const [job] = unfinishedJobs(jobs.items);
  const task = { info, all, active, job, needsRefit: isMismatched(info, model) };
  const fault = shape instanceof Error ? shape : null;
  return [
    h("div.row", null, h("h1", null, id), status(task, fault)),
    tabs("nav.parts", "Parts of the task", PARTS, part, info),
    h("div.stack", null, unreadable, banners(task, part), job && jobBanner(job)),
    fault ? [failure(fault, reload), versionList(task), deleting(id)] : view(task),
    glossary(),
  ];
}

function status({ info, needsRefit }, fault) {
  const trouble = fault?.status === 409 ? "damaged" : needsRefit && !info.student && "needs another model";
  const words = [`version ${info.version}`, info.active ? "live" : "not live", trouble];
  return h(`span.badge.${info.active && !trouble ? "good" : "warn"}`, null, words.filter(Boolean).join(", "));
}

function banners({ info, active, needsRefit }, part) {
  const problem = h("div.stack");
  const notLive = active
    ? `You are looking at version ${info.version}, which is not live. Version ${active.version} answers predictions.`
    : "No version is live, so predictions must name one, and labelled texts cannot be saved.";
  return [
    !info.active &&
      offer(
        "warning",
        notLive,
        active && linkButton("Show the live version", partLink(active, part)),
        promoteButton(info, active, problem, part),
      ),
    needsRefit && offer(info.student ? "warning" : "error", mismatchMessage(info), modelRefitButton(info, problem)),
    problem,
  ];
}

/** A task's activity outlasts it, and says who deleted it. */
async function unavailable(id, error) {
  const events = error.code === "unknown_task" ? await eventsOf(id).catch(() => []) : [];
  return [h("h1", null, id), failure(error, reload), events.length > 0 && activity(Promise.resolve(events))];
}

function absent(version, all, active) {
  const latest = all.at(-1);
  return offer(
    "warning",
    version < latest.version
      ? `Version ${version} is no longer here. It was deleted, or it was a draft that a newer one has replaced.`
      : `This task has no version ${version}.`,
    !latest.active && linkButton(`Show the latest ${latest.draft ? "draft" : "version"}`, partLink(latest)),
    active && linkButton("Show the live version", partLink(active)),
  );
}
