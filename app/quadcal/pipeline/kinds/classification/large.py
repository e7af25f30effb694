"""Spares a large fit of `auto` the models and the cross-validation that it does not need for every row."""

from dataclasses import replace
from typing import cast

import numpy as np

from quadcal.calibrator import TrainingSet
from quadcal.caller import run_interruptibly
from quadcal.errors import Notice
from quadcal.evaluation.crossval import Sample
from quadcal.evaluation.sampling import marked_rows
from quadcal.methods.auto import Auto
from quadcal.methods.background import Background, Sums
from quadcal.methods.blocks import EMBEDDINGS, ENCODER, FROM_LANGUAGE_MODEL, Blocks
from quadcal.pipeline.features import compute_features, targets
from quadcal.pipeline.kinds.base import FitPlan, truncation_notices
from quadcal.pipeline.kinds.classification.checks import score_notices
from quadcal.pipeline.kinds.classification.measure import as_sample
from quadcal.pipeline.selection import CHECKED_ROWS, TRIAL_ROWS
from quadcal.pipeline.training_features import check_memory_on_model, with_optional_blocks


def large_fit_blocks(plan: FitPlan) -> tuple[Blocks, list[Notice]] | None:
    """Return the encoders' blocks for all rows, and the language model's for as many as it deserves.

    Return None if there is no encoder, so that the language model has to read every row.
    """
    if not plan.known:
        check_memory_on_model(plan, FROM_LANGUAGE_MODEL)
    blocks, notices = with_optional_blocks(plan, plan.known)
    if ENCODER not in blocks:
        return None
    task, rows = plan.task, plan.rows[:TRIAL_ROWS]
    features = compute_features(task, rows, plan.model, FROM_LANGUAGE_MODEL)
    trial = TrainingSet(plan.rows, blocks | features.blocks).scored()
    sample = as_sample(task, rows, trial.blocks, trial.groups).take(np.flatnonzero(~marked_rows(task, rows)))
    if not FROM_LANGUAGE_MODEL.isdisjoint(run_interruptibly(lambda: sample.fit(plan.method)).reads()):
        features = compute_features(task, rows := plan.rows[:CHECKED_ROWS], plan.model, FROM_LANGUAGE_MODEL)
    notices += truncation_notices(rows, features.truncated) + score_notices(task, rows, features)
    return blocks | features.blocks, notices


def with_background(plan: FitPlan, training: TrainingSet, sample: Sample) -> tuple[Auto, Auto]:
    """Return the method with the rows that follow the cross-validated `sample`: for folds, and in the end.

    A fold must not learn from a copy of a row that it holds out, so only the final fit has those.
    """
    method = cast(Auto, plan.method)
    y, groups, own = (
        targets(plan.task, training.rows),
        training.groups,
        sample.take(np.flatnonzero(sample.y >= 0)),
    )
    later = (y >= 0) & (np.arange(len(y)) >= CHECKED_ROWS)
    related = np.isin(groups, groups[:CHECKED_ROWS])
    apart, near = np.flatnonzero(later & ~related), np.flatnonzero(later & related)
    truth, numbers = np.eye(sample.classes)[own.y], np.unique(own.groups, return_inverse=True)[1]
    blocks = {name: training.blocks[name] for name in EMBEDDINGS if name in training.blocks}
    sums = {name: Sums.of(X[apart], y[apart], own.blocks[name], truth, numbers) for name, X in blocks.items()}
    seen = np.isin(np.arange(sample.classes), y[apart])
    final = {name: sums[name].plus(X[near], y[near]) for name, X in blocks.items() if len(near)}
    background = Background(sums, seen, len(apart))
    return replace(method, background=background), replace(
        method, background=replace(background, final=final)
    )
