// The notice, above a task's views, of a job that is running or has failed.

import { get, pause } from "./api.js";
import { button, h, linkButton, offer, put } from "./dom.js";
import { jobLink, reload } from "./navigation.js";
import { OPERATIONS } from "./operations.js";
import { isOpen } from "./sidebar.js";

const POLL_MS = 2000;

export function jobBanner(first) {
  const place = h("div.stack", { role: "status" }, notice(first));
  async function follow() {
    let job = first;
    while (isOpen(job)) {
      await pause(POLL_MS);
      if (!place.isConnected) return;
      job = await get(`jobs/${job.id}`).catch(() => job);
    }
    if (job !== first) put(place, notice(job));
  }
  follow();
  return place;
}

function notice(job) {
  const { underWay, noun } = OPERATIONS[job.operation];
  if (isOpen(job)) return offer("advice", underWay, linkButton("See its progress", jobLink(job.id)));
  if (job.error) return offer("warning", `The last ${noun} failed.`, linkButton("See why", jobLink(job.id)));
  return offer(
    "advice",
    `The ${noun} has ended, so this page may be out of date.`,
    button("Bring it up to date", reload),
  );
}
