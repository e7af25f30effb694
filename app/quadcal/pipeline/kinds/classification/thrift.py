"""Keeps a refit from running more models than the version before it, unless they bring a clear gain."""

from collections.abc import Collection

import numpy as np

from quadcal.evaluation.ranking import Folds
from quadcal.methods.base import Method
from quadcal.methods.blocks import COLUMNS
from quadcal.pipeline.sources import sources_of

_MIN_ACCURACY_GAIN = 0.01


def needless_blocks(usual: Collection[str], fitted: Method, method: Method, folds: Folds) -> set[str]:
    """Return the blocks that `method` should be fitted without, given its fit with all of them.

    A gain is clear if it is a point of accuracy out of fold, and chance does not explain the better log loss.
    """
    kept = {name for source in sources_of(usual) for name in source.blocks}.union(COLUMNS)
    others = folds.sample.blocks.keys() - kept
    has_choice = method.sparing(others) is not method and not kept.isdisjoint(folds.sample.blocks)
    if kept.issuperset(fitted.reads()) or not has_choice or not folds.sample.measured.any():
        return set()
    old, new = folds.held_out(method.sparing(others)), folds.held_out(method)
    gain = np.average(new.right.astype(float) - old.right, weights=new.weights)
    savings = old.log_losses - new.log_losses
    return set() if gain >= _MIN_ACCURACY_GAIN and new.design.clearly_positive(savings) else others
