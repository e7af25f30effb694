"""Describes versions, evaluations and dry runs as lines and tables."""

from collections.abc import Sequence
from typing import Any

from quadcal.cli.printing import Parts, counted, labels, message, share, table, warnings

_MAX_ROWS = 20


def overview(items: Sequence[Any]) -> Parts:
    reports = [each["report"] or {} for each in items]
    rows = [
        [
            each["task_id"],
            f"{each['version']}{' active' * each['active']}{' draft' * ('draft' in each)}",
            each["method"] + ", with a student" * ("student" in each),
            len(each["labels"]),
            _fitted_on(each) if _has_mixed_rows(each) else each["n_examples"],
            f"micro-F1 {share(report['micro_f1'])}"
            if "micro_f1" in report
            else share(report.get("accuracy")),
            each["created_at"][:10],
        ]
        for each, report in zip(items, reports)
    ]
    measure = "Accuracy" + " or F1" * any("micro_f1" in report for report in reports)
    header = "Task", "Version", "Method", "Labels", "Examples", measure, "Fitted"
    return [table(header, rows) if rows else "There are no tasks. Make one with quadcal fit."]


def versions(items: Sequence[Any]) -> Parts:
    yield from overview(items)
    yield from (f"Version {each['version']}: {origin}" for each in items if (origin := _origin(each)))


def activated(info: Any) -> Parts:
    """Describe the version, and say if this server lacks one of its models."""
    lacking = (own for own in info["warnings"] if own["code"] in ("model_mismatch", "student_alone"))
    return [*overview([info]), *(f"Warning: {message(own)}" for own in lacking)]


def calibrator(info: Any) -> Parts:
    model = f" on {info['model']['name']}" if info["model"] else ""
    state = "" if info["active"] else " (not active)"
    yield f"{info['task_id']}, version {info['version']}{state}: {info['method']}{model}"
    yield from filter(None, [_origin(info)])
    if _has_mixed_rows(info):
        yield f"It was fitted on {_fitted_on(info)}."
    if info.get("runs"):
        yield f"A prediction runs {' and '.join(info['runs'])}."
    if cost := info.get("cost"):
        read = f", and the language model reads {cost['model_share']:.0%} of rows"
        yield f"A row takes about {cost['ms_per_row']:,.0f} ms{read * (0 < cost['model_share'] < 1)}."
    if student := info.get("student"):
        same = "All of a row's labels are" if info["kind"] == "multilabel" else "The answers are"
        yield (
            "Its student reads {rows_per_second:,.0f} rows a second and defers {deferred_share:.0%} of them. "
            "{same} the full calibrator's for {agreement:.1%}, or {agreement_alone:.1%} if none is deferred."
        ).format(same=same, **student)
    if info["report"]:
        yield from _report(info)
    if comparison := info.get("comparison"):
        duel, old = comparison["overall"], comparison["old_version"]
        name, key = ("micro-F1", "micro_f1_gain") if "micro_f1_gain" in duel else ("accuracy", "gain")
        yield f"Points of {name} gained over version {old}, on {duel['n_rows']} rows: {_points(duel[key])}."
        yield from _costs(comparison, old)
    yield from warnings(info)


def evaluation(result: Any) -> Parts:
    yield "{task_id}, version {version}: {method}".format(**result)
    if result["report"]:
        yield from _report(result)
    parts = {"abstention": _abstention, "comparison": _comparison, "slices": _slices, "shadow": _shadow}
    for key, describe in parts.items():
        if key in result:
            yield from describe(result[key])
    yield from warnings(result)


