"""Measures a calibrator that has fixed labels on new labelled rows."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from quadcal.arrays import Floats
from quadcal.calibrator import Calibrator, TrainingSet
from quadcal.caller import run_interruptibly
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.priors import row_weights
from quadcal.evaluation.ranking import Folds, add_comparisons, rank
from quadcal.evaluation.report import Report, build_report, find_suspects
from quadcal.evaluation.sampling import labelled_rows, marked_rows, row_groups
from quadcal.failures import ModelMismatch
from quadcal.methods.blocks import COLUMNS, EMBEDDINGS, SCORES, SIMILARITIES, STATES
from quadcal.pipeline.decisions import check_decisions
from quadcal.pipeline.features import Features, check_text, compute_features, with_helper_blocks
from quadcal.pipeline.kinds.base import Measured, truncation_notices
from quadcal.pipeline.kinds.classification.checks import score_notices
from quadcal.pipeline.kinds.classification.measure import add_thresholds, as_sample, raw_probabilities
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.specs import PredictSpec
from quadcal.pipeline.stages import answer
from quadcal.task.rows import Row


def evaluate(
    calibrator: Calibrator,
    rows: list[Row],
    training: TrainingSet,
    spec: PredictSpec,
    model: ModelClient,
) -> Measured:
    """Build the report. Other methods and the learning curve are fitted on `training`, if it has rows."""
    task, method, priors = calibrator.task, calibrator.method, calibrator.live_priors(spec.priors)
    check_decisions(calibrator, spec)
    check_text(task, method, rows)
    # Only a task with one label for each row has raw answers, and other methods to be ranked against.
    wanted = {SCORES, *STATES, *COLUMNS} if method.exclusive else set()
    features = compute_features(task, rows, model, wanted | calibrator.blocks_read)
    notices = score_notices(task, rows, features) if method.exclusive else []
    if method.exclusive and features.has_text.all():
        with suppress(ModelMismatch):  # With another encoder, auto is ranked without one.
            helpers = {*EMBEDDINGS, *SIMILARITIES}.intersection(training.blocks)
            features = replace(
                features, blocks=with_helper_blocks(task, rows, model, features.blocks, helpers)[0]
            )
    answers = answer(calibrator, rows, spec, model, features)
    # A student may have cut a text that the full calibrator would have read.
    cut = features.truncated | answers.truncated
    notices[:0] = truncation_notices(rows, cut)
    notices += [
        each for each in answers.warnings if each.code in ("max_error_unsupported", "few_random_rows")
    ]
    inside = np.flatnonzero(labelled_rows(task, rows))
    work = partial(
        _measure,
        calibrator,
        [rows[index] for index in inside],
        features.take(inside) if len(inside) < len(rows) else features,
        answers.probabilities[inside],
        training.take(~marked_rows(task, training.rows)),
        priors,
    )
    return Measured(run_interruptibly(work), notices, answers)


def _measure(
    calibrator: Calibrator,
    rows: list[Row],
    features: Features,
    probabilities: Floats,
    training: TrainingSet,
    priors: Floats | None,
) -> Report:
    """Do the arithmetic. It may be interrupted at any point, so it must not call the model."""
    task, method = calibrator.task, calibrator.method
    sample = as_sample(task, rows, features.blocks, row_groups(rows))
    weights = row_weights(sample.y, priors)
    result = HeldOut(probabilities, sample.truth, sample.groups, weights, space=calibrator.space)
    report = build_report(result, raw_probabilities(calibrator, features.blocks), list(task.labels))
    report.suspect_rows = find_suspects(result, list(task.labels), rows)
    add_thresholds(report, calibrator)
    has_labels, whole = any(row.label is not None for row in training.rows), len(training.rows)
    if SCORES in training.blocks and has_labels and method.exclusive and task.has_scores:
        training = training.scored()
        if len(calibrator.stages) > 1:  # The other methods are rivals of the last stage alone.
            result = replace(result, probabilities=calibrator.probabilities(features.blocks, priors))
        new = features.blocks if features.has_text.all() else {SCORES: features.blocks[SCORES]}
        blocks = {
            name: np.concatenate([old, new[name]]) for name, old in training.blocks.items() if name in new
        }
        all_rows = training.rows + rows
        split = np.arange(len(training.rows)), np.arange(len(training.rows), len(all_rows))
        folds = Folds(as_sample(task, all_rows, blocks, row_groups(all_rows)), [split], priors)
        profile = calibrator.model.profile if calibrator.model else "standard"
        if len(training.rows) == whole:
            add_comparisons(report, method, profile, result, folds)
        else:
            report.methods = rank(method, None, folds, profile)
    return report
