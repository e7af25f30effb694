// Building elements. A string only ever becomes a text node, so users' text is never markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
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

/** Rounding never makes it look certain, or impossible. */
export function percent(share) {
  if (share == null) return "–";
  if (share > 0 && share < 0.005) return "<1%";
  return share >= 0.995 && share < 1 - 1e-12 ? ">99%" : `${Math.round(100 * share)}%`;
}

export const interval = (estimate) => `${percent(estimate.low)} to ${percent(estimate.high)}`;
export const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const taskLink = (id, version) => `#/tasks/${encodeURIComponent(id)}${version ? `/${version}` : ""}`;

export const card = (title, about, ...children) =>
  h("section.card.stack", null, h("div", null, h("h2", null, title), about && h("small", null, about)), children);

export const field = (name, control) => h("label", null, name, control);
export const failure = (error) => h("p.note.error", { role: "alert" }, error.message);
export const notes = (warnings) => h("div.stack", null, warnings.map((each) => h("p.note", null, each.detail)));
export const scrolling = (name, child) => h("div.scroll", { tabindex: 0, role: "group", "aria-label": name }, child);
export const longText = (text) => h("span.text", null, text.length > 400 ? `${text.slice(0, 400)}…` : text);

export function select(options, chosen, onchange) {
  const option = ([value, name = value]) => h("option", { value, selected: value === chosen }, name);
  return h("select", onchange && { onchange }, options.map(option));
}

export function table(name, header, rows) {
  const head = h("thead", null, h("tr", null, header.map((title) => h("th", { scope: "col" }, title))));
  const body = h("tbody", null, rows.map((row) => h("tr", null, row.map((cell) => h("td", null, cell)))));
  return scrolling(name, h("table", null, head, body));
}

/** An event handler that runs once at a time, and shows any failure in `place`. */
export function acting(place, work) {
  let busy = false;
  return async (event) => {
    event?.preventDefault();
    if (busy) return;
    const control = event?.submitter ?? event?.currentTarget;
    busy = true;
    control?.setAttribute("aria-busy", "true");
    try {
      await work(event);
    } catch (error) {
      put(place, failure(error));
    } finally {
      busy = false;
      control?.removeAttribute("aria-busy");
    }
  };
}

/** A place that is filled when `content` arrives. */
export function later(content) {
  const place = h("div.stack", null, h("p.quiet", null, "Loading…"));
  content.then((children) => put(place, children), (error) => put(place, h("p.quiet", null, error.message)));
  return place;
}
