"""Applies a calibrator to new rows, to predict their labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from quadcal.calibrator import Calibrator
from quadcal.errors import InvalidInput, Notice
from quadcal.pipeline.answers import Answers
from quadcal.pipeline.kinds import KINDS
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.specs import PredictSpec
from quadcal.scoring.base import Scorer
from quadcal.task.features import with_all_keys, with_plain_numbers
from quadcal.task.rows import (
    RawRow,
    Row,
    as_object,
    read_feature_rows,
    read_rows,
)
from quadcal.task.task import Task

# These are the longest JSON of a number with its punctuation, and of a prediction's own keys.
NUMBER_BYTES, _ROW_BYTES = 25, 310


def predict_rows(
    calibrator: Calibrator, rows: list[Row], spec: PredictSpec, scorer: Scorer | ModelClient | None
) -> Answers:
    """Predict for rows that `read_inputs` has read."""
    _check_options(calibrator, spec)
    if not rows:
        nothing = Answers.of([], np.empty((0, len(calibrator.task.labels) or 1)), np.empty(0, bool))
        return replace(nothing, running_mean=spec.running_mean)
    model = scorer if isinstance(scorer, ModelClient) else ModelClient.of(calibrator, scorer)
    answers = KINDS[calibrator.task.kind].predict(calibrator, rows, spec, model)
    if not (spec.defer or calibrator.student):
        detail = "This version has no student, so the full calibrator answered."
        answers.warnings.append(Notice("no_student", detail, "Distil it to get one."))
    return answers


def answer_bytes(task: Task, count: int, spec: PredictSpec) -> int:
    """Return an upper bound on the JSON of that many predictions, apart from what repeats the request."""
    names, shown = task.label_bytes, task.label_bytes[: spec.top_k]
    # Each probability appears once calibrated and once raw, and label, raw.label and decision are names.
    row = _ROW_BYTES + 2 * (sum(shown) + NUMBER_BYTES * len(shown)) + 3 * max(names, default=0)
    # A prediction set is a list of names, as are a multilabel task's labels and its decision.
    lists = 2 if "tags" in KINDS[task.kind].supports else bool(spec.coverage)
    return count * (row + lists * (sum(names) + len(names)))


def read_inputs(task: Task, inputs: Sequence[RawRow], name: str) -> list[Row]:
    """Read rows for a fitted task. `name` is the request's key for them, which messages use."""
    kind = KINDS[task.kind]
    if task.columns:
        inputs = [task.columns.apply(as_object(row)) for row in inputs]
    inputs = kind.as_examples(inputs, name) if name in ("examples", "history") else kind.as_inputs(inputs)
    if names := [own.name for own in task.features]:
        spelled = [with_plain_numbers(as_object(row), task.features) for row in inputs]
        inputs = objects = with_all_keys(spelled, names, name)
        if not task.prompt:
            return read_feature_rows(objects, task.fields, name)
    rows = read_rows(inputs, task.fields, name)
    for row in rows:
        if row.log_probs is not None and "log_probs" not in kind.supports:
            detail = f"{row.where} has log_probs, but a {task.kind} task takes text."
            raise InvalidInput("invalid_row", detail)
        if row.log_probs is None and task.prompt is None:
            detail = f"This task was fitted on log_probs, so {row.where} must have them too."
            raise InvalidInput("scores_required", detail)
    return rows


def _check_options(calibrator: Calibrator, spec: PredictSpec) -> None:
    guarantees = spec.guarantees
    for key in guarantees + [key for key in ("priors", "costs", "explain") if getattr(spec, key)]:
        KINDS[calibrator.task.kind].require(key)
    if spec.batch_mean != "frozen" and "batch_mean" not in calibrator.method.supports:
        problem = f"batch_mean applies to bc and bcl, but this calibrator uses {calibrator.method.name}."
    elif spec.batch_mean != "frozen" and calibrator.student:
        hint = "For batch_mean, name a version that has none."
        raise InvalidInput("invalid_request", "A student learned from the frozen mean.", hint=hint)
    elif spec.batch_mean != "frozen" and guarantees:
        problem = f"{guarantees[0]} was measured with the frozen mean, so it cannot go with batch_mean."
    elif spec.running_mean and spec.batch_mean != "running":
        problem = 'running_mean needs "batch_mean": "running".'
    elif spec.per_class and not spec.coverage:
        problem = "per_class needs coverage."
    else:
        return
    raise InvalidInput("invalid_request", problem)
