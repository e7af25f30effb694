"""Computes the features of a fit's examples, as far as the backend can give them."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from quadcal.caller import CALLER, run_as
from quadcal.errors import InvalidInput, Notice
from quadcal.failures import EncoderNotLoaded, NoEncoder, Transient
from quadcal.methods import Auto
from quadcal.methods.blocks import (
    ENCODER,
    FROM_ENCODER,
    FROM_HELPERS,
    SCORES,
    STATES,
    Blocks,
    feature_widths,
)
from quadcal.pipeline.features import Features, compute_features, with_helper_blocks
from quadcal.pipeline.kinds.base import FitPlan
from quadcal.pipeline.memory import check_fit_memory
from quadcal.pipeline.model import ROWS_PER_QUERY
from quadcal.pipeline.sources.encoder import SENTENCE_ENCODER
from quadcal.pipeline.sources.second_encoder import SECOND_ENCODER
from quadcal.scoring.base import FEATURE_DESCRIPTIONS, Feature

# This says what a backend must offer for each block of features.
_BACKEND_FEATURES: dict[str, Feature] = {ENCODER: "encoder", **dict.fromkeys(STATES, "hidden_states")}


def required_features(plan: FitPlan, from_model: Collection[str]) -> Features:
    """Return the plan's known blocks, those that its method requires, and these of the language model."""
    task, method, model = plan.task, plan.method, plan.model
    for feature in {_BACKEND_FEATURES[block] for block in method.requires() if block != SCORES}:
        if task.prompt and feature in model.identity().lacks:
            detail = f"This server's backend cannot give {FEATURE_DESCRIPTIONS[feature]}."
            raise InvalidInput("unsupported_by_backend", detail)
    if task.prompt and ENCODER in method.requires() and ENCODER not in plan.known:
        SENTENCE_ENCODER.choose(model, [row.fields for row in plan.rows])
    if task.prompt and len(plan.rows) > ROWS_PER_QUERY and not plan.known:
        check_memory_on_model(plan, from_model)
    return compute_features(task, plan.rows, model, {*from_model, *method.requires()}, plan.known)


def with_optional_blocks(plan: FitPlan, blocks: Blocks, large: bool = False) -> tuple[Blocks, list[Notice]]:
    """Add the helper models' blocks that the fit can use, and warn of those that it has to do without."""
    if plan.task.prompt is None:
        return blocks, []
    wants_encoder = ENCODER in plan.method.wants()
    # A refit on stored features needs no worker, so it does not wait for one to add optional blocks.
    optional = bool(plan.known) and (ENCODER in blocks or not wants_encoder)
    caller = replace(CALLER.get(), retry_timeout_s=0) if optional else CALLER.get()
    try:
        wanted = helper_blocks(plan)
        return run_as(
            caller, lambda: with_helper_blocks(plan.task, plan.rows, plan.model, blocks, wanted, large)
        )
    except Transient as error:
        if not optional:
            raise
        detail = f"The refit used only the stored features. {error.detail}"
        return blocks, [Notice("encoder_not_loaded", detail, error.hint)] if wants_encoder else []


def helper_blocks(plan: FitPlan) -> frozenset[str]:
    """Return the helper models' blocks to compute. A report that ranks auto needs the encoder's."""
    ranks_auto = plan.report and all(row.label for row in plan.rows) and plan.method.name != Auto.name
    wanted = FROM_ENCODER if ranks_auto else FROM_HELPERS.intersection(plan.method.wants())
    return wanted - SECOND_ENCODER.blocks if plan.usual_blocks and ENCODER in plan.known else wanted


def check_memory_on_model(plan: FitPlan, wanted: Collection[str]) -> None:
    """Check the fit's memory again, with the widths of the features that the models give for one row."""
    task, first, helpers = plan.task, plan.rows[:1], helper_blocks(plan)
    if ENCODER in helpers:
        with suppress(NoEncoder, EncoderNotLoaded):  # The first row alone must not decide the language.
            SENTENCE_ENCODER.choose(plan.model, [row.fields for row in plan.rows])
    blocks = compute_features(task, first, plan.model, wanted).blocks
    widths = feature_widths(with_helper_blocks(task, first, plan.model, blocks, helpers)[0])
    check_fit_memory(plan.method, plan.rows, len(task.labels), widths, plan.limits)
