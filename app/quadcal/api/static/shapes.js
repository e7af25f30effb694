// What the labelling screen may know of a task's versions. A key that may only label sees no more than their labels.

import { everything, get, taskPath } from "./api.js";
import { isLabeller } from "./identity.js";

/** What a version takes and gives. Without a `version`, it is the live one. */
export const interfaceOf = (id, version) =>
  get(`models/${encodeURIComponent(id)}${version ? `?version=${version}` : ""}`);

export const versionToLabel = (id, version) =>
  isLabeller() ? interfaceOf(id, version) : get(taskPath(id, `versions/${version}`));

export const versionsToLabel = async (id) =>
  isLabeller() ? [await interfaceOf(id)] : (await everything(taskPath(id, "versions"))).items;
