// The labelling screen: one text at a time, by keyboard. Nothing here waits for the server.

import { failure } from "./acting.js";
import { everything, taskPath } from "./api.js";
import { disagreement } from "./correcting.js";
import { badges, button, h, linkButton, offer, put } from "./dom.js";
import { Drafting } from "./drafting.js";
import { canBeLabelled } from "./facts.js";
import { counted } from "./format.js";
import { isLabeller } from "./identity.js";
import { HOME, reload, taskLink } from "./navigation.js";
import { Picker } from "./picker.js";
import { addingTexts } from "./pool.js";
import { RESERVED_MS, TextQueue } from "./queue.js";
import { saveLabels } from "./saving.js";
import { interfaceOf } from "./shapes.js";

let screen = null;
addEventListener("keydown", (event) => screen?.element.isConnected && screen.press(event));

const briefly = ({ fields }) => Object.values(fields).join(" / ").slice(0, 200);

/** Resolves to the screen, or to nothing if the task's texts cannot be labelled. */
async function screenFor(id) {
  if (isLabeller()) {
    const shape = await interfaceOf(id);
    return shape.fields.length > 0 && shape.labels.length > 0 && new Labelling(shape);
  }
  const { items: all } = await everything(taskPath(id, "versions"));
  const active = all.find((each) => each.active);
  if (!canBeLabelled(active)) return null;
  const { fields } = await interfaceOf(id, active.version);
  return new Labelling({ ...active, fields }, new Drafting(all));
}

export async function labellingView(id) {
  const own = await screenFor(id);
  const back = isLabeller() ? linkButton("Back to your tasks", HOME) : linkButton("Back to the task", taskLink(id));
  const head = h("div.row.spread", null, h("h1", null, `Labelling ${id}`), back);
  if (!own) return [head, offer("warning", "Labelling needs a live version that reads texts and has fixed labels.")];
  // Only a view that is shown takes the keys, since one that was left while it loaded is never shown.
  const onshown = () => {
    screen = own;
    own.focus();
  };
  return [head, h("div.labelling", { onshown }, own.element, own.drafting?.element)];
}

