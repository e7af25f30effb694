// Typing an input and seeing its prediction. An answer stays only as long as the request that it belongs to.

import { questionForm, touch } from "./acting.js";
import { notes } from "./advice.js";
import { answer } from "./answer.js";
import { call } from "./api.js";
import { Asking } from "./asking.js";
import { correcting } from "./correcting.js";
import { button, card, field, h, offer, reveal } from "./dom.js";
import { canExplain, explaining } from "./explaining.js";
import { lines } from "./format.js";
import { kept } from "./kept.js";
import { modelRefitButton } from "./mismatch.js";
import { go, partLink, taskLink } from "./navigation.js";

// This maps a task and a field to what was typed there, so that it is still there in the task's other versions.
const typed = new Map();

function readScores(text) {
  try {
    return JSON.parse(text);
  } catch {
    throw new Error('The scores must be JSON that maps each label to a number, as in {"spam": -0.2}.');
  }
}

const READERS = { choices: lines, log_probs: readScores };
const TITLES = { choices: "Choices, one on each line", log_probs: "Scores" };

/** A task that reads no text takes its features, of which one may be `log_probs`, or else only those. */
const textless = (info) => info.features?.map((each) => each.name) ?? ["log_probs"];

/** The version's card for trying inputs, which is the same whichever part of the task asks for it. */
export const trialOf = (task) => kept(task, "trial", () => trying(task));

/** A function that goes to that card, and sets options of its request. */
export const askInTrial = (task) => async (settings) => {
  await go(partLink(task.info));
  trialOf(task).ask(settings);
};

/**
 * Besides its `element`, it returns `request`, `ask`, which sets options of that, and `fill`, which tries an input.
 * The element sends the event "tried" after each prediction or correction.
 */
function trying({ info, active }) {
  const names = info.prompt ? [...info.fields, ...(info.kind === "choice" ? ["choices"] : [])] : textless(info);
  const tokens = info.features?.find((each) => each.name === "log_probs")?.categories ?? info.labels;
  const start = (name) =>
    name === "log_probs" ? JSON.stringify(Object.fromEntries(tokens.map((label) => [label, -1]))) : "";
  const boxes = names.map(() => h("textarea", { rows: Math.max(4 - names.length, 1), required: names.length === 1 }));
  for (const [place, name] of names.entries()) boxes[place].value = typed.get(`${info.task_id} ${name}`) ?? start(name);
  const [result, asking] = [h("div.stack", { "aria-live": "polite" }), new Asking(info, () => touch(form))];
  const announce = () => form.dispatchEvent(new Event("tried", { bubbles: true }));

  function request() {
    const read = (name, text) => (Object.hasOwn(READERS, name) ? READERS[name](text) : text);
    // A single field cannot be tried while it is empty, so only then does the code hold a placeholder.
    const row = Object.fromEntries(
      names.map((name, place) => [
        name,
        read(name, boxes[place].value || (names.length === 1 ? "Your text here" : "")),
      ]),
    );
    return {
      task_id: info.task_id,
      inputs: [names.join() === "text" ? row.text : row],
      ...(!info.active && { version: info.version }),
      ...asking.settings(),
    };
  }

  function remember() {
    for (const [place, name] of names.entries())
      if (name !== "log_probs") typed.set(`${info.task_id} ${name}`, boxes[place].value);
  }

  async function predict() {
    const asked = request();
    const { version, predictions, warnings } = await call("POST", "predict", asked);
    announce();
    const [isOwn, [prediction]] = [version === info.version, predictions];
    return [
      !isOwn &&
        offer(
          "warning",
          `Version ${version} gave this answer, because it has gone live since this page was loaded.`,
          button(`Show version ${version}`, () => go(taskLink(info.task_id))),
        ),
      answer(prediction, isOwn && Boolean(info.student)),
      notes(warnings),
      canExplain(info) && explaining({ ...asked, version }),
      isOwn &&
        info.labels.length > 0 &&
        active?.kind === info.kind &&
        correcting(info, asked.inputs[0], prediction, announce),
    ];
  }

  function ask(settings) {
    asking.set(settings);
    asking.element.open = true;
    reveal(boxes[0]);
  }

  function fill(input) {
    for (const [place, name] of names.entries()) boxes[place].value = input[name];
    touch(form);
    reveal(boxes[0]);
    form.requestSubmit();
  }

  const remedy = (error) => error.code === "model_mismatch" && modelRefitButton(info, result);
  const onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit();
  const title = (name) => (Object.hasOwn(TITLES, name) ? TITLES[name] : name[0].toUpperCase() + name.slice(1));
  const form = questionForm(
    { place: result, waiting: "Predicting…", ask: predict, remedy },
    names.map((name, place) => field(title(name), boxes[place])),
    asking.element,
    h("div.row", null, h("button.primary", null, "Predict")),
  );
  form.addEventListener("keydown", onkeydown);
  form.addEventListener("input", remember);
  return { request, ask, fill, element: card("Try it", null, h("div.trial", null, form, result)) };
}
