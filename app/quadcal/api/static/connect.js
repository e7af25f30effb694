// Connecting an application to a task.

import { card, foldedCard, h, linkButton, offer } from "./dom.js";
import { loggingCard } from "./logging.js";
import { partLink } from "./navigation.js";
import { feedbackSnippets, predictSnippets } from "./snippets.js";
import { trialOf } from "./trying.js";

export function connectPart(task) {
  const { info, active } = task;
  const request = triedRequest(task);
  return [
    calling(info, request),
    active?.labels.length > 0 && [loggingCard(active), request && info.active && answering(info, request)],
  ];
}

/** There is none while the scores in the overview are half typed. */
function triedRequest(task) {
  try {
    return trialOf(task).request();
  } catch {
    return null;
  }
}

function calling(info, request) {
  const about = info.active
    ? "This request uses whichever version is live."
    : `This request names version ${info.version}, so it keeps using that one.`;
  const decides = request?.costs || request?.target_precision || request?.target_recall;
  return card(
    "Call it from your code",
    `${about} It has the text and the options that you last typed in the overview.`,
    request
      ? predictSnippets(request, decides ? "decision" : info.kind === "multilabel" ? "labels" : "label")
      : offer(
          "warning",
          "The scores that you typed in the overview are not JSON.",
          linkButton("Correct them", partLink(info)),
        ),
    h("a", { href: "docs" }, "Read about every option in the API reference"),
  );
}

function answering({ task_id: id, kind, labels: [label] }, { inputs: [input] }) {
  return foldedCard(
    "Send back the right answers",
    "Give each input an ID. If the input was kept, that ID and the right label are all that you need to send later.",
    feedbackSnippets(
      id,
      { id: "row-1", ...(typeof input === "string" ? { text: input } : input) },
      kind === "multilabel" ? { labels: [label] } : { label },
    ),
  );
}
