"""Fits a multilabel task, and measures it out of fold."""

from dataclasses import replace
from typing import cast

import numpy as np
from sklearn.base import clone

from quadcal.arrays import Bools, Floats
from quadcal.calibrator import Calibrator
from quadcal.caller import run_interruptibly
from quadcal.errors import Notice
from quadcal.evaluation.crossval import Sample
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.sampling import row_groups, selected_rows
from quadcal.evaluation.tag_report import build_tag_report
from quadcal.methods.blocks import SCORES, STATES, Blocks
from quadcal.methods.tag_blend import TagBlend
from quadcal.pipeline.example_notices import sampling_notices, too_few_random_rows
from quadcal.pipeline.features import compute_features, target_matrix
from quadcal.pipeline.kinds.base import FitPlan, KindResult, truncation_notices
from quadcal.pipeline.novelty import pool_features, with_novelty
from quadcal.pipeline.training_features import required_features, with_optional_blocks


def fit(plan: FitPlan) -> KindResult:
    blocks, notices = _training_blocks(plan)
    (model := plan.model).check_model(model.identity())
    unfitted = Calibrator(plan.task, plan.method, dict(model.models), name_vectors=model.name_vectors)
    pool, unused = pool_features(plan, blocks)
    return run_interruptibly(lambda: _fit_and_measure(plan, unfitted, blocks, pool, notices + unused))


def _training_blocks(plan: FitPlan) -> tuple[Blocks, list[Notice]]:
    """Compute the hidden states. Scoring costs more with each label, so it is only a substitute for them."""
    known = plan.known.keys() & {SCORES, *STATES}
    has_states = bool(known - {SCORES}) if known else "hidden_states" not in plan.model.identity().lacks
    features = required_features(plan, STATES if has_states else [SCORES])
    if features.blocks.keys().isdisjoint({SCORES, *STATES}):
        features = compute_features(plan.task, plan.rows, plan.model, [SCORES], features.blocks)
    blocks, notices = with_optional_blocks(plan, features.blocks)
    return blocks, truncation_notices(plan.rows, features.truncated) + notices


def _fit_and_measure(
    plan: FitPlan, unfitted: Calibrator, blocks: Blocks, pool: Blocks, notices: list[Notice]
) -> KindResult:
    """Do the arithmetic of a fit. It may be interrupted at any point, so it must not call the model."""
    truth, labels = target_matrix(plan.task, plan.rows).astype(bool), list(plan.task.labels)
    # Each row is stratified by its rarest label, so that the examples of a rare one lie in different folds.
    rarest = np.where(truth, truth.sum(axis=0), np.inf).argmin(axis=1)
    strata = np.where(truth.any(axis=1), rarest, len(labels))
    sample = Sample(blocks, strata, row_groups(plan.rows), selected_rows(plan.rows))
    fitted = _fit(cast(TagBlend, plan.method), sample, truth)
    calibrator = replace(unfitted, method=fitted)
    if not plan.report:
        return KindResult(calibrator, None, notices, blocks)

    probabilities, cuts = _out_of_fold(fitted, sample, truth)
    random, report = sample.random, None
    result = HeldOut(probabilities[random], truth[random], sample.groups[random], np.ones(random.sum()))
    if not too_few_random_rows(sample, plan.method):
        report = build_tag_report(
            replace(result, cross_validated=True), cuts[random], fitted.thresholds_, labels
        )
    calibrator = with_novelty(replace(calibrator, held_out=result if random.any() else None), sample, pool)
    unmeasured = [labels[k] for k in np.flatnonzero(truth.any(axis=0) & ~truth[random].any(axis=0))]
    return KindResult(calibrator, report, notices + sampling_notices(sample, plan.method, unmeasured), blocks)


def _fit(method: TagBlend, sample: Sample, truth: Bools) -> TagBlend:
    groups = np.unique(sample.groups, return_inverse=True)[1]
    return clone(method).fit_tags(sample.blocks, truth, groups, sample.random)


def _out_of_fold(method: TagBlend, sample: Sample, truth: Bools) -> tuple[Floats, Floats]:
    """Return each row's probabilities from a fit that did not see it, and that fit's thresholds."""
    probabilities, thresholds = np.zeros(truth.shape), np.full(truth.shape, 0.5)
    for train, held in sample.splits():
        if len(train):
            fold = _fit(method, sample.take(train), truth[train])
            probabilities[held] = fold.predict_proba(fold.matrix(sample.take(held).blocks))
            thresholds[held] = fold.thresholds_
    return probabilities, thresholds
