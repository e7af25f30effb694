// A request to predict, written for curl and for Python.

import { root } from "./api.js";
import { button, card, h } from "./dom.js";
import { apiKey } from "./key.js";

const shell = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function python(value) {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (Array.isArray(value)) return `[${value.map(python).join(", ")}]`;
  if (typeof value !== "object") return JSON.stringify(value);
  return `{${Object.entries(value)
    .map((pair) => pair.map(python).join(": "))
    .join(", ")}}`;
}

const WRITERS = {
  curl: (body) =>
    [
      `curl ${shell(`${root}predict`)}`,
      apiKey() && '-H "Authorization: Bearer $QUADCAL_API_KEY"',
      "-H 'Content-Type: application/json'",
      `-d ${shell(JSON.stringify(body))}`,
    ]
      .filter(Boolean)
      .join(" \\\n  "),
  Python({ task_id: id, inputs, ...settings }, answer) {
    const values = [
      python(id),
      python(inputs),
      ...Object.entries(settings).map(([key, value]) => `${key}=${python(value)}`),
    ];
    return [
      "from quadcal import Client",
      "",
      `client = Client(${python(root)})${apiKey() ? "  # Its key is QUADCAL_API_KEY." : ""}`,
      `answer = client.predict(${values.join(", ")})`,
      `print(answer["predictions"][0]["${answer}"])`,
    ].join("\n");
  },
};

/** `show` takes a request, and the key of a prediction that holds its answer. */
export function snippets() {
  const blocks = Object.keys(WRITERS).map((name) => [name, h("pre", { "data-language": name })]);
  function show(request, answer) {
    for (const [name, block] of blocks) block.textContent = WRITERS[name](request, answer);
  }
  const copy =
    (block) =>
    async ({ currentTarget: control }) => {
      getSelection().selectAllChildren(block);
      // The clipboard's own interface is missing on plain http.
      await (navigator.clipboard?.writeText(block.textContent) ?? document.execCommand("copy"));
      control.textContent = "Copied";
      setTimeout(() => (control.textContent = "Copy"), 1500);
    };
  const part = ([name, block]) => [
    h("div.row.spread", null, h("h3", null, name), button("Copy", copy(block), { "aria-label": `Copy ${name}` })),
    block,
  ];
  return { show, element: card("Call it from your code", null, blocks.map(part)) };
}
