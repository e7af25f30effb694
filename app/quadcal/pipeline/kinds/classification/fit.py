"""Fits a task that has fixed labels, whether a row has one of them or any number."""

from collections.abc import Collection
from dataclasses import replace
from itertools import compress

import numpy as np
from sklearn.base import clone

from quadcal.arrays import Floats
from quadcal.calibrator import Calibrator, TrainingSet
from quadcal.caller import CALLER, run_as, run_interruptibly
from quadcal.errors import Notice
from quadcal.evaluation.certainty import SurestAnswers
from quadcal.evaluation.crossval import Sample
from quadcal.evaluation.novelty_fit import fit_novelty
from quadcal.evaluation.priors import read_priors
from quadcal.evaluation.ranking import add_comparisons
from quadcal.evaluation.sampling import marked_rows, marked_weight
from quadcal.failures import EncoderNotLoaded, NoEncoder, NoModel, Transient
from quadcal.methods.blocks import (
    ENCODER,
    FROM_ENCODER,
    FROM_HELPERS,
    FROM_LANGUAGE_MODEL,
    SCORES,
    STATES,
    Blocks,
)
from quadcal.pipeline.example_notices import sampling_notices
from quadcal.pipeline.features import compute_features
from quadcal.pipeline.kinds.base import FitPlan, KindResult, truncation_notices
from quadcal.pipeline.kinds.classification.checks import guessing_notices, score_notices
from quadcal.pipeline.kinds.classification.measure import as_sample, complete_report, measure_fit
from quadcal.pipeline.training_features import required_features, with_optional_blocks
from quadcal.stages.method import MethodStage


def fit(plan: FitPlan) -> KindResult:
    """Get all that is needed from the model, then fit and measure the method."""
    blocks: Blocks = {}
    notices: list[Notice] = []
    if plan.rows and (plan.report or plan.method.learns_from_rows):
        blocks, notices = _training_blocks(plan)
    pool, unused = _pool_blocks(plan, blocks)
    if plan.task.prompt:
        plan.model.check_model(plan.model.identity())
    references = None if plan.method.learns_from_rows else _reference_scores(plan)
    training = TrainingSet(plan.rows, blocks)
    result = run_interruptibly(lambda: _fit_and_measure(plan, training, pool, references))
    return replace(result, notices=notices + unused + result.notices)


def _fit_and_measure(
    plan: FitPlan, training: TrainingSet, pool: Blocks, references: Floats | None
) -> KindResult:
    """Do the arithmetic of a fit. It may be interrupted at any point, so it must not call the model."""
    task, rows, labels = plan.task, plan.rows, list(plan.task.labels)
    features = training.blocks or {SCORES: np.empty((0, len(labels)))}
    sample, marked = as_sample(task, rows, features, training.groups), None
    # The method never sees the rows that are out of scope. Only the novelty score learns from them.
    outside = marked_rows(task, rows)
    kept = sample.y >= 0 if plan.method.needs == "labels" else ~outside
    if training.blocks and not kept.all():
        marked = sample.take(np.flatnonzero(outside)) if outside.any() else None
        sample, rows = sample.take(np.flatnonzero(kept)), list(compress(rows, kept))
    shares = sample.assumed_shares(plan.method)
    priors = read_priors(plan.priors, labels, shares) if plan.priors else None
    profile = plan.model.identity().profile if task.prompt else "standard"
    method = plan.method.for_profile(profile, sample.blocks).with_priors(priors)

    fitted = sample.fit(method) if references is None else clone(method).fit(references)
    notices, stage = fitted.notices(labels), MethodStage(fitted, getattr(fitted, "shares_", shares))
    calibrator = Calibrator(
        task, (stage,), dict(plan.model.models), priors, name_vectors=plan.model.name_vectors
    )
    if marked:
        calibrator = replace(calibrator, marked_weight=marked_weight(task, plan.rows))
    if not (rows and plan.report):
        return KindResult(calibrator, training, None, notices)
    if method.uses_some_labels:
        notices += guessing_notices(task, sample.y)
    if not (labelled := sample.y >= 0).any():
        return KindResult(_with_guards(calibrator, sample, marked, pool), training, None, notices)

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
    calibrator = _with_guards(calibrator, sample, marked, pool)
    if report and result and method.exclusive and (labelled.all() or method.uses_some_labels):
        add_comparisons(report, method, profile, result, sample, splits, priors)
    if report:
        complete_report(report, calibrator)
    selected, drawn = (
        {name for row in plan.rows if row.sampling == sampling for name in row.labels or [row.label]}
        for sampling in ("selected", "random")
    )
    unmeasured = [name for name in task.example_labels if name in selected - drawn]
    return KindResult(calibrator, training, report, notices + sampling_notices(sample, method, unmeasured))


