// Making a version live. The user first sees what that will change.

import { acting } from "./acting.js";
import { call, get, taskPath } from "./api.js";
import { confirmedWithNote } from "./confirming.js";
import { button, h, offer, put } from "./dom.js";
import { counted, listed, quoted } from "./format.js";
import { refitVerdict } from "./gains.js";
import { noteMismatch } from "./mismatch.js";
import { go, taskLink } from "./navigation.js";

const verbFor = (info, active) => (info.version < active?.version ? "Roll back to" : "Promote");

/** What an application that reads the answers would notice, and what the version lacks. */
function consequences(info, active, pending) {
  const only = (first, second) => first.labels.filter((label) => !second.labels.includes(label)).map(quoted);
  const [gained, lost] = active ? [only(info, active), only(active, info)] : [[], []];
  const warnings = [
    pending > 0 &&
      `Version ${info.version} has not learned from ${counted(pending, "labelled text")} that the task has. To include them, cancel, and fit a new version under Improve.`,
    gained.length > 0 && `Predictions will start to give ${listed(gained)}.`,
    lost.length > 0 && `Predictions will no longer give ${listed(lost)}.`,
    active?.student && !info.student && "It has no student, so predictions will be slower.",
    active?.report && !info.report && "It has no report, so requests that set a limit on errors will be refused.",
  ];
  return [
    info.comparison?.old_version === active?.version && refitVerdict(info),
    warnings.filter(Boolean).map((warning) => h("p.note", null, warning)),
  ];
}

/** Ask, and then make `info` live in place of `active`. If another is live by now, the user decides in `place`. */
export async function promote(info, active, place, ondone) {
  const { task_id: id, version } = info;
  // A damaged version cannot count its feedback, and the activation then says what is wrong.
  const status =
    info.labels.length > 0 &&
    (await get(taskPath(id, `feedback?version=${version}`)).catch((error) =>
      [409, 422].includes(error.status) ? null : Promise.reject(error),
    ));
  const instead = active ? `, in place of version ${active.version}` : "";
  const note = await confirmedWithNote(
    { title: `${verbFor(info, active)} version ${version}?`, action: "Make it live" },
    `From now on, version ${version} will answer the predictions of ${id}${instead}.`,
    consequences(info, active, status?.pending),
  );
  if (note) await activate(info, active?.version, note, place, ondone);
}

async function activate(info, expected, note, place, ondone) {
  const { task_id: id, version } = info;
  try {
    noteMismatch(await call("PUT", note.addTo(taskPath(id, "active")), { version, expected }));
  } catch (error) {
    if (error.code !== "active_changed") throw error;
    const { active } = error.params;
    if (active !== version) {
      const live = active ? `Version ${active} is` : "No version is";
      const again = acting(place, () => activate(info, active, note, place, ondone));
      put(
        place,
        offer(
          "warning",
          `Nothing was changed. ${live} live now, and this page last saw version ${expected}.`,
          active && button(`Show version ${active}`, () => go(taskLink(id, active))),
          button(`Make version ${version} live anyway`, again),
        ),
      );
      return place.scrollIntoView({ block: "nearest" });
    }
  }
  await ondone();
}

/** A button that makes `info` live, and then shows the live version's `part`. */
export const promoteButton = (info, active, place, part) =>
  button(
    `${verbFor(info, active)} version ${info.version}`,
    acting(place, () => promote(info, active, place, () => go(taskLink(info.task_id, null, part)))),
  );
