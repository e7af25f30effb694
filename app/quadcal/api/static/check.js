// A check before release: measuring the version on a file, against a baseline and in slices.

import { acting } from "./acting.js";
import { call, taskPath } from "./api.js";
import { percentInput, shareIn } from "./asking.js";
import { button, field, folded, foldedCard, h, put, reveal, select } from "./dom.js";
import { findings } from "./findings.js";
import { lines } from "./format.js";
import { refitButton } from "./job.js";
import { TaskFile } from "./reading.js";

/** Besides its `element`, it returns `against`, which opens it with a baseline. */
export function releaseCheck(info, all) {
  const result = h("div.stack", { "aria-live": "polite" });
  const others = all.filter((each) => each.version !== info.version && each.kind === info.kind).reverse();
  const baseline = select(
    [
      ["", "No other version"],
      ...others.map((each) => [each.version, `Version ${each.version}${each.active ? ", active" : ""}`]),
    ],
    others.find((each) => each.active)?.version,
  );
  const by = h("select");
  const [outside, maxError] = [h("textarea", { rows: 2 }), percentInput()];
  const isSingle = info.kind === "classification";
  let turn = 0;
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
    const own = turn;
    const config = {
      version: info.version,
      ...(baseline.value && { baseline: Number(baseline.value) }),
      ...(by.value && { by: by.value }),
      ...(outside.value.trim() && { out_of_scope: lines(outside.value) }),
      ...(maxError.value && { max_error: shareIn(maxError) }),
    };
    put(result, h("p.quiet", null, "The model is reading the rows…"));
    const found = await file.sendWith(config, (body) => call("POST", taskPath(info.task_id, "evaluate"), body));
    put(result, own === turn && findings(found, config.by));
  }

  function remedy({ code, params }) {
    if (code === "model_mismatch" && !baseline.value) return refitButton("Refit on this model", info, {}, result);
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

  function changed() {
    turn += 1;
    put(result);
  }

  function against(version) {
    baseline.value = version;
    changed();
    reveal(file.input);
  }

  const form = h(
    "form.stack",
    { onsubmit: acting(result, evaluate, remedy), oninput: changed },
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
  form.addEventListener("invalid", (event) => reveal(event.target), true);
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
