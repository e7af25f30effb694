// A task's activity: who changed what, and when.

import { later } from "./acting.js";
import { everything, taskPath } from "./api.js";
import { card, folded, h } from "./dom.js";
import { counted, listed, percent, when } from "./format.js";

const SHOWN = 10;

const made = (verb, { version, details: { parent, active, draft } }) =>
  [
    `${verb} version ${version}`,
    parent && ` from version ${parent}`,
    draft && ", as a draft",
    active && ", and made it live",
  ]
    .filter(Boolean)
    .join("");

// Each of these completes a sentence that begins with a person.
const DEEDS = {
  fit: (event) => made("fitted", event),
  refit: (event) => made("fitted", event),
  distill: (event) => made("trained the student of", event),
  import: (event) => made("imported", event),
  activate: ({ version, details: { previous } }) =>
    `made version ${version} live${previous && previous !== version ? `, in place of version ${previous}` : ""}`,
  erase: () => "erased texts",
  logging: ({ details: { share, days } }) =>
    share ? `chose to keep ${percent(share)} of inputs for ${counted(days, "day")}` : "stopped keeping inputs",
  delete: () => "deleted the task",
  delete_version: ({ version, details }) =>
    details.draft
      ? `replaced the draft that was version ${version}`
      : `deleted ${listed((details.versions ?? [version]).map((each) => `version ${each}`)) || "no version"}`,
  delete_feedback: ({ details }) => (details.all ? "removed all of the labelled texts" : "took back a label"),
  delete_pool: () => "removed the unlabelled texts",
};

/** The task's events, oldest first. */
export const eventsOf = async (id) => (await everything(taskPath(id, "events?limit=1000"))).items;

export const quotedNote = ({ note }) => note && h("p.said", null, note);

function item(event) {
  const deed = Object.hasOwn(DEEDS, event.action) ? DEEDS[event.action](event) : `made a change (${event.action})`;
  return h(
    "li.stack.tight",
    null,
    h("div.row.spread", null, h("span", null, `${event.by ?? "Someone"} ${deed}.`), h("small", null, when(event.at))),
    quotedNote(event),
  );
}

/** `events` resolves to a task's events. */
export function activity(events) {
  function show(found) {
    if (!found.length) return h("p.quiet", null, "No change has been recorded.");
    const list = (some) => h("ul.list", null, some.map(item));
    const [latest, earlier] = [found.slice(-SHOWN).reverse(), found.slice(0, -SHOWN).reverse()];
    return [
      list(latest),
      earlier.length > 0 && folded(`Show ${counted(earlier.length, "earlier change")}`, list(earlier)),
    ];
  }
  return card("Activity", "This lists who changed what. The newest comes first.", later(events.then(show)));
}
