"""Fits a classification task."""

from dataclasses import replace
from itertools import compress

import numpy as np
from sklearn.base import clone

from quadcal.arrays import Floats
from quadcal.calibrator import Calibrator
from quadcal.caller import run_interruptibly
from quadcal.errors import Notice
from quadcal.evaluation.crossval import Sample
from quadcal.evaluation.priors import read_priors
from quadcal.evaluation.ranking import add_comparisons
from quadcal.evaluation.sampling import row_groups, selected_rows
from quadcal.methods.blocks import FROM_HELPERS, SCORES, STATES, Blocks
from quadcal.pipeline.example_notices import sampling_notices
from quadcal.pipeline.features import targets
from quadcal.pipeline.kinds.base import FitPlan, KindResult
from quadcal.pipeline.kinds.classification.checks import guessing_notices, score_notices
from quadcal.pipeline.kinds.classification.measure import add_out_of_scope, measure_fit
from quadcal.pipeline.novelty import pool_features, with_novelty
from quadcal.pipeline.training_features import required_features, with_optional_blocks


def fit(plan: FitPlan) -> KindResult:
    """Get all that is needed from the model, then fit and measure the method."""
    blocks: Blocks = {}
    notices: list[Notice] = []
    if plan.rows and (plan.report or plan.method.learns_from_rows):
        blocks, notices = _training_blocks(plan)
    pool, unused = pool_features(plan, blocks)
    if plan.task.prompt:
        plan.model.check_model(plan.model.identity())
    references = None if plan.method.learns_from_rows else _reference_scores(plan)
    result = run_interruptibly(lambda: _fit_and_measure(plan, blocks, pool, references))
    return replace(result, notices=notices + unused + result.notices, blocks=blocks)


def _fit_and_measure(plan: FitPlan, blocks: Blocks, pool: Blocks, references: Floats | None) -> KindResult:
    """Do the arithmetic of a fit. It may be interrupted at any point, so it must not call the model."""
    task, rows, labels = plan.task, plan.rows, list(plan.task.labels)
    features = blocks or {SCORES: np.empty((0, len(labels)))}
    sample, marked = Sample(features, targets(task, rows), row_groups(rows), selected_rows(rows)), None
    # The method never sees the rows that are out of scope. Only the novelty score learns from them.
    outside = np.array([row.label in task.out_of_scope for row in rows], bool)
    kept = sample.y >= 0 if plan.method.needs == "labels" else ~outside
    if blocks and not kept.all():
        marked = sample.take(np.flatnonzero(outside)) if outside.any() else None
        sample, rows = sample.take(np.flatnonzero(kept)), list(compress(rows, kept))
    shares = sample.assumed_shares(plan.method)
    priors = read_priors(plan.priors, labels, shares) if plan.priors else None
    profile = plan.model.identity().profile if task.prompt else "standard"
    method = plan.method.for_profile(profile, sample.blocks).with_priors(priors)

    fitted = sample.fit(method) if references is None else clone(method).fit(references)
    notices = fitted.notices(labels)
    shares = getattr(fitted, "shares_", shares) if method.uses_some_labels else shares
    models = dict(plan.model.models)
    calibrator = Calibrator(task, fitted, models, shares, priors, name_vectors=plan.model.name_vectors)
    if not (rows and plan.report):
        return KindResult(calibrator, None, notices)
    if method.uses_some_labels:
        notices += guessing_notices(task, sample.y)
    if not (labelled := sample.y >= 0).any():
        return KindResult(with_novelty(calibrator, sample, pool, marked), None, notices)

    # A method that uses no labels gains little from a larger training share.
    splits = sample.splits(most=10 if method.needs == "labels" else 5)
    if method.uses_some_labels:
        # Every fold may see the unlabelled texts, since nothing is measured on them.
        splits = [
            (np.setdiff1d(np.arange(len(rows)), own), own)
            for _, held in splits
            if len(own := held[labelled[held]])
        ]
    calibrator, report, result = measure_fit(calibrator, method, sample, splits, rows)
    calibrator = with_novelty(calibrator, sample, pool, marked)
    if report and result and (labelled.all() or method.uses_some_labels):
        add_comparisons(report, method, profile, result, sample, splits, priors)
    if report:
        add_out_of_scope(report, calibrator)
    unmeasured = [labels[k] for k in np.setdiff1d(sample.y[~sample.random], sample.y[sample.measured])]
    if marked and not marked.random.any():
        unmeasured += task.out_of_scope
    return KindResult(calibrator, report, notices + sampling_notices(sample, method, unmeasured))


def _training_blocks(plan: FitPlan) -> tuple[Blocks, list[Notice]]:
    # Hidden states come free with the scores. With them the report can try auto, and a refit needs no model.
    free = STATES if plan.report and SCORES not in plan.known else ()
    features = required_features(plan, {SCORES, *free, *plan.method.wants()} - FROM_HELPERS)
    notices = score_notices(plan.task, plan.rows, features)
    blocks, more = with_optional_blocks(plan, features.blocks)
    return blocks, notices + more


def _reference_scores(plan: FitPlan) -> Floats:
    """Return the scores to fit on, for a method that does not learn from the examples."""
    task = plan.task
    if plan.method.needs_reference_scores:
        prompt, inputs = plan.method.reference_inputs(task.text_prompt, [row.fields for row in plan.rows])
        return plan.model.score(inputs, prompt).log_probs
    if task.prompt and not plan.rows:
        # Labels or a prompt that the model cannot take should fail now, not at the first prediction.
        plan.model.score([dict.fromkeys(task.fields, "")])
    return np.zeros((1, len(task.labels)))
