"""Measures a calibrator on new labelled rows: as a whole, against a baseline, and in slices."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from quadcal.arrays import Bools
from quadcal.calibrator import Calibrator, TrainingSet
from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.evaluation.comparison import (
    BaselineComparison,
    Given,
    Marks,
    Slice,
    compare_with_baseline,
    measure_slices,
)
from quadcal.evaluation.estimate import Design
from quadcal.evaluation.out_of_scope import Abstention, measure_abstention, measure_detection
from quadcal.evaluation.priors import row_weights
from quadcal.evaluation.report import Report
from quadcal.evaluation.sampling import row_groups
from quadcal.methods.blocks import feature_widths
from quadcal.pipeline.answers import Answers
from quadcal.pipeline.comparison import shared_labels, translated
from quadcal.pipeline.cost import observed_ms
from quadcal.pipeline.features import targets
from quadcal.pipeline.kinds import KINDS
from quadcal.pipeline.labelled import with_current_names
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.predict import predict_rows, read_inputs
from quadcal.pipeline.specs import EvaluationSpec, PredictSpec
from quadcal.pipeline.table import FeatureTable
from quadcal.scoring.base import Scorer
from quadcal.task.copies import resembling
from quadcal.task.label_ids import map_label
from quadcal.task.labels import match_labels, out_of_scope_names
from quadcal.task.omitted import omitted_if
from quadcal.task.rows import Row, fold, ignored_text_notices, require_labels
from quadcal.task.task import Task
from quadcal.task.values import scalar_to_text

MAX_SLICES = 200


class Findings(BaseModel):
    labels: list[str]
    warnings: list[Notice]
    report: Report | None = Field(description="Null only for logged rows, if none has a label to measure on.")
    abstention: Abstention | None = omitted_if(None, "For `max_error`.")
    comparison: BaselineComparison | None = omitted_if(None, "For `baseline`.")
    slices: dict[str, Slice] | None = omitted_if(None, "For `by`, the commonest value first.")


class Version(NamedTuple):
    number: int
    calibrator: Calibrator
    training: TrainingSet  # It is empty if the examples were erased.


def evaluate_rows(
    version: Version,
    baseline: Version | None,
    request: EvaluationSpec,
    scorer: Scorer | None,
    table: FeatureTable | None = None,
) -> Findings:
    calibrator, task = version.calibrator, version.calibrator.task
    for key in ("priors", "out_of_scope", "max_error"):
        if getattr(request, key):
            KINDS[task.kind].require(key)
    positions, rows, notices = _read_rows(task, request)
    marks = _out_of_scope(task, request)
    if task.labels:
        rows, renamed = with_current_names(task, rows, marks)
        rows, merged = match_labels(rows, [*task.labels, *marks])
        notices += renamed + merged
    outside = np.array([row.label in marks for row in rows])
    if not len(inside := np.flatnonzero(~outside)):
        raise InvalidInput(
            "missing_label", "Every row is out of scope.", hint="Add some that have the task's labels."
        )
    if request.out_of_scope and not outside.any():
        notices.append(Notice("no_out_of_scope_rows", f"No row has the label {listed(map(quoted, marks))}."))
    measured, kept = [rows[i] for i in inside], [positions[i] for i in inside]
    # Every check comes before the first text is scored.
    both_tasks = [task, *([baseline.calibrator.task] if baseline else [])]
    values = slice_values(request.by, [request.examples[index] for index in kept], both_tasks)
    baseline_rows = _baseline_rows(baseline, task, request, kept) if baseline else []
    notices += _seen_notices(rows, version, "")
    if baseline:
        notices += _seen_notices(baseline_rows, baseline, "baseline")

    model = replace(
        ModelClient.of(calibrator, scorer, table),
        widths=calibrator.widths | feature_widths(version.training.blocks),
    )
    asking = PredictSpec(priors=request.priors, max_error=request.max_error)
    report, more, answers = KINDS[task.kind].evaluate(calibrator, rows, version.training, asking, model)
    findings = Findings(labels=list(task.labels), warnings=notices + more, report=report)
    groups, weights = row_groups(rows), np.ones(len(rows))
    weights[inside] = row_weights(targets(task, measured), calibrator.live_priors(request.priors))
    design, given = Design(groups[inside], weights[inside]), given_answers(answers.take(inside.tolist()))
    truths = [(row.label or "").strip() if row.labels is None else list(row.labels) for row in measured]
    new = Marks.of(given, truths)
    if outside.any():
        report.out_of_scope = measure_detection(
            answers.judged.novelty, outside, groups, answers.judged.atypical
        )
    if request.max_error and answers.abstain is not None:
        right = np.zeros(len(rows), bool)
        right[inside] = new.right
        findings.abstention = measure_abstention(
            request.max_error, answers.abstain, right, outside, Design(groups, weights)
        )
    rivals = []
    if baseline:
        old_model = ModelClient.of(baseline.calibrator, scorer)
        earlier = _predict_baseline(baseline.calibrator, baseline_rows, task, request, old_model)
        before, after, more = shared_labels(baseline.calibrator.task, task)
        both, truths = (
            [translated(given_answers(earlier), before), translated(given, after)],
            translated(truths, after),
        )
        findings.warnings += more
        findings.comparison = compare_with_baseline(baseline.number, both, truths, measured, design)
        findings.comparison.old_ms_per_row = observed_ms(baseline.calibrator, old_model, earlier)
        findings.comparison.new_ms_per_row = observed_ms(calibrator, model, answers)
        rivals = [Marks.of(own, truths) for own in both]
    if values is not None:
        findings.slices = measure_slices(values, new, rivals, design)
    return findings


def _read_rows(task: Task, request: EvaluationSpec) -> tuple[list[int], list[Row], list[Notice]]:
    """Return the positions of the request's labelled rows, those rows, and warnings."""
    given = read_inputs(task, request.examples, "examples")
    rows, notices = require_labels(given, "Evaluating", request.skip_unlabelled)
    positions = [index for index, row in enumerate(given) if row.answer is not None]
    return positions, rows, notices + ignored_text_notices(request.examples, task.fields)