def _with_guards(calibrator: Calibrator, sample: Sample, marked: Sample | None, pool: Blocks) -> Calibrator:
    """Prepare the last stage for inputs that are unlike the examples, or whose scores are surer than any."""
    stage = calibrator.last
    block = _novelty_block({*stage.method.reads(), *pool}, sample.blocks)
    held_out = stage.held_out.probabilities if stage.held_out else None
    stage = replace(
        stage, novelty=fit_novelty(block, sample, stage.probabilities, marked, pool.get(block), held_out)
    )
    if stage.novelty and stage.blocks_read == {SCORES} and stage.method.exclusive:
        scores = stage.novelty.reach.references
        stage = replace(stage, surest=SurestAnswers.of(scores, stage.probabilities({SCORES: scores})))
    return replace(calibrator, stages=(stage,))


def _novelty_block(read: Collection[str], blocks: Blocks) -> str:
    """Return the best block for the novelty score among those of the models that are `read` anyway."""
    if not FROM_ENCODER.isdisjoint(read):
        return ENCODER
    if FROM_LANGUAGE_MODEL.isdisjoint(read) and (others := FROM_HELPERS.intersection(read)):
        return min(others)
    return "mean" if "mean" in blocks else SCORES


def _pool_blocks(plan: FitPlan, blocks: Blocks) -> tuple[Blocks, list[Notice]]:
    """Return the features of the plan's pool, in the best block for the novelty score, and warnings."""
    block = _novelty_block(blocks.keys() & plan.method.wants(), blocks)
    if not (plan.pool and blocks and (plan.needs_pool or block == ENCODER)):
        return {}, []
    caller = CALLER.get() if plan.needs_pool else replace(CALLER.get(), retry_timeout_s=0)
    try:
        return run_as(caller, lambda: compute_features(plan.task, plan.pool, plan.model, [block]).blocks), []
    except (Transient, NoModel, NoEncoder, EncoderNotLoaded) as error:
        if plan.needs_pool:
            raise
        detail = f"The novelty score was fitted without the pool. {error.detail}"
        return {}, [Notice("pool_not_used", detail, error.hint)]


def _training_blocks(plan: FitPlan) -> tuple[Blocks, list[Notice]]:
    if plan.method.exclusive or plan.method.uses_some_labels:
        # Hidden states come free with the scores. They let the report try auto, and a refit need no model.
        free = STATES if plan.report and SCORES not in plan.known else ()
        features = required_features(plan, {SCORES, *free, *plan.method.wants()} - FROM_HELPERS)
    else:
        # Scoring costs more with each label, so for a multilabel task it only stands in for hidden states.
        known = plan.known.keys() & FROM_LANGUAGE_MODEL
        has_states = bool(known - {SCORES}) if known else "hidden_states" not in plan.model.identity().lacks
        features = required_features(plan, STATES if has_states else [SCORES])
        if FROM_LANGUAGE_MODEL.isdisjoint(features.blocks):
            features = compute_features(plan.task, plan.rows, plan.model, [SCORES], features.blocks)
    notices = truncation_notices(plan.rows, features.truncated)
    notices += score_notices(plan.task, plan.rows, features) if plan.method.exclusive else []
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
