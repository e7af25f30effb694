// A check before release: measuring the version on a file, against a baseline and in slices.

import { questionForm, touch } from "./acting.js";
import { call, taskPath } from "./api.js";
import { percentInput, shareIn } from "./asking.js";
import { button, field, folded, foldedCard, h, put, reveal, select } from "./dom.js";
import { findings } from "./findings.js";
import { lines } from "./format.js";
import { modelRefitButton } from "./mismatch.js";
import { TaskFile } from "./taskfile.js";

/** Besides its `element`, it returns `against`, which opens it with a baseline. */
export function releaseCheck(info, all) {
  const result = h("div.stack", { "aria-live": "polite" });
  const others = all.filter((each) => each.version !== info.version && each.kind === info.kind).reverse();
  const baseline = select(
    [
      ["", "No other version"],
      ...others.map((each) => [each.version, `Version ${each.version}${each.active ? ", which is live" : ""}`]),
    ],
    others.find((each) => each.active)?.version,
  );
  const by = h("select");
  const [outside, maxError] = [h("textarea", { rows: 2 }), percentInput()];
  const isSingle = info.kind === "classification";
  const listColumns = (columns) => {
    const chosen = by.value;
    put(
      by,
      h("option", { value: "" }, "No column"),
      columns.map((name) => h("option", { value: name, selected: name === chosen }, name)),
    );
  };
  const file = new TaskFile("Labelled rows that the fit has not seen", { kind: info.kind, onread: listColumns });

  async function evaluate() {
    const config = {
      version: info.version,
      ...(baseline.value && { baseline: Number(baseline.value) }),
      ...(by.value && { by: by.value }),
      ...(outside.value.trim() && { out_of_scope: lines(outside.value) }),
      ...(maxError.value && { max_error: shareIn(maxError) }),
    };
    const found = await file.sendWith(config, (body) => call("POST", taskPath(info.task_id, "evaluate"), body));
    return findings(found, config.by);
  }

  function remedy({ code, params }) {
    if (code === "model_mismatch" && !baseline.value) return modelRefitButton(info, result);
    const unknown = code === "unknown_label" && isSingle ? (params.unknown ?? []) : [];
    return (
      unknown.length > 0 &&
      button("Count them as none of these", () => {
        outside.value = [...lines(outside.value), ...unknown].join("\n");
        reveal(outside);
        form.requestSubmit();
      })
    );
  }

  function against(version) {
    baseline.value = version;
    touch(form);
    reveal(file.input);
  }

  const form = questionForm(
    { place: result, waiting: "The model is reading the rows…", ask: evaluate, remedy },
    file.element,
    h(
      "div.row",
      null,
      others.length > 0 && field("Compare with", baseline),
      field("Give figures for each value of", by),
    ),
    info.labels.length > 0 &&
      folded(
        isSingle ? "None of these, and a limit on errors" : "A limit on errors",
        isSingle && field("Labels in the file that mean “none of these”, one on each line", outside),
        info.report && field("Measure what is left to a person, with errors under this percentage", maxError),
      ),
    h("div.row", null, h("button.primary", null, `Check version ${info.version}`)),
  );
  listColumns([]);
  return {
    against,
    element: foldedCard(
      "Check before release",
      "Measure this version on a file of new rows. Nothing is stored.",
      form,
      result,
    ),
  };
}
