"""Holds predictions for rows that the calibrator did not see, and derives guarantees from them."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.special import betaincinv

from quadcal.arrays import Bools, Floats, Ints
from quadcal.evaluation.estimate import Design, cross_validation_effect, forgiven_parts, selection_effect
from quadcal.evaluation.label_space import LabelSpace, OneOf
from quadcal.evaluation.metrics import log_losses
from quadcal.evaluation.priors import effective_rows, row_weights, shifted

# A threshold for `max_error` keeps its promise with this probability.
ERROR_CONFIDENCE = 0.9
_THRESHOLDS = 20
# This share of the risk goes to the threshold that looks likeliest to pass, and the rest to all alike.
_START_SHARE = 0.7


@dataclass(frozen=True)
class HeldOut:
    """Holds predicted probabilities with each row's true label, group and weight."""

    probabilities: Floats  # (rows, labels)
    y: Ints  # For a multilabel task it is a mask of shape (rows, labels).
    groups: Ints
    weights: Floats
    # Whether the folds' fits made the predictions, in place of the calibrator that they stand for.
    cross_validated: bool = False
    # This is the share of rows on which the calibrator and a fold's fit disagree.
    instability: float = 0.0
    # The predictions were picked as the best of this many, on these same rows.
    choices: int = 1
    space: LabelSpace = field(default_factory=OneOf)

    @classmethod
    def of(cls, probabilities: Floats, y: Ints, groups: Ints) -> Self:
        """Build an instance whose rows weigh the same."""
        return cls(probabilities, y, groups, np.ones(len(y)))

    def take(self, rows: Bools) -> Self:
        """Return the predictions for the rows of a mask."""
        if rows.all():  # With many labels, a copy would be large.
            return self
        arrays = {name: getattr(self, name)[rows] for name in ("probabilities", "y", "groups", "weights")}
        return replace(self, **arrays)

    def with_priors(self, fitted: Floats, priors: Floats | None) -> Self:
        """Return the predictions adjusted from the assumed class shares `fitted` to `priors`."""
        probabilities = shifted(self.probabilities, fitted, priors)
        return replace(self, probabilities=probabilities, weights=row_weights(self.y, priors))

    def of_label(self, column: int) -> Self:
        """Return the predictions as those of two classes, of which the second is that label."""
        own = self.probabilities[:, column]
        truth = self.y[:, column] if self.y.ndim == 2 else self.y == column
        return replace(
            self, probabilities=np.column_stack([1 - own, own]), y=truth.astype(int), space=OneOf()
        )

    @property
    def labels_seen(self) -> Bools:
        """Return a mask of the labels that at least one row has."""
        if self.y.ndim == 2:
            return self.y.sum(axis=0) > 0
        return np.isin(range(self.probabilities.shape[1]), self.y)

    @property
    def design(self) -> Design:
        effect = cross_validation_effect(1 - self.right.mean()) if self.cross_validated else 1.0
        return Design(self.groups, self.weights, effect * selection_effect(self.choices))

    @property
    def forgiven(self) -> Floats:
        forgives = self.cross_validated and self.space.exclusive
        return forgiven_parts(self.y, self.groups) if forgives else np.zeros(len(self.y))

    @property
    def confidence(self) -> Floats:
        return self.space.confidence(self.probabilities)

    @property
    def right(self) -> Bools:
        same = self.space.answers(self.probabilities) == self.y
        return same if self.space.exclusive else same.all(axis=1)

    @property
    def truth(self) -> Floats:
        """Return the probability given to each row's true label."""
        return self.probabilities[np.arange(len(self.y)), self.y]

    @property
    def log_losses(self) -> Floats:
        return log_losses(self.probabilities, self.y)

    def coverage_threshold(self, coverage: float, label: int | None = None) -> float | None:
        """Return the probability that a new row's true label reaches at the rate `coverage`.

        This is the conformal quantile, over all rows or those of `label`. It is None if there are too few
        rows.
        """
        rows = np.flatnonzero(self.y == label) if label is not None else np.arange(len(self.y))
        if not len(rows):
            return None
        rows = rows[np.argsort(-self.truth[rows], kind="stable")]
        weights = self.weights[rows]
        level = coverage * (1 + 1 / effective_rows(weights, self.groups[rows]))
        index = np.searchsorted(np.cumsum(weights) / weights.sum(), level - 1e-9)
        return float(self.truth[rows[index]]) if index < len(rows) else None

    def error_bounds(self, in_scope: Floats | float = 1.0) -> list[tuple[float, float]]:
        """Return rising confidence thresholds, each with the lowest `max_error` that it supports.

        Each confidence is first multiplied by `in_scope`, the chance that the row has any of the labels.
        """
        confidence, wrong = self.confidence * in_scope, ~self.right
        thresholds = np.unique(np.quantile(confidence, np.arange(_THRESHOLDS) / _THRESHOLDS, method="lower"))
        rows, errors, expected = np.empty((3, len(thresholds)))
        for index, threshold in enumerate(thresholds):
            kept = confidence >= threshold
            rows[index] = effective_rows(self.weights[kept], self.groups[kept])
            errors[index] = rows[index] * np.average(wrong[kept], weights=self.weights[kept])
            expected[index] = rows[index] * np.average(1 - confidence[kept], weights=self.weights[kept])
        bounds = sequential_bounds(errors[::-1], expected[::-1], rows[::-1])[::-1]
        return list(zip(thresholds.tolist(), bounds.tolist()))


def sequential_bounds(errors: Floats, expected: Floats, rows: Floats) -> Floats:
    """Return bounds that hold together, for thresholds from the highest down.

    This is fixed-sequence testing with a fallback (Wiens 2003): each threshold has a share of the risk, and
    hands all that it has to the next if it passes. The shares depend on the errors that the confidences
    lead one to expect, and not on the labels.
    """
    shares = np.full(len(rows), (1 - _START_SHARE) / len(rows))
    shares[_clopper_pearson(expected, rows, ERROR_CONFIDENCE).argmin()] += _START_SHARE
    bounds = np.ones(len(rows))
    for start in range(len(rows)):
        risks = (1 - ERROR_CONFIDENCE) * np.cumsum(shares[start:])
        in_turn = np.maximum.accumulate(_clopper_pearson(errors[start:], rows[start:], 1 - risks))
        bounds[start:] = np.minimum(bounds[start:], in_turn)
    return bounds


def _clopper_pearson(errors: Floats, rows: Floats, level: Floats | float) -> Floats:
    """Return one-sided upper bounds on error rates."""
    return np.where(errors < rows, betaincinv(errors + 1, np.maximum(rows - errors, 1e-300), level), 1.0)
