"""Predicts with a classification task's calibrator."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
from scipy.special import softmax

from quadcal.arrays import Floats, Ints
from quadcal.calibrator import Calibrator
from quadcal.caller import run_interruptibly
from quadcal.errors import InvalidInput, Notice, listed
from quadcal.evaluation.priors import read_priors, shifted
from quadcal.methods import BatchCalibration
from quadcal.methods.base import Method
from quadcal.methods.blocks import FROM_HELPERS, SCORES
from quadcal.pipeline.deferring import predict_with_student
from quadcal.pipeline.features import QUICK_SCORES, Features, check_text, compute_features
from quadcal.pipeline.kinds.base import Answers
from quadcal.pipeline.kinds.classification.decisions import add_decisions, check_decisions
from quadcal.pipeline.model import ModelClient
from quadcal.schemas.requests import PredictRequest, RunningMean
from quadcal.schemas.responses import Answer, Prediction, Predictions
from quadcal.task.labels import FEW_LABELS
from quadcal.task.rows import Row


def predict(
    calibrator: Calibrator, rows: list[Row], request: PredictRequest, model: ModelClient
) -> Predictions:
    return answer(calibrator, rows, request, model).result


def answer(
    calibrator: Calibrator,
    rows: list[Row],
    request: PredictRequest,
    model: ModelClient,
    known: Features | None = None,
) -> Answers:
    """Predict for the rows. The model is not called if their features are `known`."""
    priors = live_priors(calibrator, request.priors)
    if decides := bool(request.guarantees) or request.costs is not None:
        check_decisions(calibrator, request)

    def ask_model(indices: Ints) -> Answers:
        asked = [rows[index] for index in indices]
        features = known.take(indices) if known else _features(calibrator, asked, request, model)
        work = partial(_predict_from_features, calibrator, asked, request, features, priors)
        return run_interruptibly(work) if features.censored.size > QUICK_SCORES else work()

    if calibrator.student:
        answers = predict_with_student(calibrator.student, calibrator.task, rows, request, priors, ask_model)
    else:
        answers = ask_model(np.arange(len(rows)))
    if decides:
        decide = partial(add_decisions, calibrator, request, priors, answers)
        run_interruptibly(decide) if answers.probabilities.size > QUICK_SCORES else decide()
    return answers


def _features(
    calibrator: Calibrator, rows: list[Row], request: PredictRequest, model: ModelClient
) -> Features:
    wanted = calibrator.blocks_read
    fast = calibrator.model is not None and calibrator.model.profile == "fast"
    # If the method does not read the label scores, they are computed only where that costs next to nothing.
    if request.raw or not (wanted <= FROM_HELPERS or fast or len(calibrator.task.labels) > FEW_LABELS):
        wanted |= {SCORES}
    check_text(calibrator.method, rows)
    return compute_features(calibrator.task, rows, model, wanted)


def _predict_from_features(
    calibrator: Calibrator,
    rows: list[Row],
    request: PredictRequest,
    features: Features,
    priors: Floats | None,
) -> Answers:
    """Do the arithmetic. It may be interrupted at any point, so it must not call the model."""
    labels, method, novelty = list(calibrator.task.labels), calibrator.method, calibrator.novelty
    blocks = features.blocks
    result = Predictions(predictions=[], warnings=features.unmatched_notices())
    if request.batch_mean != "frozen":
        method = _with_batch_mean(cast(BatchCalibration, method), blocks[SCORES], request, result)
        calibrator = replace(calibrator, method=method)
    probabilities = calibrator.probabilities(blocks, None)
    live = probabilities if priors is None else shifted(probabilities, calibrator.shares, priors)
    answers = Answers(result, live, np.ones(len(rows)))
    for row, truncated, censored in zip(live, features.truncated, np.sum(features.censored, axis=1) > 0):
        result.predictions.append(
            Prediction.of(labels, row, request.top_k, truncated=truncated, censored=censored)
        )
    if SCORES in blocks:
        for prediction, raw in zip(result.predictions, softmax(blocks[SCORES], axis=1)):
            prediction.raw = Answer.of(labels, raw, request.top_k)
    if novelty and novelty.block in blocks:
        judged = novelty.judge(blocks[novelty.block], probabilities)
        answers.add_novelty(judged, features.has_text | (novelty.block == SCORES))
    if len(unscored := np.flatnonzero(features.unscored)):
        detail = f"No label is among the tokens listed for {listed(rows[index].where for index in unscored)}."
        result.warnings.append(Notice("censored", detail + " Do not rely on those predictions."))
        for index in unscored:
            result.predictions[index].atypical, result.predictions[index].novelty = True, 1.0
        answers.in_scope[unscored] = 0
    return answers


def live_priors(calibrator: Calibrator, given: Mapping[str, float] | None) -> Floats | None:
    """Return the class shares that a request gives, or else those that the fit gave."""
    return read_priors(given, list(calibrator.task.labels), calibrator.shares) if given else calibrator.priors


def _with_batch_mean(
    method: BatchCalibration, scores: Floats, request: PredictRequest, result: Predictions
) -> Method:
    """Return the method with its mean taken from this request, and from earlier ones if it is running."""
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
        detail = f"The mean of only {method.count_} inputs removes their content along with the bias."
        result.warnings.append(Notice("small_batch", detail + " Use the frozen mean."))
    return method
