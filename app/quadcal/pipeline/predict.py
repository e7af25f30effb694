"""Applies a calibrator to new rows, to predict their labels."""

from collections.abc import Mapping, Sequence

from quadcal.calibrator import Calibrator
from quadcal.errors import InvalidInput, Notice
from quadcal.pipeline.kinds import KINDS
from quadcal.pipeline.model import ModelClient
from quadcal.schemas.requests import PredictRequest
from quadcal.schemas.responses import Predictions
from quadcal.scoring.base import Scorer
from quadcal.task.rows import (
    RawRow,
    Row,
    as_object,
    ignored_text_notices,
    read_rows,
)
from quadcal.task.task import Task

# These are the longest JSON of a number with its punctuation, and of a prediction's own keys.
NUMBER_BYTES, _ROW_BYTES = 25, 310


def predict_rows(calibrator: Calibrator, request: PredictRequest, scorer: Scorer | None) -> Predictions:
    task = calibrator.task
    _check_options(calibrator, request)
    if not (rows := read_inputs(task, request.inputs, "inputs")):
        return Predictions(predictions=[], running_mean=request.running_mean)
    model = client_for(calibrator, scorer, calibrator.widths)
    result = KINDS[task.kind].predict(calibrator, rows, request, model)
    for row, prediction in zip(rows, result.predictions):
        prediction.id = row.id
    if not (request.defer or calibrator.student):
        detail = "This version has no student, so the full calibrator answered. Distil it to get one."
        result.warnings.append(Notice("no_student", detail))
    result.warnings += ignored_text_notices(request.inputs, task.fields)
    return result


def answer_bytes(task: Task, request: PredictRequest) -> int:
    """Return an upper bound on the JSON of the predictions, apart from what repeats the request."""
    names, shown = task.label_bytes, task.label_bytes[: request.top_k]
    # Each probability appears once calibrated and once raw, and label, raw.label and decision are names.
    row = _ROW_BYTES + 2 * (sum(shown) + NUMBER_BYTES * len(shown)) + 3 * max(names, default=0)
    # A prediction set is a list of names, as are a multilabel task's labels and its decision.
    lists = 2 if "tags" in KINDS[task.kind].supports else bool(request.coverage)
    return len(request.inputs) * (row + lists * (sum(names) + len(names)))


def client_for(calibrator: Calibrator, scorer: Scorer | None, widths: Mapping[str, int]) -> ModelClient:
    """Return a client that accepts only the models that the calibrator was fitted on."""
    return ModelClient(
        scorer,
        calibrator.task,
        calibrator.model,
        calibrator.encoder,
        calibrator.model is not None,
        widths,
        calibrator.entailment_model,
        calibrator.name_vectors,
    )


def read_inputs(task: Task, inputs: Sequence[RawRow], name: str) -> list[Row]:
    """Read rows for a fitted task. `name` is the request's key for them, which messages use."""
    kind = KINDS[task.kind]
    if task.columns:
        inputs = [task.columns.apply(as_object(row)) for row in inputs]
    inputs = kind.as_examples(inputs, name) if name == "examples" else kind.as_inputs(inputs)
    rows = read_rows(inputs, task.fields, name)
    for row in rows:
        if row.log_probs is not None and "log_probs" not in kind.supports:
            detail = f"{row.where} has log_probs, but a {task.kind} task takes text."
            raise InvalidInput("invalid_row", detail)
        if row.log_probs is None and task.prompt is None:
            detail = f"This task was fitted on log_probs, so {row.where} must have them too."
            raise InvalidInput("scores_required", detail)
    return rows


def _check_options(calibrator: Calibrator, request: PredictRequest) -> None:
    guarantees = request.guarantees
    for key in guarantees + [key for key in ("priors", "costs", "explain") if getattr(request, key)]:
        KINDS[calibrator.task.kind].require(key)
    if request.batch_mean != "frozen" and "batch_mean" not in calibrator.method.supports:
        problem = f"batch_mean applies to bc and bcl, but this calibrator uses {calibrator.method.name}."
    elif request.batch_mean != "frozen" and calibrator.student:
        problem = "A student learned from the frozen mean. For batch_mean, name a version that has none."
    elif request.batch_mean != "frozen" and guarantees:
        problem = f"{guarantees[0]} was measured with the frozen mean, so it cannot go with batch_mean."
    elif request.running_mean and request.batch_mean != "running":
        problem = 'running_mean needs "batch_mean": "running".'
    elif request.per_class and not request.coverage:
        problem = "per_class needs coverage."
    else:
        return
    raise InvalidInput("invalid_request", problem)
