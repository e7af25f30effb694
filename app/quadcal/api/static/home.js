// The first view, where a new classifier starts from a file.

import { acting } from "./acting.js";
import { get, root } from "./api.js";
import { button, h } from "./dom.js";
import { reload } from "./navigation.js";
import { returnedState } from "./sent.js";
import { Upload } from "./upload.js";

// The view keeps its work while other views are shown, until a fit starts from it.
let [view, isFilled] = [null, false];
addEventListener("beforeunload", (event) => isFilled && event.preventDefault());

function forget() {
  [view, isFilled] = [null, false];
}

export async function uploadView() {
  const state = returnedState();
  if (!view || state) view = build((await get("methods")).items, state);
  return view;
}

function build(methods, state) {
  const upload = new Upload(methods, forget);
  const [problem, name] = [
    h("div.stack"),
    h("strong", null, "Drop a file of texts, with or without labels, or choose one"),
  ];
  function showFile(file) {
    drop.classList.add("filled");
    [name.textContent, afresh.hidden, isFilled] = [file.name, false, true];
  }
  function take(file) {
    if (!file) return;
    showFile(file);
    upload.take(file);
  }
  const input = h("input.unseen", {
    type: "file",
    onchange: () => take(input.files[0]),
    onclick: () => (input.value = ""),
  });
  const over = (on) => () => drop.classList.toggle("over", on);
  const ondrop = (event) => {
    over(false)();
    take(event.dataTransfer.files[0]);
  };
  const formats = h(
    "small",
    null,
    "CSV, TSV, Excel, JSON, or a text on each line. Any number of labelled rows will do, even none.",
  );
  const drop = h("label.drop", { ondragover: over(true), ondragleave: over(false), ondrop }, name, formats, input);
  const sample = async () => take(new File([await (await fetch(`${root}static/tickets.csv`)).blob()], "tickets.csv"));
  const clear = () => {
    forget();
    reload();
  };
  const afresh = button("Clear the form", clear, { hidden: true });
  if (state) {
    showFile(state.reading.file);
    upload.state = state;
  }
  return [
    h(
      "div.row.spread",
      null,
      h(
        "div",
        null,
        h("h1", null, "New classifier"),
        h("p.quiet", null, "Show it examples, and see how far you can trust it."),
      ),
      afresh,
    ),
    h(
      "section.card.stack",
      null,
      drop,
      h(
        "div.row",
        null,
        button("Use the sample", acting(problem, sample)),
        h("small", null, "200 support tickets, written and labelled by a language model."),
      ),
      problem,
    ),
    upload.element,
  ];
}
