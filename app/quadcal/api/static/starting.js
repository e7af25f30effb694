// Starting a job, such as a fit.

import { acting } from "./acting.js";
import { call, taskPath } from "./api.js";
import { button } from "./dom.js";
import { go, here, jobLink } from "./navigation.js";
import { keepForm } from "./sent.js";
import { refreshSidebar } from "./sidebar.js";

// This is the last request that got no answer. Sent again under the same key, it cannot make a second job.
let unanswered = null;

export const uniqueName = () => crypto.getRandomValues(new Uint32Array(3)).join("-");

/**
 * Start a job, and go to its progress. The promise resolves only once the control that started it is gone. If the job
 * comes to nothing, the current view can fill in its form again from `state`.
 */
export async function startJob(path, body, state) {
  const address = here();
  const parts = body instanceof FormData ? [...body] : body;
  const request = JSON.stringify([path, parts], (_, part) =>
    part instanceof File ? [part.name, part.size, part.lastModified] : part,
  );
  if (unanswered?.request !== request) unanswered = { request, key: uniqueName() };
  const job = await call("POST", path, body, { Prefer: "respond-async", "Idempotency-Key": unanswered.key });
  unanswered = null;
  if (state) await keepForm(job.id, { address, state });
  await (here() === address ? go(jobLink(job.id)) : refreshSidebar());
}

/** The keys of a job that starts from the version shown. The result waits to be promoted. */
export const startingFrom = (info, changes) => ({ ...changes, version: info.version, activate: false });

export const startRefit = (info, changes) => startJob(taskPath(info.task_id, "refit"), startingFrom(info, changes));

export const refitButton = (name, info, changes, place, attributes) =>
  button(
    name,
    acting(place, () => startRefit(info, changes)),
    attributes,
  );
