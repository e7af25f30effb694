// A request to predict, written for curl and for Python.

import { root } from "./api.js";
import { button, h } from "./dom.js";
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

/** The code for a request. `answer` is the key of a prediction that holds its answer. */
export const snippets = (request, answer) =>
  Object.entries(WRITERS).map(([name, write]) => copyable(name, write(request, answer)));

function copyable(name, code) {
  const block = h("pre", { "data-language": name }, code);
  async function copy({ currentTarget: control }) {
    getSelection().selectAllChildren(block);
    // The clipboard's own interface is missing on plain http.
    await (navigator.clipboard?.writeText(code) ?? document.execCommand("copy"));
    control.textContent = "Copied";
    setTimeout(() => (control.textContent = "Copy"), 1500);
  }
  return [
    h("div.row.spread", null, h("h3", null, name), button("Copy", copy, { "aria-label": `Copy ${name}` })),
    block,
  ];
}
