"""Telling an input that is unlike the estimate set."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from quadcal.arrays import Bools, Floats, Ints
from quadcal.methods.blocks import SCORES

# About this share of inputs like the estimate set's are flagged all the same.
FALSE_ALARMS = 0.03
_MAX_REFERENCES = 500
_NEIGHBOURS = 3


@dataclass(frozen=True)
class Novelty:
    """An input is atypical if it is farther from its nearest examples than nearly all examples are from theirs."""

    block: str
    centre: Floats
    scale: Floats
    references: Floats
    threshold: float

    @classmethod
    def fit(cls, block: str, X: Floats, groups: Ints) -> Self | None:
        """None if there are too few distinct rows. The rows must be in random order."""
        X = X[np.sort(np.unique(groups, return_index=True)[1])[:_MAX_REFERENCES]]
        if len(X) <= _NEIGHBOURS + 1:
            return None
        spread = X.std(axis=0, dtype=float)
        scale = 1 / np.maximum(spread, 1e-3 * spread.mean() or 1.0)
        unset = cls(block, X.mean(axis=0, dtype=float), scale, X, np.inf)
        # Each example's nearest reference is itself.
        own = np.sort(unset._distances(X)[:, 1 : _NEIGHBOURS + 1].mean(axis=1))
        rank = min(int(np.ceil((len(X) + 1) * (1 - FALSE_ALARMS))), len(X))
        return cls(block, unset.centre, scale, X, float(own[rank - 1]))

    def atypical(self, X: Floats) -> Bools:
        return self._distances(X)[:, :_NEIGHBOURS].mean(axis=1) > self.threshold

    def _distances(self, X: Floats) -> Floats:
        points, references = ((own - self.centre) * self.scale for own in (X, self.references))
        return np.sort(cdist(points, references, "euclidean" if self.block == SCORES else "cosine"), axis=1)
