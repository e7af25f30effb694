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
from quadcal.evaluation.columns import measure_columns
from quadcal.evaluation.crossval import Sample, Split
from quadcal.evaluation.novelty_fit import fit_novelty
from quadcal.evaluation.priors import read_priors
from quadcal.evaluation.ranking import Folds, add_comparisons
from quadcal.evaluation.sampling import marked_rows, marked_weight
from quadcal.failures import EncoderNotLoaded, NoEncoder, NoModel, Transient
from quadcal.methods import Auto
from quadcal.methods.base import Method
from quadcal.methods.blocks import (
    COLUMNS,
    EMBEDDINGS,
    ENCODER,
    FROM_ENCODER,
    FROM_HELPERS,
    FROM_LANGUAGE_MODEL,
    SCORES,
    SIMILARITIES,
    STATES,
    TUNED,
    Blocks,
)
from quadcal.pipeline.example_notices import history_notices, sampling_notices
from quadcal.pipeline.features import compute_features, with_helper_blocks
from quadcal.pipeline.kinds.base import FitPlan, KindResult, truncation_notices
from quadcal.pipeline.kinds.classification.checks import guessing_notices, score_notices
from quadcal.pipeline.kinds.classification.large import add_tuned_block, large_fit_blocks, with_background
from quadcal.pipeline.kinds.classification.measure import as_sample, complete_report, measure_fit
from quadcal.pipeline.kinds.classification.thrift import needless_blocks
from quadcal.pipeline.selection import CHECKED_ROWS, may_be_large
from quadcal.pipeline.training_features import required_features, with_optional_blocks
from quadcal.stages.method import MethodStage
from quadcal.task.descriptions import PLAIN_TEXTS
from quadcal.task.rows import Row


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
    training, plain = TrainingSet(plan.rows, blocks), _plain_texts(plan, blocks)
    notices += add_tuned_block(plan, training)
    result = run_interruptibly(lambda: _fit_and_measure(plan, training, pool, references, plain))
    return replace(result, notices=notices + unused + result.notices)


def _fit_and_measure(
    plan: FitPlan, training: TrainingSet, pool: Blocks, references: Floats | None, plain: Blocks
) -> KindResult:
    """Do the arithmetic of a fit. It may be interrupted at any point, so it must not call the model."""
    task, labels, scored = plan.task, list(plan.task.labels), training.scored()
    checked = training.first(CHECKED_ROWS) if scored is not training else training
    sample, marked, rows = _samples(plan, checked)
    shares = sample.assumed_shares(plan.method)
    priors = read_priors(plan.priors, labels, shares) if plan.priors else None
    profile = plan.model.identity().profile if task.prompt else "standard"
    method = final = plan.method if task.has_scores else plan.method.sparing([SCORES])
    if len(checked.rows) < len(training.rows):
        method, final = with_background(plan, training, sample)
    # A guess needs the label scores, whatever they cost.
    method, final = (
        own.for_profile(profile if (sample.y >= 0).all() else "standard", sample.blocks).with_priors(priors)
        for own in (method, final)
    )

    fitted = _with_texts(sample, plain).fit(final) if references is None else clone(method).fit(references)
    folds = Folds(sample, _splits(method, sample) if rows and plan.report else [], priors)
    usual = plan.usual_blocks if task.has_scores else None
    if usual and (needless := needless_blocks(usual, fitted, method, folds)):
        method, fitted = method.sparing(needless), _with_texts(sample, plain).fit(final.sparing(needless))
    notices, stage = fitted.notices(labels), MethodStage(fitted, getattr(fitted, "shares_", shares))
    calibrator = Calibrator(
        task,
        (stage,),
        dict(plan.model.models),
        priors,
        tuned=plan.model.tuned if TUNED in training.blocks else None,
        name_vectors=dict(plan.model.name_vectors),
        n_checked=len(checked.rows) if len(checked.rows) < len(training.rows) else None,
    )
    if marked:
        calibrator = replace(calibrator, marked_weight=marked_weight(task, plan.rows))
    if method.uses_some_labels and plan.report:
        notices += guessing_notices(task, sample.y)
    if not (rows and plan.report):
        return KindResult(calibrator, training, None, notices)
    if not (labelled := sample.y >= 0).any():
        return KindResult(_with_guards(calibrator, sample, marked, pool), training, None, notices)

    part = _samples(plan, scored)[0] if len(scored.rows) < len(checked.rows) else None
    calibrator, report, result = measure_fit(
        calibrator, method, sample, folds.splits, rows, part.blocks if part else None
    )
    calibrator = _with_guards(calibrator, sample, marked, pool)
    if report and result and method.exclusive and (labelled.all() or method.uses_some_labels):
        add_comparisons(report, method, profile, result, folds, part, task.has_scores)
        if task.features:
            report.columns = measure_columns(task, rows, method, folds)
    if report:
        complete_report(report, calibrator)
    selected, drawn = (
        {name for row in plan.rows if row.sampling == sampling for name in row.names}
        for sampling in ("selected", "random")
    )
    unmeasured = [name for name in task.example_labels if name in selected - drawn]
    notices += sampling_notices(sample, method, unmeasured) + history_notices(plan.rows)
    return KindResult(calibrator, training, report, notices)


