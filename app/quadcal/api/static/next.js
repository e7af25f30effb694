// Choosing the one most useful thing that a task's owner can do next.

import { get, taskPath } from "./api.js";
import { h, linkButton } from "./dom.js";
import { eventsOf } from "./events.js";
import { canBeLabelled } from "./facts.js";
import { countedThat } from "./format.js";
import { measuresHistory } from "./history.js";
import { labellingLink, partLink } from "./navigation.js";
import { OPERATIONS } from "./operations.js";
import { isOpen } from "./sidebar.js";
import { refitButton } from "./starting.js";

// With fewer predictions than this in a day, the task has probably only been tried by hand.
const FEW_PREDICTIONS = 30;

/** What the server knows about the use of the live version. Whatever does not apply to it is null. */
export async function stateOf({ active, all }) {
  if (!active) return {};
  const ask = (route) =>
    active.labels.length
      ? get(taskPath(active.task_id, route)).catch((error) => (error.status >= 429 ? Promise.reject(error) : null))
      : null;
  const [drift, feedback, logging, live, pool, newer] = await Promise.all([
    ask(`drift?version=${active.version}`),
    ask(`feedback?version=${active.version}`),
    ask("logging"),
    ask("live"),
    ask("pool?limit=1"),
    undecided(all.at(-1), active),
  ]);
  const waiting = newer && { info: newer, pending: (await ask(`feedback?version=${newer.version}`))?.pending };
  return { drift, feedback, logging, pool, live: live?.by_version[active.version], waiting };
}

/** The latest version, unless it is live, or someone has rolled back or promoted another since it was made. */
async function undecided(latest, active) {
  if (latest.version <= active.version) return null;
  const events = await eventsOf(active.task_id);
  const last = events.findLast(({ action, version }) => action === "activate" || version === latest.version);
  return last?.action === "activate" ? null : latest;
}

export function nextStep(task, state) {
  const problem = h("div.stack");
  const [message, control] = choose(task, state, problem);
  control?.classList.add("primary");
  return [h("p", null, message), h("div.row", null, control), problem];
}

/** The steps are in order of urgency. Each is a message and the control that takes it. */
function choose({ info, active, job, needsRefit }, { drift, feedback, logging, pool, live, waiting }, problem) {
  const to = (name, part, version = info) => linkButton(name, partLink(version, part));
  const learn = (version, pending) => [
    `${countedThat(pending, "labelled text", "is", "are")} not in version ${version.version} yet. Fit a new version that learns from them. It goes live only if you promote it.`,
    refitButton("Fit a new version", version, { feedback: true }, problem),
  ];
  const label = (message, name = "Label texts") =>
    pool?.size === 0 && !measuresHistory(info)
      ? [`${message} The task has no unlabelled texts yet, so add some first.`, to("Add texts", "improve")]
      : [message, linkButton(name, labellingLink(info.task_id))];
  if (job && isOpen(job))
    return [`See what comes of the ${OPERATIONS[job.operation].noun}, which the notice above follows.`];
  if (needsRefit) return ["Fit this version on the server's model, with the button above."];
  if (!active) return ["Promote a version, so that predictions need not name one.", to("See the versions", "versions")];
  if (!info.active)
    return [
      "Compare this version with the live one, and promote it if it is the better.",
      to("Compare the versions", "versions"),
    ];
  if (waiting?.pending > 0 && waiting.info.draft) return learn(waiting.info, waiting.pending);
  if (waiting)
    return [
      `Version ${waiting.info.version} is newer than the live one. Promote it if it is the better, or else delete it.`,
      to(`Look at version ${waiting.info.version}`, "", waiting.info),
    ];
  if (feedback?.pending > 0) return learn(info, feedback.pending);
  if (canBeLabelled(info) && measuresHistory(info))
    return label(
      "Check the labels of ten random rows, which gives a first measurement of accuracy.",
      "Confirm a sample",
    );
  if (canBeLabelled(info) && !info.report)
    return label("Label some texts. Ten random ones give a first measurement, and each one teaches the classifier.");
  if (drift?.drifted)
    return [
      "The last day's texts differ from the examples, so the report may no longer hold.",
      to("See what has changed", "traffic"),
    ];
  if (canBeLabelled(info) && info.report.learning_curve?.more_labels_help)
    return label("It is still improving, so more labelled texts would probably make it more accurate.");
  if (info.report?.advice.length) return [info.report.advice[0], to("Read the report", "report")];
  if (!(drift?.n_predictions >= FEW_PREDICTIONS))
    return [
      "Try a few texts below. When you are happy with its answers, call it from your own code.",
      to("Connect it", "connect"),
    ];
  if (logging?.share === 0)
    return [
      "It is in use. Keep a share of its inputs, so that you can measure how often it is right on live traffic.",
      to("Keep some inputs", "connect"),
    ];
  if (logging?.n_rows > 0 && !live?.accuracy && canBeLabelled(info))
    return label("Label some of the inputs that were kept, to measure how often it is right on live traffic.");
  return [
    "Nothing needs your attention. Look at the live traffic now and then.",
    to("See the live traffic", "traffic"),
  ];
}
