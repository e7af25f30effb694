"""Fits a classification task."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from sklearn.base import clone

from quadcal.arrays import Floats
from quadcal.calibrator import Calibrator
from quadcal.caller import CALLER, run_as, run_interruptibly
from quadcal.errors import InvalidInput, Notice
from quadcal.evaluation.crossval import Sample
from quadcal.evaluation.novelty import Novelty
from quadcal.evaluation.priors import read_priors
from quadcal.evaluation.ranking import add_comparisons
from quadcal.evaluation.sampling import row_groups, selected_rows
from quadcal.failures import EncoderNotLoaded, NoEncoder, Transient
from quadcal.methods import Auto
from quadcal.methods.base import Method
from quadcal.methods.blocks import (
    ENCODER,
    ENTAILMENT,
    FROM_ENCODER,
    FROM_HELPERS,
    FROM_LANGUAGE_MODEL,
    SCORES,
    STATES,
    Blocks,
    feature_widths,
)
from quadcal.pipeline.features import compute_features, targets, with_helper_blocks
from quadcal.pipeline.kinds.base import FitPlan, KindResult
from quadcal.pipeline.kinds.classification.checks import sampling_notices, score_notices
from quadcal.pipeline.kinds.classification.measure import measure_fit
from quadcal.pipeline.memory import check_fit_memory
from quadcal.pipeline.model import ROWS_PER_QUERY
from quadcal.scoring.base import FEATURE_DESCRIPTIONS, Feature, ModelIdentity

# This says what a backend must offer for each block of features.
_BACKEND_FEATURES: dict[str, Feature] = {ENCODER: "encoder", **dict.fromkeys(STATES, "hidden_states")}


def fit(plan: FitPlan) -> KindResult:
    """Get all that is needed from the model, then fit and measure the method."""
    blocks: Blocks = {}
    notices: list[Notice] = []
    if plan.rows and (plan.report or plan.method.learns_from_rows):
        blocks, notices = _training_blocks(plan)
    identity = plan.model.identity() if plan.task.prompt else None
    references = None if plan.method.learns_from_rows else _reference_scores(plan)
    return run_interruptibly(lambda: _fit_and_measure(plan, blocks, references, identity, notices))


def _fit_and_measure(
    plan: FitPlan,
    blocks: Blocks,
    references: Floats | None,
    identity: ModelIdentity | None,
    notices: list[Notice],
) -> KindResult:
    """Do the arithmetic of a fit. It may be interrupted at any point, so it must not call the model."""
    task, rows, labels = plan.task, plan.rows, list(plan.task.labels)
    features = blocks or {SCORES: np.empty((0, len(labels)))}
    sample = Sample(features, targets(task, rows), row_groups(rows), selected_rows(rows))
    shares = sample.assumed_shares(plan.method)
    priors = read_priors(plan.priors, labels, shares) if plan.priors else None
    profile = identity.profile if identity else "standard"
    method = plan.method.for_profile(profile, sample.blocks)

    fitted = sample.fit(method) if references is None else clone(method).fit(references)
    notices = notices + fitted.notices(labels)
    calibrator = Calibrator(
        task,
        fitted,
        identity,
        plan.model.encoder,
        shares,
        priors,
        entailment_model=plan.model.entailment_model,
        name_vectors=plan.model.name_vectors,
    )
    if not (rows and plan.report):
        return KindResult(calibrator, None, notices, blocks)
    calibrator = replace(calibrator, novelty=_fit_novelty(fitted, sample))
    if not (labelled := sample.y >= 0).any():
        return KindResult(calibrator, None, notices, sample.blocks)

    # A method that uses no labels gains little from a larger training share.
    splits = sample.splits(most=10 if method.needs == "labels" else 5)
    calibrator, report, result = measure_fit(calibrator, method, sample, splits, rows)
    if report and result and labelled.all():
        add_comparisons(report, method, profile, result, sample, splits, priors)
    return KindResult(calibrator, report, notices + sampling_notices(sample, labels), sample.blocks)


def _training_blocks(plan: FitPlan) -> tuple[Blocks, list[Notice]]:
    """Compute the features that the method wants, as far as this backend can give them."""
    task, method, model = plan.task, plan.method, plan.model
    for feature in {_BACKEND_FEATURES[block] for block in method.requires() if block != SCORES}:
        if task.prompt and feature in model.identity().lacks:
            detail = f"This server's backend cannot give {FEATURE_DESCRIPTIONS[feature]}."
            raise InvalidInput("unsupported_by_backend", detail)
    # Hidden states come free with the scores. With them the report can try auto, and a refit needs no model.
    free = STATES if plan.report and SCORES not in plan.known else ()
    wanted = {SCORES, *free, *method.wants()}
    if task.prompt and ENCODER in method.requires() and ENCODER not in plan.known:
        model.choose_encoder([row.fields for row in plan.rows])
    if task.prompt and len(plan.rows) > ROWS_PER_QUERY and not plan.known:
        _check_memory_on_model(plan, wanted - FROM_HELPERS)
    required = wanted - FROM_HELPERS | {*method.requires()}
    features = compute_features(task, plan.rows, model, required, plan.known)
    blocks, notices = features.blocks, score_notices(task, plan.rows, features)
    if task.prompt:
        # A refit on stored features needs no worker, so it does not wait for one to add optional blocks.
        optional = bool(plan.known) and (ENCODER in blocks or ENCODER not in wanted)
        caller = replace(CALLER.get(), retry_timeout_s=0) if optional else CALLER.get()
        try:
            blocks, more = run_as(
                caller, lambda: with_helper_blocks(task, plan.rows, model, blocks, _helper_blocks(plan))
            )
            notices += more
        except Transient as error:
            if not optional:
                raise
            if ENCODER in wanted:
                notices.append(
                    Notice("encoder_not_loaded", f"The refit used only the stored features. {error.detail}")
                )
    return blocks, notices


def _helper_blocks(plan: FitPlan) -> frozenset[str]:
    """Return the helper models' blocks to compute. A report that ranks auto needs the encoder's."""
    ranks_auto = plan.report and all(row.label for row in plan.rows) and plan.method.name != Auto.name
    return FROM_ENCODER if ranks_auto else FROM_HELPERS.intersection(plan.method.wants())


def _check_memory_on_model(plan: FitPlan, wanted: set[str]) -> None:
    """Check the fit's memory again, with the widths of the features that the models give for one row."""
    task, first, helpers = plan.task, plan.rows[:1], _helper_blocks(plan)
    if ENCODER in helpers:
        with suppress(NoEncoder, EncoderNotLoaded):  # The first row alone must not decide the language.
            plan.model.choose_encoder([row.fields for row in plan.rows])
    blocks = compute_features(task, first, plan.model, wanted).blocks
    widths = feature_widths(with_helper_blocks(task, first, plan.model, blocks, helpers)[0])
    check_fit_memory(plan.method, plan.rows, len(task.labels), widths, plan.limits)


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


def _fit_novelty(method: Method, sample: Sample) -> Novelty | None:
    """Fit the novelty detector on the best block that predictions compute anyway."""
    if not FROM_ENCODER.isdisjoint(method.reads()):
        block = ENCODER
    elif FROM_LANGUAGE_MODEL.isdisjoint(method.reads()):
        block = ENTAILMENT
    else:
        block = "mean" if "mean" in sample.blocks else SCORES
    return Novelty.fit(block, sample.blocks[block], sample.groups, sample.random)
