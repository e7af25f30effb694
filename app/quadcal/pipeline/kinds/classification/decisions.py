"""Adds what a request asks for beyond probabilities: prediction sets, abstention and decisions."""

from collections.abc import Mapping, Sequence

import numpy as np

from quadcal.arrays import Floats
from quadcal.calibrator import Calibrator
from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.evaluation.heldout import HeldOut
from quadcal.pipeline.kinds.base import Answers
from quadcal.pipeline.targets import require_held_out, require_known, rows_needed, target_thresholds
from quadcal.schemas.requests import PredictRequest
from quadcal.schemas.responses import Predictions


def check_decisions(calibrator: Calibrator, request: PredictRequest) -> None:
    """Refuse a request whose decisions cannot be made, before any text is scored."""
    require_held_out(calibrator, request)
    labels, targets = (
        list(calibrator.task.labels),
        [*(request.target_recall or ()), *(request.target_precision or ())],
    )
    if len(targets) + (request.costs is not None) > 1:
        detail = (
            "A prediction has one decision, so give costs, or one label in target_recall or target_precision."
        )
        raise InvalidInput("invalid_request", detail)
    require_known(targets, labels, "target_recall" if request.target_recall else "target_precision")
    require_known(
        {name for true, row in (request.costs or {}).items() for name in (true, *row)}, labels, "costs"
    )


def add_decisions(
    calibrator: Calibrator, request: PredictRequest, priors: Floats | None, answers: Answers
) -> None:
    """Add the prediction sets, abstentions and decisions that the request asks for to `answers`."""
    labels, (result, probabilities, _) = list(calibrator.task.labels), answers
    if request.costs is not None:
        _add_cheapest(request.costs, labels, probabilities, result)
    if request.coverage and (held_out := calibrator.expected(priors, request.defer)):
        _add_sets(request.coverage, request.per_class, held_out, labels, probabilities, result)
    if not request.guarantees or (expected := calibrator.expected_traffic(priors, request.defer)) is None:
        return
    if request.max_error:
        _add_abstentions(request.max_error, *expected, answers)
    thresholds, notices = target_thresholds(request, expected[0], labels)
    result.warnings += notices
    for column, threshold in thresholds.items():
        for prediction, row in zip(result.predictions, probabilities):
            runner_up = np.where(np.arange(len(row)) == column, -1, row).argmax()
            prediction.decision = labels[column if row[column] >= threshold else int(runner_up)]


def _add_cheapest(
    costs: Mapping[str, Mapping[str, float]],
    labels: Sequence[str],
    probabilities: Floats,
    result: Predictions,
) -> None:
    columns, matrix = {label: column for column, label in enumerate(labels)}, 1 - np.eye(len(labels))
    for true, row in costs.items():
        matrix[columns[true], [columns[decided] for decided in row]] = list(row.values())
    for prediction, expected, row in zip(result.predictions, probabilities @ matrix, probabilities):
        prediction.decision = labels[np.lexsort([-row, expected])[0]]


def _add_sets(
    coverage: float,
    per_class: bool,
    held_out: HeldOut,
    labels: Sequence[str],
    probabilities: Floats,
    result: Predictions,
) -> None:
    if per_class:
        thresholds = [held_out.coverage_threshold(coverage, column) for column in range(len(labels))]
    else:
        thresholds = [held_out.coverage_threshold(coverage)] * len(labels)
    if always := [label for label, threshold in zip(labels, thresholds) if threshold is None]:
        detail = (
            f"Coverage of {coverage:g} needs {rows_needed(coverage)} distinct random examples"
            f"{' of each label' if per_class else ''}, so every set holds {listed(map(quoted, always))}."
        )
        result.warnings.append(Notice("coverage_unsupported", detail))
    for prediction, row in zip(result.predictions, probabilities):
        # The likeliest label is always in, so that no set is empty.
        best, *others = np.argsort(-row, kind="stable")
        prediction.prediction_set = [
            labels[best],
            *(labels[k] for k in others if row[k] >= (thresholds[k] or 0)),
        ]


def _add_abstentions(max_error: float, traffic: HeldOut, in_scope: Floats | None, answers: Answers) -> None:
    bounds = traffic.error_bounds(1.0 if in_scope is None else in_scope)
    threshold = next((threshold for threshold, bound in bounds if bound <= max_error), np.inf)
    if threshold == np.inf:
        lowest = np.ceil(1000 * min(bound for _, bound in bounds)) / 1000
        detail = (
            f"{len(traffic.y)} random examples cannot show an error rate of {max_error:g} at any "
            f"confidence, so every prediction abstains. The lowest that they support is {lowest:g}."
        )
        answers.result.warnings.append(Notice("max_error_unsupported", detail + " More would lower it."))
    for prediction, row, chance in zip(answers.result.predictions, answers.probabilities, answers.in_scope):
        # With no examples of what is out of scope, `atypical` is the only guard against it.
        unfamiliar = prediction.atypical and (in_scope is None or not chance)
        prediction.abstain = bool(row.max() * (1 if in_scope is None else chance) < threshold or unfamiliar)
