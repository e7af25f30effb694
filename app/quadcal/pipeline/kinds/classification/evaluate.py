"""Measures a classification task's calibrator on new labelled rows."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import softmax

from quadcal.arrays import Floats
from quadcal.calibrator import Calibrator, TrainingSet
from quadcal.caller import run_interruptibly
from quadcal.evaluation.crossval import Sample
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.priors import row_weights
from quadcal.evaluation.ranking import add_comparisons
from quadcal.evaluation.report import Report, build_report, find_suspects
from quadcal.evaluation.sampling import row_groups, selected_rows
from quadcal.failures import ModelMismatch
from quadcal.methods.blocks import FROM_ENCODER, SCORES, STATES
from quadcal.pipeline.decisions import check_decisions
from quadcal.pipeline.features import Features, check_text, compute_features, targets, with_helper_blocks
from quadcal.pipeline.kinds.base import Measured, truncation_notices
from quadcal.pipeline.kinds.classification.checks import score_notices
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
    check_text(method, rows)
    features = compute_features(task, rows, model, {SCORES, *STATES, *calibrator.blocks_read})
    notices = [each for each in score_notices(task, rows, features) if each.code != "truncated"]
    with suppress(ModelMismatch):  # With another encoder, auto is ranked without one.
        wanted = FROM_ENCODER.intersection(training.blocks) if features.has_text.all() else ()
        blocks, _ = with_helper_blocks(task, rows, model, features.blocks, wanted)
        features = replace(features, blocks=blocks)
    answers = answer(calibrator, rows, spec, model, features)
    # A student may have cut a text that the full calibrator would have read.
    cut = features.truncated | answers.truncated
    notices[:0] = truncation_notices(rows, cut)
    notices += [each for each in answers.warnings if each.code == "max_error_unsupported"]
    probabilities = answers.probabilities
    if len(inside := np.flatnonzero(targets(task, rows) >= 0)) < len(rows):
        rows, features, probabilities = (
            [rows[i] for i in inside],
            features.take(inside),
            probabilities[inside],
        )
    work = partial(
        _measure, calibrator, rows, features, probabilities, training.without(task.out_of_scope), priors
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
    task, method, y = calibrator.task, calibrator.method, targets(calibrator.task, rows)
    result = full = HeldOut(probabilities, y, row_groups(rows), row_weights(y, priors))
    if calibrator.student:
        full = replace(result, probabilities=calibrator.probabilities(features.blocks, priors))
    report = build_report(result, softmax(features.blocks[SCORES], axis=1), list(task.labels))
    report.suspect_rows = find_suspects(result, list(task.labels), rows)
    if (
        training.blocks
        and all(row.label is not None for row in training.rows)
        and not method.uses_some_labels
    ):
        new = features.blocks if features.has_text.all() else {SCORES: features.blocks[SCORES]}
        blocks = {
            name: np.concatenate([old, new[name]]) for name, old in training.blocks.items() if name in new
        }
        all_rows = training.rows + rows
        split = np.arange(len(training.rows)), np.arange(len(training.rows), len(all_rows))
        sample = Sample(blocks, targets(task, all_rows), row_groups(all_rows), selected_rows(all_rows))
        profile = calibrator.model.profile if calibrator.model else "standard"
        add_comparisons(report, method, profile, full, sample, [split], priors)
    return report
