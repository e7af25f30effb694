"""Measures a fit on its own examples, out of fold."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from quadcal.arrays import Bools, Floats, Ints
from quadcal.calibrator import Calibrator
from quadcal.evaluation.crossval import CrossValidation, Sample, Split
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.label_space import label_space
from quadcal.evaluation.novelty import rank_among
from quadcal.evaluation.out_of_scope import measure_detection
from quadcal.evaluation.report import Report, build_report, find_suspects, risk_coverage
from quadcal.evaluation.sampling import joined_by_text, labelled_rows, selected_rows
from quadcal.methods.base import Method
from quadcal.methods.blocks import SCORES, Blocks
from quadcal.pipeline.example_notices import too_few_random_rows
from quadcal.pipeline.features import target_matrix, targets
from quadcal.task.rows import Row
from quadcal.task.task import Task


class Measurement(NamedTuple):
    calibrator: Calibrator  # It now has what its guarantees need.
    report: Report | None = None
    result: HeldOut | None = None  # The report was built from these predictions.


def as_sample(task: Task, rows: Sequence[Row], blocks: Blocks, groups: Ints) -> Sample:
    if task.kind != "multilabel":
        return Sample(blocks, targets(task, rows), joined_by_text(task, rows, groups), selected_rows(rows))
    tags = target_matrix(task, rows).astype(bool)
    # Each row is stratified by its rarest label, so that the examples of a rare one lie in different folds.
    rarest = np.where(tags, tags.sum(axis=0), np.inf).argmin(axis=1)
    strata = np.where(tags.any(axis=1), rarest, len(task.labels))
    return Sample(blocks, np.where(labelled_rows(task, rows), strata, -1), groups, selected_rows(rows), tags)


def raw_probabilities(calibrator: Calibrator, blocks: Blocks, rows: Bools | None = None) -> Floats | None:
    """Return the model's own probabilities for those of the rows that it scored, unless they are tags."""
    if not (calibrator.space.exclusive and calibrator.task.has_scores):
        return None
    scores = blocks[SCORES][: None if rows is None else len(rows)]
    return softmax(scores if rows is None else scores[rows[: len(scores)]], axis=1)


def measure_fit(
    calibrator: Calibrator,
    method: Method,
    sample: Sample,
    splits: Sequence[Split],
    rows: Sequence[Row],
    scored: Blocks | None = None,
) -> Measurement:
    """Cross-validate `method`, from which the calibrator was fitted on `sample`.

    The folds are fitted on selected rows too, but only the random ones are measured. `scored` has the label
    scores of the first rows, if the sample lacks them.
    """
    labels, stage, priors = list(calibrator.task.labels), calibrator.last, calibrator.priors
    if method.learns_from_rows:
        folds = CrossValidation(method, sample, splits, priors, stage.method)
        probabilities, instability, cuts = folds.probabilities(), folds.instability, folds.thresholds
        stage = replace(stage, correction=folds.correction())
    else:
        probabilities, instability, cuts = stage.method.predict_proba(sample.blocks[SCORES]), 0.0, None
    every = HeldOut.of(probabilities, sample.truth, sample.groups)

    def result_on(kept: Bools) -> HeldOut:
        result = every.take(kept).with_priors(stage.shares, priors)
        space = label_space(None if cuts is None else cuts[kept])
        return replace(result, cross_validated=method.learns_from_rows, instability=instability, space=space)

    labelled, measured = sample.y >= 0, sample.measured
    result = result_on(labelled)
    suspects = find_suspects(result, labels, list(compress(rows, labelled)))
    stage = replace(stage, held_out=every.take(measured) if measured.any() else None)
    answers = result.space.answers(result.probabilities)
    calibrator = replace(calibrator, stages=(stage,), answers=answers, instability=instability)
    if too_few_random_rows(sample, method):
        return Measurement(calibrator)
    result = result_on(measured)
    report = build_report(result, raw_probabilities(calibrator, scored or sample.blocks, measured), labels)
    report.suspect_rows = suspects
    return Measurement(calibrator, report, result)


def add_thresholds(report: Report, calibrator: Calibrator) -> None:
    if calibrator.thresholds is not None:
        for measures, threshold in zip(report.per_class, calibrator.thresholds.tolist()):
            measures.threshold = threshold


def complete_report(report: Report, calibrator: Calibrator) -> None:
    """Add what depends on the finished calibrator: its thresholds, and how it treats inputs out of scope."""
    add_thresholds(report, calibrator)
    if (expected := calibrator.expected_traffic(calibrator.priors)) is None:
        return
    (traffic, in_scope), novelty = expected, calibrator.novelty
    if novelty and novelty.scope and in_scope is not None:
        scores = rank_among(novelty.scope.scores, novelty.usual)
        report.out_of_scope = measure_detection(scores, traffic.y < 0, traffic.groups)
    if in_scope is not None or not calibrator.space.exclusive:
        report.risk_coverage = risk_coverage(traffic, in_scope)
