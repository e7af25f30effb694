// Naming a new classifier. A fit under a name that is in use replaces nothing unless the user says so.

import { get, taskPath } from "./api.js";
import { checkbox, explainedField, h } from "./dom.js";
import { quoted } from "./format.js";
import { identity } from "./identity.js";
import { isOpen } from "./sidebar.js";

const NAME_RULE =
  "Use up to 64 lower-case letters, digits, dots, hyphens and underscores, and start with a letter or a digit.";

/** The rule for a name, with the limits of the user's key. */
export function nameRule() {
  const patterns = identity().tasks;
  if (patterns.includes("*")) return NAME_RULE;
  return `${NAME_RULE} Your key may use only names that match ${patterns.map(quoted).join(" or ")}.`;
}

export const nameInput = (attributes) =>
  h("input", {
    required: true,
    pattern: "[a-z0-9][a-z0-9._\\-]{0,63}",
    title: NAME_RULE,
    ...attributes,
  });

export const nameAfter = (file) =>
  file.name
    .toLowerCase()
    .replace(/\.[^.]*$/, "")
    .replace(/[^a-z0-9._-]+/g, "-")
    .replace(/^[^a-z0-9]+/, "")
    .slice(0, 64) || "task";

export const taskExists = (name) =>
  get(taskPath(name, "versions?limit=1")).then(
    () => true,
    (error) => (error.status === 404 ? false : Promise.reject(error)),
  );

export class Naming {
  #isTyped = false;
  #unanswered = null;
  #activate = checkbox();
  #said = h("span");
  #again = h("label.inline.note", { hidden: true }, this.#activate, this.#said);
  #fresh = h("small", null, "A new task's first version goes live as soon as it is fitted.");

  constructor() {
    const oninput = () => {
      [this.#isTyped, this.#again.hidden, this.#activate.checked] = [true, true, false];
      this.#fresh.hidden = true;
    };
    this.input = nameInput({ oninput, onchange: () => this.#preview() });
    this.element = [h("div.narrow", null, explainedField("Name", this.input, nameRule())), this.#again, this.#fresh];
  }

  get state() {
    return { name: this.input.value, activate: this.#activate.checked };
  }

  set state({ name, activate }) {
    [this.input.value, this.#activate.checked, this.#isTyped] = [name, activate, true];
    this.#preview();
  }

  /** Name it after the file, unless the user has named it. */
  suggest(file) {
    const name = this.#isTyped ? this.input.value : nameAfter(file);
    if (name !== this.input.value) this.#activate.checked = false;
    this.input.value = name;
    return this.#preview();
  }

  /** Give `send` the request's keys. The name is looked up again, since another fit may have taken it. */
  async sendWith(send) {
    const name = this.input.value;
    // An attempt that got no answer may have taken the name itself, so it is repeated as it was.
    const isFree = this.#unanswered === name || !(await this.#lookUp());
    this.#unanswered = null;
    await send({ task_id: name, activate: isFree || this.#activate.checked }).catch((error) => {
      if (isFree && error.status >= 500) this.#unanswered = name;
      throw error;
    });
  }

  /** A failure here is met again, and shown, when the fit is started. */
  async #preview() {
    if (this.input.validity.valid) await this.#lookUp().catch(() => null);
  }

  async #lookUp() {
    const name = this.input.value;
    const [exists, jobs] = await Promise.all([taskExists(name), get(`jobs?task_id=${name}`)]);
    const isTaken = exists || jobs.items.some(isOpen);
    if (name === this.input.value) {
      [this.#again.hidden, this.#fresh.hidden] = [!isTaken, isTaken];
      const reason = exists ? "This task exists" : "A fit with this name is under way";
      this.#said.textContent = `${reason}, so this one will be a further version. Tick this to make it live at once.`;
    }
    return isTaken;
  }
}
