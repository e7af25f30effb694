// The report on live traffic.

import { offer } from "./dom.js";
import { driftCard } from "./drift.js";
import { estimating } from "./estimating.js";
import { kept } from "./kept.js";
import { liveCard } from "./live.js";
import { reportTabs } from "./tabs.js";

export function trafficPart(task) {
  const { info } = task;
  if (!info.labels.length) return offer("advice", "A task without fixed labels has no report on its traffic.");
  return [reportTabs(info, "traffic"), liveCard(info), driftCard(info), kept(task, "estimate", () => estimating(info))];
}
