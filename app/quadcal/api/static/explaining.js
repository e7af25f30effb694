// The examples that are most like an input. They are asked for apart, so that a refusal never costs the prediction.

import { acting } from "./acting.js";
import { call } from "./api.js";
import { badges, button, h, longText, put, table } from "./dom.js";

const EXPLAINED = 3;

export const canExplain = ({ prompt, labels, n_examples: rows, n_unlabelled: unlabelled = 0 }) =>
  Boolean(prompt) && rows > unlabelled && labels.length > 0;

/** A button that explains the answer to a request. */
export function explaining({ task_id: id, version, inputs }) {
  const place = h("div.stack");
  async function explain() {
    const { predictions } = await call("POST", "predict", { task_id: id, version, inputs, explain: EXPLAINED });
    const rows = predictions[0].similar_examples.map(similarRow);
    put(place, table("The most similar examples", ["Similar example", "Similarity"], rows));
    place.firstChild.focus();
  }
  return put(place, h("div.row", null, button("Why this answer?", acting(place, explain))));
}

function similarRow({ label, labels, similarity, id: _, ...fields }) {
  return [[longText(Object.values(fields).join(" / ")), badges(labels ?? label)], similarity.toFixed(2)];
}
