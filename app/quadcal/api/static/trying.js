// Typing an input and seeing its prediction. An answer stays only as long as the request that it belongs to.

import { acting } from "./acting.js";
import { notes } from "./advice.js";
import { answer } from "./answer.js";
import { call } from "./api.js";
import { Asking } from "./asking.js";
import { correcting } from "./correcting.js";
import { button, card, field, h, offer, put, reveal } from "./dom.js";
import { lines } from "./format.js";
import { refitButton } from "./job.js";
import { reload, taskLink } from "./navigation.js";
import { snippets } from "./snippets.js";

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

/** Besides its `element`, it returns `ask`, which sets options of the request, and `fill`, which tries an input. */
export function trying(info, active, { onpredict, onfeedback }) {
  const names = info.prompt ? [...info.fields, ...(info.kind === "choice" ? ["choices"] : [])] : textless(info);
  const tokens = info.features?.find((each) => each.name === "log_probs")?.categories ?? info.labels;
  const start = (name) =>
    name === "log_probs" ? JSON.stringify(Object.fromEntries(tokens.map((label) => [label, -1]))) : "";
  const boxes = names.map(() => h("textarea", { rows: Math.max(4 - names.length, 1), required: names.length === 1 }));
  for (const [place, name] of names.entries()) boxes[place].value = typed.get(`${info.task_id} ${name}`) ?? start(name);
  const [result, code, asking] = [h("div.stack", { "aria-live": "polite" }), snippets(), new Asking(info, changed)];
  let turn = 0;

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

  function changed() {
    turn += 1;
    put(result);
    for (const [place, name] of names.entries())
      if (name !== "log_probs") typed.set(`${info.task_id} ${name}`, boxes[place].value);
    try {
      const asked = request();
      const decides = asked.costs || asked.target_precision || asked.target_recall;
      code.show(asked, decides ? "decision" : info.kind === "multilabel" ? "labels" : "label");
    } catch {
      // Scores that are half typed leave the last call that was whole.
    }
  }

  async function predict() {
    const [own, asked] = [turn, request()];
    const {
      version,
      predictions: [prediction],
      warnings,
    } = await call("POST", "predict", asked);
    onpredict?.();
    if (own !== turn) return;
    const isOwn = version === info.version;
    put(
      result,
      !isOwn &&
        offer(
          "warning",
          `Version ${version} gave this answer, because it has become active since this page was loaded.`,
          location.hash === taskLink(info.task_id)
            ? button(`Show version ${version}`, reload)
            : h("a.button", { href: taskLink(info.task_id) }, `Show version ${version}`),
        ),
      answer(prediction, isOwn && Boolean(info.student)),
      notes(warnings),
      asking.canExplain && !asked.explain && h("div.row", null, button("Why this answer?", explain)),
      isOwn && onfeedback && active?.kind === info.kind && correcting(info, asked.inputs[0], prediction, onfeedback),
    );
  }

  function explain() {
    asking.set({ explain: true });
    boxes[0].focus();
    form.requestSubmit();
  }

  function ask(settings) {
    asking.set(settings);
    asking.element.open = true;
    reveal(boxes[0]);
  }

  function fill(input) {
    for (const [place, name] of names.entries()) boxes[place].value = input[name];
    changed();
    reveal(boxes[0]);
    form.requestSubmit();
  }

  const remedy = (error) => error.code === "model_mismatch" && refitButton("Refit on this model", info, {}, result);
  const onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit();
  const title = (name) => (Object.hasOwn(TITLES, name) ? TITLES[name] : name[0].toUpperCase() + name.slice(1));
  const form = h(
    "form.stack",
    { onsubmit: acting(result, predict, remedy), onkeydown, oninput: changed },
    names.map((name, place) => field(title(name), boxes[place])),
    asking.element,
    h("div.row", null, h("button.primary", null, "Predict")),
  );
  // A folded control cannot show why it is not valid.
  form.addEventListener("invalid", (event) => reveal(event.target), true);
  changed();
  return { ask, fill, element: h("div.pair", null, card("Try it", null, form, result), code.element) };
}
