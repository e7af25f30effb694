// Connecting an application to a task.

import { card, h, linkButton, offer } from "./dom.js";
import { partLink } from "./navigation.js";
import { snippets } from "./snippets.js";
import { trialOf } from "./trying.js";

export function connectPart(task) {
  return [calling(task)];
}

function calling(task) {
  const { info } = task;
  const about = info.active
    ? "This request uses whichever version is live."
    : `This request names version ${info.version}, so it keeps using that one.`;
  return card(
    "Call it from your code",
    `${about} It has the text and the options that you last tried in the overview.`,
    code(task),
    h("a", { href: "docs" }, "Read about every option in the API reference"),
  );
}

function code(task) {
  let request;
  try {
    request = trialOf(task).request();
  } catch (error) {
    return offer("warning", error.message, linkButton("Correct them in the overview", partLink(task.info)));
  }
  const decides = request.costs || request.target_precision || request.target_recall;
  return snippets(request, decides ? "decision" : task.info.kind === "multilabel" ? "labels" : "label");
}
