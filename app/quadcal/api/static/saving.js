// Saving labels as feedback and taking them back. A request that fails stays in sight, on every view, until it succeeds.

import { Answer } from "./answering.js";
import { button, offer, put } from "./dom.js";
import { counted } from "./format.js";

const [FIRST_WAIT_MS, LONGEST_WAIT_MS] = [500, 15_000];
const notice = document.querySelector("#unsaved");
const unfinished = new Set();

/**
 * Save `names`, which are labels of the version `shown`, for a text. `saved` resolves to the `Answer`, and the result
 * of `undo()` to nothing, once the server has agreed.
 */
export function saveLabels(shown, { fields, id, sampling }, names) {
  const answer = new Answer(shown, { ...fields, id }, names, sampling);
  const text = Object.values(fields).join(" / ").slice(0, 60);
  const saving = persist(`The label of “${text}” is not saved yet.`, () => answer.send());
  async function undo() {
    // A request that got no answer may have been stored, so it is seen through before it is taken back.
    saving.giveUpIfRefused();
    await saving.ended;
    await persist(`The label of “${text}” is not taken back yet.`, () => answer.undo()).ended;
  }
  return { saved: saving.ended.then(() => answer), undo };
}

/** Repeat `send` until it succeeds or is given up. If the server refuses it, the user decides which. */
function persist(about, send) {
  const request = { about };
  function giveUp() {
    request.isGivenUp = true;
    request.wake?.();
  }
  async function repeat() {
    unfinished.add(Object.assign(request, { giveUp }));
    for (let wait = FIRST_WAIT_MS; !request.isGivenUp; wait = Math.min(2 * wait, LONGEST_WAIT_MS)) {
      request.error = await send().then(
        () => null,
        (error) => error,
      );
      if (!request.error || request.isGivenUp || (request.isUnwanted && !mayPass(request))) break;
      showFailures();
      await new Promise((resolve) => {
        request.wake = resolve;
        if (mayPass(request)) setTimeout(resolve, wait);
      });
    }
    unfinished.delete(request);
    showFailures();
  }
  function giveUpIfRefused() {
    request.isUnwanted = true;
    if (request.error && !mayPass(request)) giveUp();
  }
  return { ended: repeat(), giveUpIfRefused };
}

const mayPass = ({ error }) => error.status >= 429;

function showFailures() {
  const failed = [...unfinished].filter(({ error }) => error);
  const refused = failed.filter((request) => !mayPass(request));
  const first = refused[0] ?? failed[0];
  const message =
    first &&
    [
      first.about,
      first.error.message,
      failed.length > 1 && `In all, ${counted(failed.length, "change")} are waiting.`,
      !refused.length && "Keep this tab open, and it will keep trying.",
    ]
      .filter(Boolean)
      .join(" ");
  // Drawing the same message again would take the focus from its buttons.
  if (message === notice.querySelector("p")?.textContent) return;
  function retry() {
    for (const request of unfinished) request.wake?.();
  }
  put(
    notice,
    first && offer("error", message, button("Try again now", retry), refused[0] && button("Discard it", first.giveUp)),
  );
}

addEventListener("beforeunload", (event) => unfinished.size > 0 && event.preventDefault());