class Labelling {
  // Each step holds a text, and its `names` and `saving` unless it was skipped.
  #steps = [];
  #shown = null;
  #text = h("div.specimen", { tabindex: 0, role: "group", "aria-label": "The text", "aria-live": "polite" });
  #origin = h("div.row");
  #waiting = h("div.stack");
  #last = h("div.row.whole");
  #counts = h("div.stack.tight", { role: "group", "aria-label": "Progress" });
  #news = h("div.stack", { "aria-live": "polite" });
  #relabelled = offer(
    "advice",
    "The task's labels have changed since you began. Your answers keep the meaning that they have here.",
    button("Show the new labels", reload),
  );
  #isPaused = false;
  #idle = null;

  /** Without `drafting`, the person may only label, and can neither fit nor add texts. */
  constructor(active, drafting) {
    // The labels on the screen stay those of this version, whichever becomes active.
    Object.assign(this, { drafting, version: active });
    this.queue = new TextQueue(active, () => this.#draw());
    this.picker = new Picker(active, (names) => this.#answer(names));
    const control = (name, [key, sign = key], act, attributes) =>
      button([name, " ", h("kbd", { "aria-hidden": "true" }, sign)], (event) => event.detail < 2 && act(), {
        "aria-keyshortcuts": key,
        ...attributes,
      });
    const { isSeveral, isSearched } = this.picker;
    this.answers = h(
      "div.row",
      null,
      isSeveral && control("Save", ["Enter"], () => this.picker.submit(), { class: "primary" }),
      control("None of these", ["-"], () => this.#answer([])),
      control("Skip", ["ArrowRight", "→"], () => this.#skip()),
    );
    this.undoing = control("Undo", ["ArrowLeft", "←"], () => this.#undo());
    const verb = isSeveral ? "tick" : "choose";
    const help = isSearched
      ? `Type to search, move with ↑ and ↓, and press Enter to ${verb} a label.`
      : `Press a label's number to ${verb} it, or move with ↑ and ↓ and press Enter.`;
    this.work = h(
      "div.stack",
      null,
      this.#origin,
      this.#text,
      this.picker.element,
      h("small.keys", null, help, isSeveral && " With no label highlighted, Enter saves."),
    );
    this.adding = h("div", null, drafting && addingTexts(active, () => this.queue.fill()));
    this.element = h(
      "section.card.stack",
      { tabindex: -1, "aria-label": "Labelling" },
      this.#counts,
      this.#relabelled,
      this.work,
      this.#waiting,
      this.adding,
      h("div.row.spread", null, this.answers, this.undoing),
      this.#last,
      this.#news,
    );
    this.queue.fill();
    this.#draw();
  }

  focus() {
    (this.#shown ? this.picker.control : this.element).focus({ preventScroll: true });
  }

  press(event) {
    const { key, target } = event;
    const isOwn = target === this.picker.search;
    if (event.isComposing || event.altKey || (!isOwn && target.closest("dialog, form"))) return;
    if (key === "Enter" && target.closest("a, button")) return;
    const isCommand = event.ctrlKey || event.metaKey;
    const isVertical = key === "ArrowUp" || key === "ArrowDown";
    // The arrows scroll a long text while it has the focus.
    if (isVertical && target === this.#text) return;
    const action = isCommand ? key === "z" && this.#actionOf("ArrowLeft") : this.#actionOf(key);
    if (action) {
      event.preventDefault();
      // A key that is held down must not label texts that nobody has read.
      if (!event.repeat || isVertical) action();
    } else if (this.#shown && this.picker.isSearched && !isCommand && /^\S$/u.test(key)) this.focus();
  }

  #actionOf(key) {
    if (!this.picker.isTyping) {
      if (key === "ArrowLeft") return () => this.#undo();
      if (key === "ArrowRight" && this.#shown) return () => this.#skip();
      if (key === "-" && this.#shown) return () => this.#answer([]);
    }
    return this.#shown && this.picker.actionOf(key);
  }

  #answer(names) {
    const [text] = this.queue.texts;
    const saving = saveLabels(this.version, text, names);
    this.queue.tally.add(1, saving.saved);
    this.queue.next();
    put(this.#news);
    saving.saved.then((answer) => {
      if (answer.earlier) put(this.#news, h("small.brief", null, briefly(text)), disagreement(answer));
      this.drafting?.added();
      if (!this.#shown && !this.queue.isFetching) this.drafting?.catchUp();
    });
    this.#steps.push({ text, names, saving });
    this.#draw();
    this.focus();
  }

  #skip() {
    this.#steps.push({ text: this.queue.next() });
    this.#draw();
    this.focus();
  }

  #undo() {
    const step = this.#steps.pop();
    if (!step) return;
    if (step.saving)
      this.queue.tally.add(
        -1,
        step.saving.undo().then(() => this.drafting?.removed()),
      );
    this.queue.putBack(step.text);
    this.#isPaused = false;
    put(this.#news);
    this.#draw();
    if (step.names) this.picker.reset(step.names);
    this.focus();
  }

  #showSkipped() {
    this.queue.putBack(...this.#steps.filter(({ names }) => !names).map(({ text }) => text));
    this.#steps = this.#steps.filter(({ names }) => names);
    this.queue.refresh();
    this.#draw();
  }

  /** A text is put away once it has waited too long. No other is fetched, since nobody may be there to label it. */
  #pause() {
    this.#isPaused = true;
    if (this.element.isConnected) this.#draw();
  }

  #resume() {
    this.#isPaused = false;
    this.queue.refresh();
    this.#draw();
    this.focus();
  }

  #draw() {
    const text = this.#isPaused ? undefined : this.queue.texts[0];
    this.#relabelled.hidden = !this.queue.isRelabelled;
    const hadFocus = this.element.contains(document.activeElement);
    const isEnd = !text && !this.#isPaused && !this.queue.isFetching && !this.queue.error;
    [this.work.hidden, this.answers.hidden, this.adding.hidden] = [!text, !text, !isEnd];
    put(this.#waiting, !text && this.#whyNone());
    this.#drawProgress();
    if (isEnd) this.drafting?.catchUp();
    if (text === this.#shown) return;
    this.#shown = text;
    clearTimeout(this.#idle);
    if (text) this.#idle = setTimeout(() => this.#pause(), RESERVED_MS);
    if (text) this.#drawText(text);
    else this.picker.reset([]);
    if (hadFocus) this.focus();
  }

  #drawText({ fields, sampling, guess }) {
    const entries = Object.entries(fields);
    put(
      this.#text,
      entries.map(([name, value]) => h("p", null, entries.length > 1 && h("small", null, name), value)),
    );
    this.#text.scrollTop = 0;
    const isRandom = sampling === "random";
    put(
      this.#origin,
      isRandom
        ? h("small", null, "This text was drawn at random to measure accuracy, so the guess is hidden.")
        : [h("small", null, "This text was chosen to teach it.", guess && " Its guess:"), guess && badges(guess)],
    );
    this.picker.reset(guess ?? []);
  }

  #whyNone() {
    const { isFetching, error, answer } = this.queue;
    const again = () => {
      this.queue.fill();
      this.#draw();
      this.focus();
    };
    if (this.#isPaused)
      return offer(
        "advice",
        "You have been away, so someone else may have labelled the texts that were waiting for you.",
        button("Continue with fresh texts", () => this.#resume()),
      );
    if (isFetching) return h("p.quiet", null, "Finding texts to label…");
    if (error) return failure(error, null, button("Try again", again));
    const skipped = this.#steps.filter(({ names }) => !names).length;
    const reason = skipped ? "has a label or was skipped" : "has a label";
    return offer(
      "advice",
      [
        answer.pool_size ? `Every text ${reason}.` : "The task has no unlabelled texts.",
        this.drafting && " Add some to go on.",
      ],
      skipped > 0 && button(`Go back to ${counted(skipped, "skipped text")}`, () => this.#showSkipped()),
    );
  }

  #drawProgress() {
    const last = this.#steps.at(-1);
    this.undoing.disabled = !last;
    put(
      this.#last,
      last && [
        h("small.brief", null, `Last: ${briefly(last.text)}`),
        badges(last.names ? (last.names.length ? last.names : "none of these") : "skipped"),
      ],
    );
    put(this.#counts, this.queue.tally.show(this.#steps.filter(({ names }) => names).length));
  }
}
