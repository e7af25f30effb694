// Choosing the method of a new classifier.

import { field, h, select } from "./dom.js";
import { methodName } from "./terms.js";

const FAVOURITES = {
  auto: "The default, for any number of examples. It blends QuadCal with the labels' names and what the model and sentence encoders make of each text.",
  quadcal: "The smallest and simplest. It corrects the model's own scores for the labels.",
};

/** Returns the controls as `element`, the method's name as `chosen()`, and `choose`, which sets it. */
export function methodChoice(methods, onchange) {
  const others = methods.filter(({ name, kinds }) => kinds.includes("classification") && !(name in FAVOURITES));
  const [other, about] = [select(others.map((method) => [method.name, methodName(method.name)])), h("small")];
  const more = h("div.stack", { hidden: true }, field("Which method", other), about);
  const option = (value, ...children) =>
    h(
      "label.inline.option",
      null,
      h("input", { type: "radio", name: "method", value, checked: value === "auto" }),
      h("span", null, children),
    );
  const ticked = () => element.querySelector("input:checked").value;
  function describe() {
    more.hidden = ticked() !== "other";
    about.textContent = others.find((method) => method.name === other.value).description;
  }
  function changed() {
    describe();
    onchange();
  }
  const element = h(
    "fieldset.stack",
    { "aria-label": "Method", onchange: changed },
    Object.entries(FAVOURITES).map(([name, text]) =>
      option(name, h("strong", null, methodName(name)), " ", h("small", null, text)),
    ),
    option("other", h("strong", null, "Another published method")),
    more,
    h("small", null, "The report ranks the others too, and changing later needs no new upload."),
  );
  function choose(name) {
    const isOther = !(name in FAVOURITES);
    element.querySelector(`input[value=${isOther ? "other" : name}]`).checked = true;
    if (isOther) other.value = name;
    describe();
  }
  return { element, choose, chosen: () => (more.hidden ? ticked() : other.value) };
}
