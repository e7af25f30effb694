"""Measures a classification task's fit on its own examples, out of fold."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from quadcal.calibrator import Calibrator
from quadcal.evaluation.crossval import CrossValidation, Sample, Split
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.novelty import rank_among
from quadcal.evaluation.out_of_scope import measure_detection
from quadcal.evaluation.report import Report, build_report, find_suspects, risk_coverage
from quadcal.methods.base import Method
from quadcal.methods.blocks import SCORES
from quadcal.pipeline.example_notices import too_few_random_rows
from quadcal.task.rows import Row


class Measurement(NamedTuple):
    calibrator: Calibrator  # It now has what its guarantees need.
    report: Report | None = None
    result: HeldOut | None = None  # The report was built from these predictions.


def measure_fit(
    calibrator: Calibrator, method: Method, sample: Sample, splits: Sequence[Split], rows: Sequence[Row]
) -> Measurement:
    """Cross-validate `method`, from which the calibrator was fitted on `sample`.

    The folds are fitted on selected rows too, but only the random ones are measured.
    """
    labels, shares, priors = list(calibrator.task.labels), calibrator.shares, calibrator.priors
    measured = sample.measured
    if method.learns_from_rows:
        folds = CrossValidation(method, sample, splits, priors, calibrator.method)
        probabilities, instability = folds.probabilities(), folds.instability
        calibrator = replace(calibrator, correction=folds.correction())
    else:
        probabilities, instability = calibrator.method.predict_proba(sample.blocks[SCORES]), 0.0
    out_of_fold = HeldOut.of(probabilities, sample.y, sample.groups)
    result = out_of_fold.with_priors(shares, priors)
    suspects = find_suspects(result, labels, [row for row in rows if row.label is not None])
    calibrator = replace(calibrator, answers=result.probabilities.argmax(axis=1), instability=instability)
    if not sample.random.all():
        out_of_fold = HeldOut.of(probabilities, np.where(measured, sample.y, -1), sample.groups)
    if measured.any():
        calibrator = replace(calibrator, held_out=out_of_fold)
    if too_few_random_rows(sample, method):
        return Measurement(calibrator)

    result = out_of_fold.with_priors(shares, priors)
    result = replace(result, cross_validated=method.learns_from_rows, instability=instability)
    report = build_report(result, softmax(sample.blocks[SCORES][measured], axis=1), labels)
    report.suspect_rows = suspects
    return Measurement(calibrator, report, result)


def add_out_of_scope(report: Report, calibrator: Calibrator) -> None:
    """Add to a fit's report how well it finds the random examples that are out of scope, if it has any."""
    novelty, expected = (
        (calibrator.student or calibrator).novelty,
        calibrator.expected_traffic(calibrator.priors),
    )
    if novelty and novelty.score and novelty.scope and expected and expected[1] is not None:
        traffic, in_scope = expected
        scores = rank_among(novelty.scope.scores, novelty.score.usual)
        report.out_of_scope = measure_detection(scores, traffic.y < 0, traffic.groups)
        report.risk_coverage = risk_coverage(traffic, in_scope)
