"""Lets the kernel regressions learn from any number of rows besides those that are cross-validated.

The rows are summed up once, in memory that does not depend on their number. Each fold adds its own to that.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular

from quadcal.arrays import Floats, Ints
from quadcal.caller import CALLER
from quadcal.methods.ridge import Ridge, bandwidth_of, shared_groups, similarity, without_group

MAX_LANDMARKS = 3000
_STRENGTHS = 0.03, 0.2, 1.5
_ROWS_AT_A_TIME = 2000


@dataclass(frozen=True)
class Sums:
    """Holds what a Nystroem regression on one embedding needs to know of some rows."""

    landmarks: Floats
    bandwidth: float
    gram: Floats  # This and `cross` are over the similarities to the landmarks, and a constant.
    cross: Floats
    strength: float = 1.0

    @classmethod
    def of(cls, X: Floats, y: Ints, own: Floats, targets: Floats, groups: Ints) -> Self:
        """Sum up the rows `X`. The strength is the one that best predicts the cross-validated rows `own`."""
        landmarks = np.concatenate([X[:MAX_LANDMARKS], own])[:MAX_LANDMARKS]
        landmarks = landmarks[np.sort(np.unique(landmarks, axis=0, return_index=True)[1])].astype(np.float32)
        size = len(landmarks) + 1
        empty = cls(
            landmarks, bandwidth_of(landmarks), np.zeros((size, size)), np.zeros((size, targets.shape[1]))
        )
        sums = empty.plus(X, y)
        trials = (replace(sums, strength=strength) for strength in _STRENGTHS)
        return min(
            trials, key=lambda trial: float(np.sum((trial.fit(own, targets, groups)[1] - targets) ** 2))
        )

    def plus(self, X: Floats, y: Ints) -> Self:
        gram, cross = self.gram.copy(), self.cross.copy()
        for rows, features in self._chunks(X):
            gram += features.T @ features
            cross += features.T @ np.eye(cross.shape[1])[y[rows]]
        return replace(self, gram=gram, cross=cross)

    def fit(self, X: Floats, targets: Floats, groups: Ints) -> tuple[Ridge, Floats]:
        """Return the fit on these rows too, and each one's prediction from a fit without its group."""
        features = np.concatenate([own for _, own in self._chunks(X)])
        system = self.gram + features.T @ features
        system[:-1, :-1] += self.strength * similarity(self.landmarks, self.landmarks, self.bandwidth)
        system[np.diag_indices_from(system)] += 1e-6
        factor = cho_factor(system, lower=True, overwrite_a=True, check_finite=False)
        weights = cho_solve(factor, self.cross + features.T @ targets, check_finite=False)
        residuals = targets - features @ weights
        roots = solve_triangular(factor[0], features.T, lower=True, check_finite=False).T
        errors = residuals / np.maximum(1 - np.einsum("ij,ij->i", roots, roots), 1e-9)[:, None]
        for group in shared_groups(groups):
            errors[group] = without_group(roots[group], residuals[group])
        return Ridge(weights[:-1], weights[-1], self.landmarks, self.bandwidth), targets - errors

    def _chunks(self, X: Floats) -> Iterator[tuple[slice, Floats]]:
        for start in range(0, len(X), _ROWS_AT_A_TIME):
            CALLER.get().check_waiting()
            rows = slice(start, start + _ROWS_AT_A_TIME)
            found = similarity(X[rows], self.landmarks, self.bandwidth)
            yield rows, np.column_stack([found, np.ones(len(found))])


@dataclass(frozen=True)
class Background:
    """Holds the sums for each embedding, and the number of rows that each label has."""

    sums: dict[str, Sums]
    counts: Ints
    # These sums also have the copies of cross-validated rows, which would vouch for those.
    final: dict[str, Sums] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    def fit(self, name: str, X: Floats, targets: Floats, groups: Ints) -> tuple[Ridge, Floats]:
        ridge, held_out = self.sums[name].fit(X, targets, groups)
        return self.final[name].fit(X, targets, groups)[0] if name in self.final else ridge, held_out

    def __sklearn_clone__(self) -> Self:
        return self
