"""Keeps a refit from running more models than the version before it, unless they bring a clear gain."""

from collections.abc import Collection, Sequence

import numpy as np

from quadcal.arrays import Floats
from quadcal.evaluation.crossval import Sample, Split, held_out
from quadcal.evaluation.metrics import log_losses
from quadcal.methods.base import Method
from quadcal.methods.blocks import COLUMNS
from quadcal.pipeline.sources import sources_of

_MIN_ACCURACY_GAIN = 0.01


def needless_blocks(
    usual: Collection[str],
    fitted: Method,
    method: Method,
    sample: Sample,
    splits: Sequence[Split],
    priors: Floats | None,
) -> set[str]:
    """Return the blocks that `method` should be fitted without, given its fit with all of them.

    A gain is clear if it is a point of accuracy out of fold, and chance does not explain the better log loss.
    """
    kept = {name for source in sources_of(usual) for name in source.blocks}.union(COLUMNS)
    others = sample.blocks.keys() - kept
    has_choice = method.sparing(others) is not method and not kept.isdisjoint(sample.blocks)
    if kept.issuperset(fitted.reads()) or not has_choice or not sample.measured.any():
        return set()
    old, new = (held_out(own, sample, splits, priors) for own in (method.sparing(others), method))
    gain = np.average(new.right.astype(float) - old.right, weights=new.weights)
    savings = log_losses(old.probabilities, old.y) - log_losses(new.probabilities, new.y)
    return set() if gain >= _MIN_ACCURACY_GAIN and new.design.clearly_positive(savings) else others