def dry_run(preview: Any) -> Parts:
    file, rendered = preview["file"], preview["rendered"]
    columns = (key + "s" * (len(file.get(key + "s", ())) > 1) for key in ("text_column", "label_column"))
    keys = "encoding", "separator", "sheet", *columns, "label_separator"
    how = ", ".join(f"{key} {file[key]!r}" for key in keys if file.get(key))
    yield f"Read {file['n_rows']} rows of {file['format']}: {how}."
    if history := preview["n_history"]:
        yield f"The examples include {counted(history, 'row')} of history."
    if any("_read" in row for row in preview["examples"]):
        yield "Texts are shown as the models read them, without markup, quoted replies and signatures."
    read = (row | row.get("_read", {}) for row in preview["examples"])
    if examples := [{key: own for key, own in row.items() if key != "_read"} for row in read]:
        yield table(
            [key.lstrip("_") for key in examples[0]],
            ([labels(value)[:200] for value in row.values()] for row in examples),
        )
    tokens, words = rendered["label_tokens"] if rendered else {}, preview["label_words"]
    rows = [
        # A label that is out of scope has no words.
        [label, count, " or ".join("|".join(tokens.get(own, [own])) for own in words.get(label, ())) or "-"]
        for label, count in preview["label_counts"].items()
    ]
    yield table(["Label", "Examples", "Tokens scored"], rows)
    if features := preview.get("features"):
        rows = [[own["name"], own["read_as"], _values(own), own["n_missing"]] for own in features]
        yield table(["Feature", "Read as", "Values", "Missing"], rows)
    if rendered:
        yield f"The first example's prompt:\n\n{rendered['text']}\n"
    yield from warnings(preview)


def _origin(info: Any) -> str:
    """Say who made a version, from which, and what changed."""
    made = [
        f"{word} {info[key]}" for key, word in (("by", "by"), ("parent", "from version")) if info.get(key)
    ]
    sentences = [f"It was made {' '.join(made)}."] * bool(made) + info.get("changes", [])
    return " ".join(sentences + ([f"Note: {info['note']}"] if info.get("note") else []))


def _values(feature: Any) -> str:
    steps = feature["steps"]
    return f"{steps[0]:,.6g} to {steps[-1]:,.6g}" if steps else ", ".join(feature["categories"])


def _has_mixed_rows(info: Any) -> bool:
    return "n_unlabelled" in info or "n_history" in info


def _fitted_on(info: Any) -> str:
    unlabelled, history = info.get("n_unlabelled", 0), info.get("n_history", 0)
    counts = {
        "labelled example": info["n_examples"] - unlabelled - history,
        "history row": history,
        "unlabelled text": unlabelled,
    }
    *others, last = (counted(count, noun) for noun, count in counts.items() if count)
    return f"{', '.join(others)} and {last}" if others else last


def _report(source: Any) -> Parts:
    """Describe the report of a version or of an evaluation."""
    report = source["report"]
    is_agreement = any(own["code"] == "measures_history" for own in source["warnings"])
    header = [f"On {report['n_rows']} unseen rows{' of history' * is_agreement}", "Calibrated (95% interval)"]
    if "micro_f1" in report:
        names = {"micro_f1": "Micro-F1", "macro_f1": "Macro F1", "accuracy": "Every label right"}
        yield table(header, [[name, share(report[key])] for key, name in names.items() if report[key]])
    else:
        names = {
            "accuracy": "Agreement" if is_agreement else "Accuracy",
            "macro_f1": "Macro F1",
            "ece": "Calibration error",
        }
        others = {own["method"]: own for own in report["methods"] if own["method"] != source["method"]}
        rivals = {"QuadCal alone": others["quadcal"]} if "quadcal" in others else {}
        if report["raw_accuracy"]:
            rivals["Raw model"] = report["raw"] or {"accuracy": report["raw_accuracy"]}
        rows = [
            [name, *(share(own.get(key)) for own in (report, *rivals.values()))]
            for key, name in names.items()
            if report[key]
        ]
        yield table([*header, *rivals], rows)
    yield from _classes(report["per_class"])
    if columns := report.get("columns"):
        rows = [
            [
                own["name"],
                share(own["agreement"]),
                share(own["accuracy_alone"]),
                f"{100 * own['accuracy_added']:+.1f}",
            ]
            for own in columns
        ]
        yield table(["Column", "Agrees with the labels", "Calibrated alone", "Points that it adds"], rows)
    if "out_of_scope" in report:
        yield from _detection(report["out_of_scope"])
    yield from (f"Advice: {advice}" for advice in report["advice"])
    if suspects := report["suspect_rows"]:
        yield "May be mislabelled: " + ", ".join(
            f"{_named(own)} ({own['label']}, or {own['predicted']}?)" for own in suspects[:5]
        )


def _named(row: Any) -> str:
    """Name a row by its line in a file, or else by its ID if it has one."""
    return row["row"] if row["id"] is None or not row["row"].startswith("examples") else f"id {row['id']}"