def _out_of_scope(task: Task, request: EvaluationSpec) -> tuple[str, ...]:
    marks = out_of_scope_names([*(request.out_of_scope or ()), *task.out_of_scope])
    if taken := [
        name for name in marks if fold(name) in set(map(fold, task.labels)) and name not in task.out_of_scope
    ]:
        detail = f"out_of_scope names {listed(map(quoted, taken))}, which this version has as a label."
        raise InvalidInput(
            "invalid_labels",
            detail,
            hint="Leave it out, or refit the task with out_of_scope.",
            params={"option": "out_of_scope"},
        )
    return marks


def seen_by(rows: Sequence[Row], version: Version) -> Bools:
    return np.asarray(resembling(rows, version.calibrator.task.demonstrations + version.training.rows))


def _seen_notices(rows: Sequence[Row], version: Version, role: str) -> list[Notice]:
    if not (repeats := [row.where for row, is_old in zip(rows, seen_by(rows, version)) if is_old]):
        return []
    effect = f"by the {role}, which makes it look better" if role else "which makes the report look better"
    return [
        Notice(
            "seen_examples",
            f"{len(repeats)} rows were fitted on{' ' if role else ', '}{effect}: {listed(repeats)}.",
        )
    ]


def slice_values(
    key: str | None, rows: Sequence[Mapping[str, Any]], tasks: Sequence[Task]
) -> list[str] | None:
    """Return each row's value of the key that a request slices by."""
    if key is None or not rows:
        return None
    for task in tasks:
        columns = task.columns.names if task.columns else {}
        if any(key in (field, columns.get(field)) for field in task.text_fields):
            detail = f"by names {quoted(key)}, which the model reads."
            raise InvalidInput("invalid_request", detail, hint="Name a column that only describes a row.")
    if not any(key in row for row in rows):
        keys = listed(quoted(own) for own in rows[0] if own != "_line")
        raise InvalidInput("missing_column", f"by is {quoted(key)}, but no row has it. The first has {keys}.")
    values = [scalar_to_text(row.get(key)) for row in rows]
    if not all(value is None or isinstance(value, str) for value in values):
        raise InvalidInput("invalid_row", f"The values of {quoted(key)} must be text or numbers.")
    check_slice_count(key, len(set(texts := [(value or "").strip() for value in values])))
    return texts


def check_slice_count(key: str | None, count: int) -> None:
    if count > MAX_SLICES:
        detail = f"{quoted(key)} has {count:,} different values; the limit for by is {MAX_SLICES}."
        raise InvalidInput("over_limit", detail, hint="Name a column with few values, such as a channel.")


def _baseline_rows(
    baseline: Version, task: Task, request: EvaluationSpec, positions: Sequence[int]
) -> list[Row]:
    if (kind := baseline.calibrator.task.kind) != task.kind:
        detail = (
            f"The baseline is a {kind} task and this version a {task.kind} one, so they cannot be compared."
        )
        raise InvalidInput("invalid_request", detail)
    rows = read_inputs(baseline.calibrator.task, request.examples, "examples")
    return [rows[index] for index in positions]


def _predict_baseline(
    baseline: Calibrator, rows: list[Row], task: Task, request: EvaluationSpec, model: ModelClient
) -> Answers:
    """Return what the baseline would answer, under any priors that the request gives for its labels."""
    priors: dict[str, float] = {}
    for name, share in (request.priors or {}).items():
        if label := map_label(name, task, baseline.task):
            priors[label] = priors.get(label, 0) + share
    return predict_rows(baseline, rows, PredictSpec(priors=priors or None), model)


def given_answers(answers: Answers) -> Sequence[Given]:
    return list(map(str.strip, answers.labels())) if answers.given is None else answers.listed(answers.given)
