// The public routes. Addresses are relative, so the page works under any prefix.

import { messageOf } from "./advice.js";
import { apiKey, askForKey } from "./key.js";

export const root = new URL("..", import.meta.url).href;
export const taskPath = (id, below) => `calibrators/${encodeURIComponent(id)}${below ? `/${below}` : ""}`;
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** An error with the problem's `status`, `code` and `params`, and a message in the page's own terms. */
export const problemError = (problem) =>
  Object.assign(new Error(messageOf(problem)), { status: problem.status, code: problem.code, params: problem.params });

// A browser refuses requests that outlive their tab once their bodies hold 64 KB together.
const KEEPALIVE_BYTES = 16_000;

/** `body` is a form, or anything else to send as JSON. A failure is a `problemError`. */
export async function call(method, path, body, headers, options) {
  const response = await send(method, path, body, headers, options);
  return response.status === 204 ? null : response.json().catch(() => Promise.reject(unreachable()));
}

export const get = (path) => call("GET", path);

/** The `items` and `warnings` of every page of a list. */
export async function everything(path) {
  let [items, warnings, cursor] = [[], [], ""];
  do {
    const page = await get(path + cursor);
    [items, warnings] = [items.concat(page.items), warnings.concat(page.warnings ?? [])];
    cursor = page.next !== null && `${path.includes("?") ? "&" : "?"}cursor=${encodeURIComponent(page.next)}`;
  } while (cursor);
  return { items, warnings };
}

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** Save a route's answer as a file. A plain link could not send the key. */
export const download = async (path, name) => save(await (await send("GET", path)).blob(), name);

const unreachable = () => problemError({ status: 503, detail: "The server cannot be reached." });

/** With `keepalive`, a small request goes on even if the tab is closed. */
async function send(method, path, body, headers = {}, { keepalive = false } = {}) {
  const [key, isJson] = [apiKey(), Boolean(body) && !(body instanceof FormData)];
  const content = isJson ? JSON.stringify(body) : body;
  const response = await fetch(root + path, {
    method,
    body: content,
    keepalive: keepalive && new Blob([content]).size < KEEPALIVE_BYTES,
    headers: {
      ...headers,
      ...(key && { Authorization: `Bearer ${key}` }),
      ...(isJson && { "Content-Type": "application/json" }),
    },
  }).catch(async () => {
    if (body instanceof FormData) await requireUnchanged(body.get("file"));
    throw unreachable();
  });
  if (response.ok) return response;
  const { status } = response;
  const answer = await response.json().catch(() => null);
  const error = problemError({ detail: `The server answered ${status}.`, ...answer, status });
  // Elsewhere, a refusal is about the request, such as a name that the key may not use.
  if (status !== 401 && !(path === "key" && error.code === "forbidden")) throw error;
  if (key === apiKey()) await askForKey(error);
  return send(method, path, body, headers, { keepalive });
}

/** A browser will not read a file that has changed since it was chosen, and reports that as a network failure. */
async function requireUnchanged(file) {
  await file
    .slice(0, 1)
    .arrayBuffer()
    .catch(() => {
      throw new Error(
        "The file has changed or moved since you chose it. Choose it again, and your settings will stay.",
      );
    });
}