def _classes(classes: list[Any]) -> Parts:
    if len(classes) > _MAX_ROWS:
        yield f"The {_MAX_ROWS} labels of {len(classes)} that are found least often:"
        classes = sorted(classes, key=lambda each: (each["recall"] or {"value": 1})["value"])[:_MAX_ROWS]
    if classes:
        header = ["Label", "Rows", "Precision", "Recall", *["Threshold"] * ("threshold" in classes[0])]
        rows = (
            [own["label"], own["rows"], share(own["precision"]), share(own["recall"])]
            + ([f"{own['threshold']:.2f}"] if "threshold" in own else [])
            for own in classes
        )
        yield table(header, rows)


def _detection(found: Any) -> Parts:
    auroc = (
        "" if found["auroc"] is None else f" novelty tells them apart with an AUROC of {found['auroc']:.2f}."
    )
    yield f"{found['n_rows']} rows are out of scope, and the figures above leave them out.{auroc}"
    rules = {f"novelty is {own['threshold']:g} or more": own for own in found["novelty"]}
    rules |= {"atypical": found["atypical"]} if found["atypical"] else {}
    if rules:
        rows = ([rule, share(own["caught"]), share(own["false_alarms"])] for rule, own in rules.items())
        yield table(["Flagged if", "Out-of-scope rows caught", "Other rows flagged"], rows)


def _abstention(found: Any) -> Parts:
    names = {
        "answered": "Rows answered",
        "error": "Errors among those",
        "caught": "Out-of-scope rows that abstain",
        "false_alarms": "In-scope rows that abstain",
    }
    rows = [[name, share(found[key])] for key, name in names.items() if found[key]]
    yield table([f"With a max_error of {found['max_error']:g}", "Share (95% interval)"], rows)


def _comparison(found: Any) -> Parts:
    measures = [("Accuracy", "accuracy", "gain")]
    if "micro_f1_gain" in found:
        measures = [("Micro-F1", "micro_f1", "micro_f1_gain"), ("Every label right", "accuracy", "gain")]
    rows = [
        [name, share(found[f"old_{key}"]), share(found[f"new_{key}"]), _points(found[gain])]
        for name, key, gain in measures
    ]
    header = f"On the same {found['n_rows']} rows", f"Version {found['baseline']}", "This version"
    yield table([*header, "Gain in points"], rows)
    yield from _costs(found, found["baseline"])
    yield "The answer changed on {n_changed} rows: {n_broken} broke and {n_fixed} were fixed.".format(**found)
    yield from _changed_rows(found)


def _shadow(found: Any) -> Parts:
    yield f"This version would change {share(found['changed_share'])} of the answers that were really given."
    if found["n_labelled"]:
        yield "Of {n_labelled} rows that have a label, it breaks {n_broken} and fixes {n_fixed}.".format(
            **found
        )
    yield from _changed_rows(found, by_id=True)


def _changed_rows(found: Any, by_id: bool = False) -> Parts:
    if changed := found["changed_rows"][:_MAX_ROWS]:
        rows = [
            [
                own["row"] if own["id"] is None else own["id"] if by_id else f"{own['row']} (id {own['id']})",
                own["change"],
                *(labels(own[key]) for key in ("label", "old", "new")),
                " ".join(own.get("text", "").split())[:60],
            ]
            for own in changed
        ]
        yield table(["Row", "Change", "True", "Before", "Now", "Text"], rows)
    if len(changed) < found["n_changed"]:
        yield f"Those are the first {len(changed)}. --json lists {len(found['changed_rows']):,}."


def _costs(comparison: Any, old_version: int) -> Parts:
    if (old := comparison.get("old_ms_per_row")) and (new := comparison.get("new_ms_per_row")):
        yield f"A row takes {new:,.1f} ms, against {old:,.1f} ms in version {old_version}."


def _slices(slices: dict[str, Any]) -> Parts:
    first = next(iter(slices.values()))
    tagged = "micro_f1" in first
    name, key, gain = (
        ("Micro-F1", "micro_f1", "micro_f1_gain") if tagged else ("Accuracy", "accuracy", "gain")
    )
    rows = (
        [value or "(empty)", own["n_rows"], share(own[key]), *([_points(own[gain])] if gain in own else [])]
        for value, own in slices.items()
    )
    yield table(["Slice", "Rows", name, *["Gain in points"] * (gain in first)], rows)


def _points(gain: Any) -> str:
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * gain[key] for key in ("value", "low", "high")))
