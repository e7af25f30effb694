// Requests, written for curl and for Python.

import { root, taskPath } from "./api.js";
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

const curl = (route, body) =>
  [
    `curl ${shell(root + route)}`,
    apiKey() && '-H "Authorization: Bearer $QUADCAL_API_KEY"',
    "-H 'Content-Type: application/json'",
    `-d ${shell(JSON.stringify(body))}`,
  ]
    .filter(Boolean)
    .join(" \\\n  ");

const program = (...statements) =>
  [
    "from quadcal import Client",
    "",
    `client = Client(${python(root)})${apiKey() ? "  # Its key is QUADCAL_API_KEY." : ""}`,
    ...statements,
  ].join("\n");

/** `answer` is the key of a prediction that holds its answer. */
export function predictSnippets(request, answer) {
  const { task_id: id, inputs, ...settings } = request;
  const values = [
    python(id),
    python(inputs),
    ...Object.entries(settings).map(([key, value]) => `${key}=${python(value)}`),
  ];
  return [
    copyable("curl", curl("predict", request)),
    copyable(
      "Python",
      program(`answer = client.predict(${values.join(", ")})`, `print(answer["predictions"][0]["${answer}"])`),
    ),
  ];
}

/** The code that predicts for an `input` which has an ID, and then sends the right `answer` for that ID. */
export function feedbackSnippets(id, input, answer) {
  const examples = [{ id: input.id, ...answer }];
  const requests = [curl("predict", { task_id: id, inputs: [input] }), curl(taskPath(id, "feedback"), { examples })];
  const calls = [
    `client.predict(${python(id)}, ${python([input])})`,
    `client.feedback(${python(id)}, ${python(examples)})`,
  ];
  return [copyable("curl, with an ID", requests.join("\n\n")), copyable("Python, with an ID", program(...calls))];
}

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
