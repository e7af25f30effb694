"""Gives a fitted calibrator its detectors of inputs that are unlike its examples."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from quadcal.calibrator import Calibrator
from quadcal.caller import CALLER, run_as
from quadcal.errors import Notice
from quadcal.evaluation.crossval import Sample
from quadcal.evaluation.novelty import Novelty
from quadcal.evaluation.novelty_fit import Examples, fit_score
from quadcal.failures import EncoderNotLoaded, NoEncoder, NoModel, Transient
from quadcal.methods.base import Method
from quadcal.methods.blocks import (
    ENCODER,
    FROM_ENCODER,
    FROM_HELPERS,
    FROM_LANGUAGE_MODEL,
    SCORES,
    Blocks,
)
from quadcal.pipeline.features import compute_features
from quadcal.pipeline.kinds.base import FitPlan

_FEW_LABELLED = 30


def pool_features(plan: FitPlan, blocks: Blocks) -> tuple[Blocks, list[Notice]]:
    """Return the features of the plan's pool, in the best block for the novelty score, and warnings."""
    block = _best_block(blocks.keys() & plan.method.wants(), blocks)
    if not (plan.pool and blocks and (plan.needs_pool or block == ENCODER)):
        return {}, []
    caller = CALLER.get() if plan.needs_pool else replace(CALLER.get(), retry_timeout_s=0)
    try:
        return run_as(caller, lambda: compute_features(plan.task, plan.pool, plan.model, [block]).blocks), []
    except (Transient, NoModel, NoEncoder, EncoderNotLoaded) as error:
        if plan.needs_pool:
            raise
        return {}, [Notice("pool_not_used", f"The novelty score was fitted without the pool. {error.detail}")]


def with_novelty(
    calibrator: Calibrator, sample: Sample, pool: Blocks, marked: Sample | None = None
) -> Calibrator:
    """Add the detectors. `sample` has the examples that are in scope, and `marked` any others."""
    block = _novelty_block(calibrator.method, sample.blocks, pool)
    if (novelty := Novelty.fit(block, sample.blocks[block], sample.groups, sample.random)) is None:
        return calibrator
    # With independent labels, a low probability is an answer, and no sign of doubt.
    held_out = calibrator.held_out if calibrator.thresholds is None else None
    if held_out and not enough_to_rank(len(held_out.y), novelty, marked is not None):
        held_out = None
    y = sample.y
    if (y < 0).any():
        y = np.where(y < 0, calibrator.probabilities(sample.blocks, None).argmax(axis=1), y)
    inside = Examples(
        sample.blocks[block],
        y,
        sample.groups,
        sample.measured if held_out else sample.random,
        held_out.probabilities if held_out else None,
    )
    outside = None
    if marked:
        probabilities = calibrator.probabilities(marked.blocks, None)[marked.random] if held_out else None
        outside = Examples(marked.blocks[block], marked.y, marked.groups, marked.random, probabilities)
    return replace(calibrator, novelty=replace(novelty, score=fit_score(inside, outside, pool.get(block))))


def enough_to_rank(labelled: int, novelty: Novelty, any_marked: bool) -> bool:
    """Return whether to rank the score on the labelled rows, which alone show the doubt in a prediction.

    Otherwise it is ranked on all of them. Abstention can allow for marked rows only in the first case.
    """
    return labelled >= (2 if any_marked else min(novelty.rows / 2, _FEW_LABELLED))


def _novelty_block(method: Method, blocks: Blocks, pool: Blocks) -> str:
    """Return the best block that predictions compute anyway, unless the pool was read into another."""
    return _best_block({*method.reads(), *pool}, blocks)


def _best_block(read: Collection[str], blocks: Blocks) -> str:
    if not FROM_ENCODER.isdisjoint(read):
        return ENCODER
    if FROM_LANGUAGE_MODEL.isdisjoint(read) and (others := FROM_HELPERS.intersection(read)):
        return min(others)
    return "mean" if "mean" in blocks else SCORES
