"""Classification: one set of labels for every input."""

import numpy as np
from scipy.special import softmax
from sklearn.base import clone

from quadcal.arrays import Floats, Ints
from quadcal.calibrator import Calibrator
from quadcal.errors import InvalidInput, Notice
from quadcal.evaluation.crossval import fit_rows, out_of_fold
from quadcal.evaluation.report import accuracy_report
from quadcal.evaluation.sampling import row_groups
from quadcal.methods import BatchCalibration
from quadcal.methods.base import Method
from quadcal.methods.reference import ReferenceMethod
from quadcal.service.checks import check_examples, example_notices, score_notices
from quadcal.service.evidence import Model, gather
from quadcal.service.kinds.base import Fitted
from quadcal.service.requests import PredictRequest, RunningMean
from quadcal.service.responses import Answer, Prediction, Predictions
from quadcal.task.rows import Row
from quadcal.task.task import Task


def fit(task: Task, method: Method, rows: list[Row], model: Model, report: bool) -> Fitted:
    check_examples(task, method, rows)
    labels = list(task.labels)
    y, groups = _targets(task, rows), row_groups(rows)
    labelled = y >= 0
    report = report and bool(labelled.any())
    learns_from_rows = method.needs != "nothing" and not isinstance(method, ReferenceMethod)
    scored = rows if report or learns_from_rows else []
    evidence = gather(task, scored, model)
    notices = example_notices(task, method, rows) + score_notices(task, scored, evidence)
    X = evidence.scores

    if learns_from_rows:
        fitted = fit_rows(method, X, y, groups)
    else:
        fitted = clone(method).fit(_reference_scores(task, method, rows, model))
    notices += fitted.notices(labels)
    arrays = {"scores": X} if scored else {}
    if not report:
        return Fitted(fitted, None, notices, arrays)
    held_out = out_of_fold(method, X, y, groups, len(labels)) if learns_from_rows else fitted.predict_proba(X)
    right, raw_right = held_out.argmax(axis=1) == y, X.argmax(axis=1) == y
    return Fitted(
        fitted, accuracy_report(right[labelled], raw_right[labelled], groups[labelled]), notices, arrays
    )


def predict(calibrator: Calibrator, rows: list[Row], request: PredictRequest, model: Model) -> Predictions:
    labels, method = list(calibrator.task.labels), calibrator.method
    evidence = gather(calibrator.task, rows, model)
    result = Predictions(predictions=[])
    if isinstance(method, BatchCalibration) and request.batch_mean != "frozen":
        method = _recentred(method, evidence.scores, request, result)
    result.predictions = [
        Prediction.of(
            labels, probabilities, raw=Answer.of(labels, raw), truncated=truncated, censored=censored
        )
        for probabilities, raw, truncated, censored in zip(
            method.predict_proba(evidence.scores),
            softmax(evidence.scores, axis=1),
            evidence.truncated,
            evidence.censored.any(axis=1),
        )
    ]
    return result


def _targets(task: Task, rows: list[Row]) -> Ints:
    """Each row's column, or -1 if it has no label."""
    columns = {name: column for column, name in enumerate(task.labels)}
    return np.array([columns.get(row.label or "", -1) for row in rows], dtype=int)


def _reference_scores(task: Task, method: Method, rows: list[Row], model: Model) -> Floats:
    if isinstance(method, ReferenceMethod):
        return model.score(task, *method.reference_inputs(task.text_prompt, [row.fields for row in rows]))[0]
    if task.prompt and not rows:
        # Labels or a prompt that the model cannot take should fail now, not at the first prediction.
        model.score(task, task.prompt, [dict.fromkeys(task.fields, "")])
    return np.zeros((1, len(task.labels)))


def _recentred(
    method: BatchCalibration, scores: Floats, request: PredictRequest, result: Predictions
) -> Method:
    if (earlier := request.running_mean) is None:
        method = method.with_batch(scores)
    elif len(earlier.mean) == scores.shape[1]:
        method = method.with_batch(scores, earlier.mean, earlier.count)
    else:
        detail = (
            f"running_mean.mean has {len(earlier.mean)} values, but the task has {scores.shape[1]} labels."
        )
        raise InvalidInput("invalid_request", detail)
    if request.batch_mean == "running":
        result.running_mean = RunningMean(mean=method.mean_.tolist(), count=method.count_)
    if method.count_ < 5 * scores.shape[1]:
        detail = (
            f"The mean of {method.count_} inputs removes their content with the bias. Use the frozen mean."
        )
        result.warnings.append(Notice("small_batch", detail))
    return method
