// Keeping a share of the inputs that a task predicts for.

import { acting, later } from "./acting.js";
import { call, get, taskPath } from "./api.js";
import { percentInput } from "./asking.js";
import { confirmedWithNote } from "./confirming.js";
import { button, card, field, h, put } from "./dom.js";
import { counted, percent } from "./format.js";

export function loggingCard(info) {
  const [path, problem, status] = [
    taskPath(info.task_id, "logging"),
    h("div.stack"),
    h("div.stack", { role: "status" }),
  ];
  const share = percentInput({ min: 0.001, max: 100, step: "any", required: true });
  const days = h("input", { type: "number", min: 0.01, step: "any", required: true });
  const [saving, stopping] = [h("button.primary"), button("Stop keeping inputs", acting(problem, stop))];

  function show(found) {
    const isOn = found.share > 0;
    [share.value, days.value] = [isOn ? Number((100 * found.share).toPrecision(6)) : 100, found.days];
    [saving.textContent, stopping.hidden] = [isOn ? "Save these settings" : "Start keeping inputs", !isOn];
    put(status, describe(found));
  }

  async function change(body, question, explanation) {
    const note = await confirmedWithNote(question, explanation);
    if (note) show(await call("PUT", note.addTo(path), body));
  }

  function start() {
    const body = { share: share.value / 100, days: Number(days.value) };
    return change(
      body,
      { title: `Keep ${percent(body.share)} of the inputs of ${info.task_id}?`, action: "Keep them" },
      `The server will store their whole texts, and anyone who labels this task may read them. An input that gets no label is removed after ${counted(body.days, "day")}.`,
    );
  }

  function stop() {
    const explanation = "No new input will be kept, so the accuracy on live traffic will go out of date.";
    return change({ share: 0 }, { title: "Stop keeping inputs?", action: "Stop" }, explanation);
  }

  const form = h(
    "form.row.ends",
    { onsubmit: acting(problem, start) },
    field("Share of inputs to keep, in percent", share),
    field("Days to keep each one", days),
    saving,
    stopping,
  );
  return card(
    "Keep live inputs",
    "Kept inputs become the task's unlabelled texts. With them you can measure live accuracy, and try a new version before it goes live.",
    later(
      get(path).then((found) => {
        show(found);
        return [status, form, problem];
      }),
    ),
  );
}

function describe({ share, days, n_rows: rows, is_full: isFull }) {
  const state = share
    ? `It keeps ${percent(share)} of inputs for ${counted(days, "day")}.`
    : "This is off, so no new input is kept.";
  return [
    h("p", null, state, (share > 0 || rows > 0) && ` It holds ${counted(rows, "input")} now.`),
    isFull &&
      h(
        "p.note",
        null,
        "There is no room for more, so new inputs are not being kept. Keep a smaller share, or keep them for fewer days.",
      ),
  ];
}
