"""Fitting and predicting, with no store involved."""

from datetime import UTC, datetime

from quadcal.calibrator import Calibrator, EstimateSet, Fit, Summary
from quadcal.errors import InvalidInput
from quadcal.methods import BatchCalibration
from quadcal.methods.registry import make_method
from quadcal.scoring.base import Scorer
from quadcal.service.evidence import Model
from quadcal.service.kinds import choice, classification, generation
from quadcal.service.requests import FitRequest, PredictRequest, ScoreRequest
from quadcal.service.resolve import resolve_fit, resolve_score
from quadcal.service.responses import Predictions, ScoreResponse
from quadcal.task.rows import read_rows

_FIT = {"classification": classification.fit, "choice": choice.fit, "generation": generation.fit}
_PREDICT = {
    "classification": classification.predict,
    "choice": choice.predict,
    "generation": generation.predict,
}


def fit(request: FitRequest, scorer: Scorer | None, report: bool = True) -> Fit:
    """With `report` off, nothing is measured, as suits a benchmark that has test rows of its own."""
    try:
        return _fit(request, scorer, report)
    except InvalidInput as error:
        if error.code != "prompt_too_long" or not request.prompt.leaves_demonstrations_open:
            raise
    # The demonstrations were the service's own idea, and this model has no room for them.
    return _fit(
        request.model_copy(update={"prompt": request.prompt.model_copy(update={"shots": 0})}), scorer, report
    )


def _fit(request: FitRequest, scorer: Scorer | None, report: bool) -> Fit:
    method = make_method(request.method, request.kind, request.options, request.seed)
    task, rows, notices = resolve_fit(request)
    if scorer is None and not request.examples and method.name == "none" and task.kind == "classification":
        # With neither examples nor a model, the scores can only be precomputed ones.
        task = task.model_copy(update={"prompt": None})
    model = Model(scorer)
    fitted = _FIT[task.kind](task, method, rows, model, report)
    identity = model.identity() if task.prompt else None
    summary = Summary(
        kind=task.kind,
        method=method.name,
        options=method.options(),
        chosen=fitted.method.chosen(),
        labels=list(task.labels),
        label_words=task.labels,
        n_examples=len(rows),
        model=identity,
        prompt=task.prompt,
        scoring=task.scoring,
        seed=request.seed,
        created_at=datetime.now(UTC).replace(microsecond=0),
        warnings=notices + fitted.notices,
        report=fitted.report,
    )
    return Fit(Calibrator(task, fitted.method, identity), EstimateSet(rows, fitted.arrays), summary)


def predict(calibrator: Calibrator, request: PredictRequest, scorer: Scorer | None) -> Predictions:
    task = calibrator.task
    if request.batch_mean != "frozen" and not isinstance(calibrator.method, BatchCalibration):
        detail = f"batch_mean applies to bc and bcl, but this calibrator uses {calibrator.method.name}."
        raise InvalidInput("invalid_request", detail)
    if request.running_mean and request.batch_mean != "running":
        raise InvalidInput("invalid_request", 'running_mean needs "batch_mean": "running".')
    rows = read_rows(request.inputs, task.fields, "inputs")
    if not rows:
        return Predictions(predictions=[], running_mean=request.running_mean)
    if task.kind != "classification" and (scored := [row.where for row in rows if row.log_probs is not None]):
        raise InvalidInput("invalid_row", f"{scored[0]} has log_probs, but a {task.kind} task takes text.")
    result = _PREDICT[task.kind](calibrator, rows, request, Model(scorer, calibrator.check_model))
    for row, prediction in zip(rows, result.predictions):
        prediction.id = row.id
    return result


def score(request: ScoreRequest, scorer: Scorer | None) -> ScoreResponse:
    task, rows = resolve_score(request)
    model = Model(scorer)
    log_probs, truncated = model.score(task, task.text_prompt, [row.fields for row in rows])
    return ScoreResponse(
        labels=list(task.labels),
        log_probs=log_probs.tolist(),
        truncated=truncated.tolist(),
        model=model.identity(),
        prompt=task.text_prompt,
    )
