// Building elements. A string only ever becomes a text node, so users' text is never markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const pair of Object.entries(value)) element.style.setProperty(...pair);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return put(element, children);
}

/** Replace an element's children. Those that are null or false are left out. */
export function put(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child != null && child !== false) element.append(child);
  return element;
}

/** `name` may carry classes, as in "div.row.spread". */
export function h(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = fill(document.createElement(tag), attributes, children);
  if (classes.length) element.classList.add(...classes);
  return element;
}

export const s = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const card = (title, about, ...children) =>
  h("section.card.stack", null, h("div", null, h("h2", null, title), about && h("small", null, about)), children);

export const folded = (title, ...children) =>
  h("details", null, h("summary", null, title), h("div.stack", null, children));

export const foldedCard = (title, about, ...children) =>
  h("section.card", null, folded([h("h2", null, title), h("small", null, about)], children));

/** Unfold whatever hides a control, and move to it. */
export function reveal(control) {
  for (let fold = control.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  control.focus({ preventScroll: true });
  control.scrollIntoView({ block: "center" });
}

export const tile = (name, value, about) =>
  h("div.card.tile", null, h("small", null, name), h("strong", null, value), h("small", null, about));

export const field = (name, control) => h("label", null, name, control);

let described = 0;

/** A field with a sentence below it, which is read out as the control's description. */
export function explainedField(name, control, about) {
  const id = `about-${++described}`;
  control.setAttribute("aria-describedby", id);
  return h("div.stack.tight", null, field(name, control), h("small", { id }, about));
}

export const linkButton = (name, href, attributes) => h("a.button", { href, ...attributes }, name);
export const bullets = (sentences) =>
  sentences.length > 0 &&
  h(
    "ul.bullets",
    null,
    sentences.map((sentence) => h("li", null, sentence)),
  );

export const button = (name, onclick, attributes) => h("button", { type: "button", onclick, ...attributes }, name);
export const checkbox = (attributes) => h("input", { type: "checkbox", ...attributes });
export const beside = (control, ...name) => h("label.inline", null, control, h("span", null, name));
export const scrolling = (name, child) => h("div.scroll", { tabindex: 0, role: "group", "aria-label": name }, child);
export const longText = (text) => h("span.text", null, text.length > 400 ? `${text.slice(0, 400)}…` : text);

/** A name that may break anywhere, so that it never pushes a table's figures out of sight. */
export const wrapping = (name) =>
  h(
    "span.wrap",
    null,
    name.split(/(?<=[_/])/).map((part) => [part, h("wbr")]),
  );

/** A message with the controls that act on it. `kind` is "advice", "error" or "warning". */
export const offer = (kind, message, ...controls) =>
  h(`div.note.offer.${kind}`, kind === "error" ? { role: "alert" } : null, h("p", null, message), controls);

/** An answer, which is one label or a list of them. */
export function badges(answer) {
  const names = [answer].flat();
  return h(
    "span.badges",
    null,
    names.length ? names.map((name) => h("span.badge", null, name)) : h("small", null, "no label"),
  );
}

/** Each option is a value and, if that differs, its name. */
export function select(options, chosen, onchange) {
  const option = ([value, name = value]) => h("option", { value, selected: value === chosen }, name);
  return h("select", onchange && { onchange }, options.map(option));
}

export const labelChoice = (labels, chosen) =>
  select(
    labels.map((label) => [label]),
    chosen,
  );

/** A group of checkboxes. Its `chosen` lists the ticked names, in the order in which they were ticked. */
export function ticks(title, names, chosen, onchange) {
  const toggle = (name) => (event) => {
    group.chosen = event.target.checked ? [...group.chosen, name] : group.chosen.filter((each) => each !== name);
    onchange?.(group.chosen);
  };
  const boxes = names.map((name) =>
    beside(checkbox({ value: name, checked: chosen.includes(name), onchange: toggle(name) }), name),
  );
  const group = h("fieldset", null, h("legend", null, title), h("div.row.ticks", null, boxes));
  group.chosen = chosen.filter((name) => names.includes(name));
  return group;
}

/** Replace an element's children, and give the focus back to the control that takes the focused one's place. */
export function redraw(element, ...children) {
  const title = (control) => control.closest("fieldset, label")?.firstChild.textContent;
  const name = (control) => JSON.stringify([title(control), control.type === "checkbox" && control.value]);
  const focused = element.contains(document.activeElement) && name(document.activeElement);
  put(element, children);
  if (focused)
    [...element.querySelectorAll("input, select")]
      .find((control) => name(control) === focused)
      ?.focus({ preventScroll: true });
}

/** On a narrow screen, a table that `isStacked` shows each row as a list. */
export function table(name, header, rows, { isStacked } = {}) {
  const head = h(
    "thead",
    null,
    h(
      "tr",
      null,
      header.map((title) => h("th", { scope: "col" }, title)),
    ),
  );
  const body = h(
    "tbody",
    null,
    rows.map((row) =>
      h(
        "tr",
        null,
        row.map((cell, place) => h("td", { "data-title": header[place] }, cell)),
      ),
    ),
  );
  return scrolling(name, h(isStacked ? "table.stacked" : "table", null, head, body));
}

/** Put a file into a file input, as if it had been chosen. */
export function setFile(input, file) {
  const transfer = new DataTransfer();
  if (file) transfer.items.add(file);
  input.files = transfer.files;
}