def _splits(method: Method, sample: Sample) -> list[Split]:
    labelled = sample.y >= 0
    # A method that uses no labels gains little from a larger training share.
    splits = sample.splits(most=10 if method.needs == "labels" and labelled.all() else 5)
    if labelled.all() or not method.uses_some_labels:
        return splits
    # Every fold may see the unlabelled texts, since nothing is measured on them.
    measured = (held[labelled[held]] for _, held in splits)
    return [(np.setdiff1d(np.arange(len(labelled)), own), own) for own in measured if len(own)]


def _samples(plan: FitPlan, training: TrainingSet) -> tuple[Sample, Sample | None, list[Row]]:
    """Return what the method learns from, the rows that are out of scope, and the rows of the first."""
    task, rows, method = plan.task, training.rows, plan.method
    features = training.blocks or {SCORES: np.empty((0, len(task.labels)))}
    sample, outside = as_sample(task, rows, features, training.groups), marked_rows(task, rows)
    # The method never sees the rows that are out of scope. Only the novelty score learns from them.
    kept = sample.y >= 0 if method.needs == "labels" and not method.uses_some_labels else ~outside
    if not training.blocks or kept.all():
        return sample, None, rows
    marked = sample.take(np.flatnonzero(outside)) if outside.any() else None
    return sample.take(np.flatnonzero(kept)), marked, list(compress(rows, kept))


def _plain_texts(plan: FitPlan, blocks: Blocks) -> Blocks:
    """Return the features of some texts about nothing, if the rows are too few to show the models' bias."""
    task, inside = plan.task, len(plan.rows) - marked_rows(plan.task, plan.rows).sum()
    if not (isinstance(plan.method, Auto) and task.has_scores) or inside >= len(PLAIN_TEXTS):
        return {}
    if task.prompt is None:
        return {SCORES: np.eye(len(task.labels))}
    rows = [Row("", dict.fromkeys(task.fields, text)) for text in PLAIN_TEXTS]
    model = replace(plan.model, table=None, spent={})
    if blocks:
        return compute_features(task, rows, model, blocks.keys()).blocks
    own = compute_features(task, rows, model, FROM_LANGUAGE_MODEL).blocks
    guessed_from = {*EMBEDDINGS, *SIMILARITIES}.intersection(plan.method.wants())
    return with_helper_blocks(task, rows, model, own, guessed_from)[0]


def _with_texts(sample: Sample, texts: Blocks) -> Sample:
    """Return the sample with these unlabelled texts added."""
    if not texts:
        return sample
    count, has_rows = len(texts[SCORES]), len(sample.y) > 0
    blocks = {
        name: np.concatenate([sample.blocks[name], own]) if has_rows else own for name, own in texts.items()
    }
    groups = np.append(sample.groups, sample.groups.max(initial=0) + 1 + np.arange(count))
    selected = np.append(~sample.random, np.zeros(count, bool))
    return Sample(blocks, np.append(sample.y, np.full(count, -1)), groups, selected)


def _with_guards(calibrator: Calibrator, sample: Sample, marked: Sample | None, pool: Blocks) -> Calibrator:
    """Prepare the last stage for inputs that are unlike the examples, or whose scores are surer than any."""
    stage = calibrator.last
    block = _novelty_block({*stage.method.reads_first(), *pool}, sample.blocks)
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
    if TUNED in read or not FROM_ENCODER.isdisjoint(read):
        return ENCODER
    if set(read) <= set(COLUMNS) and (own := [name for name in (ENCODER, *COLUMNS) if name in blocks]):
        return own[0]
    if FROM_LANGUAGE_MODEL.isdisjoint(read) and (others := FROM_HELPERS.intersection(read)):
        return min(others)
    return "mean" if "mean" in blocks else SCORES


def _pool_blocks(plan: FitPlan, blocks: Blocks) -> tuple[Blocks, list[Notice]]:
    """Return the features of the plan's pool, in the best block for the novelty score, and warnings."""
    block = _novelty_block(blocks.keys() & plan.method.wants(), blocks)
    pool, focus = plan.pool, plan.task.focus
    if focus and not focus.anchors:  # Until the fit ends, nothing can choose a long text's sentences.
        inputs = (plan.task.text_prompt.normalised(row.fields) for row in pool)
        pool = list(compress(pool, ~focus.long_rows(inputs)))
    if not (pool and blocks and (plan.needs_pool or block == ENCODER)):
        return {}, []
    caller = CALLER.get() if plan.needs_pool else replace(CALLER.get(), retry_timeout_s=0)
    try:
        return run_as(caller, lambda: compute_features(plan.task, pool, plan.model, [block]).blocks), []
    except (Transient, NoModel, NoEncoder, EncoderNotLoaded) as error:
        if plan.needs_pool:
            raise
        detail = f"The novelty score was fitted without the pool. {error.detail}"
        return {}, [Notice("pool_not_used", detail, error.hint)]


def _training_blocks(plan: FitPlan) -> tuple[Blocks, list[Notice]]:
    is_large = SCORES not in plan.known and may_be_large(plan.method, plan.rows)
    if is_large and (found := large_fit_blocks(plan)):
        return found
    if plan.method.exclusive or any(row.answer is None for row in plan.rows):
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
        examples = [task.text_prompt.normalised(row.fields) for row in plan.rows]
        prompt, inputs = plan.method.reference_inputs(task.text_prompt, examples)
        return plan.model.score(inputs, prompt).log_probs
    if task.prompt and not plan.rows:
        # Labels or a prompt that the model cannot take should fail now, not at the first prediction.
        plan.model.score([dict.fromkeys(task.fields, "")])
    return np.zeros((1, len(task.labels)))
