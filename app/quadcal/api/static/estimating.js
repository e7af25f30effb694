// Estimating each label's true share of a file.

import { questionForm } from "./acting.js";
import { notes } from "./advice.js";
import { call, taskPath } from "./api.js";
import { meter } from "./charts.js";
import { beside, checkbox, field, foldedCard, h, put, table, wrapping } from "./dom.js";
import { counted, interval, percent } from "./format.js";
import { TaskFile } from "./taskfile.js";

export function estimating({ task_id: id, version, kind }) {
  const [result, by] = [h("div.stack", { "aria-live": "polite" }), h("select")];
  const [isSample, examples] = [checkbox(), h("input", { type: "file" })];
  const listColumns = (columns) =>
    put(
      by,
      h("option", { value: "" }, "No column"),
      columns.map((name) => h("option", { value: name }, name)),
    );
  const file = new TaskFile("The batch to estimate", { kind, labelled: false, onread: listColumns });

  async function estimate() {
    const [labelled] = examples.files;
    const config = { version, same_traffic: isSample.checked && !labelled, ...(by.value && { by: by.value }) };
    const found = await file.sendWith(config, (body) => {
      if (labelled) body.set("examples", labelled);
      return call("POST", taskPath(id, "estimate"), body);
    });
    return [shares(found), found.slices && slices(found), notes(found.warnings)];
  }

  listColumns([]);
  return foldedCard(
    "Estimate the true shares",
    "Counting predictions is misleading. This corrects the count for the classifier's mistakes.",
    questionForm(
      { place: result, waiting: "Reading the rows…", ask: estimate },
      file.element,
      beside(isSample, "This task's examples were drawn from this batch at random"),
      field("Or give labelled rows that were drawn from it at random", examples),
      h("div.row", null, field("Estimate for each value of", by)),
      h("div.row", null, h("button.primary", null, "Estimate")),
    ),
    result,
  );
}

const withInterval = (share) => `${percent(share.value)} (${interval(share)})`;
const rating = ({ value, low, high }) => `${value.toFixed(2)} (${low.toFixed(2)} to ${high.toFixed(2)})`;

function shares(found) {
  const rows = Object.entries(found.shares).map(([label, share]) => [wrapping(label), meter(share), interval(share)]);
  const assumption =
    found.assumes === "random_sample"
      ? `This assumes that ${counted(found.n_labelled, "labelled row")} are a random sample of the batch. They are worth ${found.labels_worth} labels counted alone, and about ${found.labels_to_halve} more would halve the intervals.`
      : "This assumes that the batch differs from the task's examples only in how common each label is.";
  return [
    table(`The shares of ${counted(found.n_rows, "row")}`, ["Label", "Share", "95% interval"], rows),
    found.mean && h("p", null, `The mean is ${rating(found.mean)}.`),
    h("p", null, assumption),
  ];
}

function slices(found) {
  const rows = Object.entries(found.slices).map(([name, slice]) => [
    name || "(blank)",
    slice.n_rows,
    ...Object.values(slice.shares).map(withInterval),
    slice.assumes === "random_sample" ? "a random sample" : "a shift in shares",
  ]);
  return table("The shares in each slice", ["Value", "Rows", ...Object.keys(found.shares), "Assumes"], rows, {
    isStacked: true,
  });
}
