"""Predicts with a multilabel task's calibrator, and measures it on new labelled rows."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from quadcal.arrays import Floats, Ints
from quadcal.calibrator import Calibrator, TrainingSet
from quadcal.caller import run_interruptibly
from quadcal.errors import InvalidInput, listed, quoted
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.sampling import row_groups
from quadcal.evaluation.tag_report import build_tag_report
from quadcal.pipeline.deferring import predict_with_student
from quadcal.pipeline.features import compute_features, target_matrix
from quadcal.pipeline.kinds.base import Answers, Measured, truncation_notices
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.targets import require_held_out, target_thresholds
from quadcal.schemas.requests import EvaluateRequest, PredictRequest
from quadcal.schemas.responses import Prediction, Predictions
from quadcal.task.rows import Row


def predict(
    calibrator: Calibrator, rows: list[Row], request: PredictRequest, model: ModelClient
) -> Predictions:
    require_held_out(calibrator, request)
    if both := (request.target_recall or {}).keys() & (request.target_precision or {}).keys():
        detail = f"target_recall and target_precision both name {listed(map(quoted, sorted(both)))}."
        raise InvalidInput("invalid_request", detail + " A label has one threshold, so choose one.")
    result, probabilities = _answer(calibrator, rows, request, model)
    if (request.target_recall or request.target_precision) and (
        held_out := calibrator.expected(None, request.defer)
    ):
        labels, thresholds = list(calibrator.task.labels), thresholds_of(calibrator).copy()
        targets, notices = run_interruptibly(partial(target_thresholds, request, held_out, labels))
        thresholds[list(targets)] = list(targets.values())
        for prediction, row in zip(result.predictions, probabilities):
            prediction.decision = _given(labels, row, thresholds)
        result.warnings += notices
    return result


def evaluate(
    calibrator: Calibrator,
    rows: list[Row],
    training: TrainingSet,
    request: EvaluateRequest,
    model: ModelClient,
) -> Measured:
    task, thresholds = calibrator.task, thresholds_of(calibrator)
    answers, probabilities = _answer(calibrator, rows, request.for_predictions(), model)
    result = HeldOut(
        probabilities, target_matrix(task, rows).astype(bool), row_groups(rows), np.ones(len(rows))
    )
    report = run_interruptibly(lambda: build_tag_report(result, thresholds, thresholds, list(task.labels)))
    cut = truncation_notices(rows, np.array([each.truncated for each in answers.predictions]))
    return Measured(report, cut, answers.predictions)


def thresholds_of(calibrator: Calibrator) -> Floats:
    assert calibrator.thresholds is not None
    return calibrator.thresholds


def _answer(
    calibrator: Calibrator, rows: list[Row], request: PredictRequest, model: ModelClient
) -> tuple[Predictions, Floats]:
    """Return the predictions, and their probabilities as a matrix."""
    labels = list(calibrator.task.labels)

    def ask_model(indices: Ints) -> Answers:
        features = compute_features(
            calibrator.task, [rows[i] for i in indices], model, calibrator.blocks_read
        )
        found = calibrator.probabilities(features.blocks, None)
        predictions = [
            Prediction.of(labels, row, request.top_k, truncated=truncated, censored=censored)
            for row, truncated, censored in zip(found, features.truncated, features.censored.sum(axis=1) > 0)
        ]
        answers = Answers(Predictions(predictions=predictions), found, np.ones(len(found)))
        if novelty := calibrator.novelty:
            answers.add_novelty(novelty.judge(features.blocks[novelty.block], found), features.has_text)
        return answers

    if student := calibrator.student:
        without_raw = request.model_copy(update={"raw": False})
        result, probabilities, _ = predict_with_student(
            student, calibrator.task, rows, without_raw, None, ask_model
        )
    else:
        result, probabilities, _ = ask_model(np.arange(len(rows)))
    for prediction, row in zip(result.predictions, probabilities):
        prediction.labels = _given(labels, row, thresholds_of(calibrator))
    return result, probabilities


def _given(labels: Sequence[str], probabilities: Floats, thresholds: Floats) -> list[str]:
    """Return the labels that reach their thresholds, likeliest first."""
    reached = np.flatnonzero(probabilities >= thresholds)
    return [labels[column] for column in reached[np.argsort(-probabilities[reached], kind="stable")]]
