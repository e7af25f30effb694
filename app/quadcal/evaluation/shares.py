"""Estimates the labels' true shares in a batch from its predictions, with 95% intervals.

Counting predictions is biased by the classifier's mistakes. Both estimators here learn those mistakes from
labelled rows, and need only the batch's size and its mean prediction.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtri

from quadcal.arrays import Floats, Ints
from quadcal.evaluation.estimate import Estimate

_Z = float(ndtri(0.975))
# The squared errors of a sample are taken to be this much larger, for mistakes that it did not show.
_UNSEEN_ERROR = 0.5
_GRID = np.linspace(0, 1, 1001)


class Batch(NamedTuple):
    rows: float
    mean: Floats  # This is the mean prediction, with a value for each label.


class Powered(NamedTuple):
    estimate: Estimate
    worth: float  # Counting this many labels alone would be as exact.


def powered(truth: Floats, predicted: Floats, batch_mean: float, unseen: float = _UNSEEN_ERROR) -> Powered:
    """Estimate the mean of a value from 0 to 1, given a random sample of the batch and its predictions.

    This is prediction-powered inference with a tuned weight (Angelopoulos et al. 2023). The interval is
    Wilson's for a sample that is as exact, so it also holds for a rare label, where a normal one does not.
    """
    rows, y, f = len(truth), truth - truth.mean(), predicted - predicted.mean()
    weight = np.clip(y @ f / (f @ f + unseen / 10), 0, 1.5) if rows > 2 else 0
    value = float(np.clip(truth.mean() + weight * (batch_mean - predicted.mean()), 0, 1))
    errors = min(np.square(y - weight * f).sum() * (rows - 1) / max(rows - 2, 1), y @ y) + unseen
    size = rows * (rows * truth.mean() * (1 - truth.mean()) + unseen) / errors
    centre = (value + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
    reach = _Z * np.sqrt(value * (1 - value) / size + (_Z / (2 * size)) ** 2) / (1 + _Z**2 / size)
    estimate = Estimate.spanning(value, max(centre - reach, 0), min(centre + reach, 1))
    return Powered(estimate, rows * (y @ y + unseen) / errors)


class Mistakes:
    """Holds what is predicted for the rows of each label, which a shift in the labels' shares leaves alone.

    A batch's mean prediction is then a mixture of the labels' means, which can be solved for their shares
    (Lipton et al. 2018). `predicted` has probabilities, or one-hot answers, for rows that were held out.
    """

    def __init__(self, predicted: Floats, y: Ints, groups: Ints) -> None:
        labels = predicted.shape[1]
        self._counts = np.bincount(np.unique(np.column_stack([y, groups]), axis=0)[:, 0], minlength=labels)
        self._members = [predicted[y == label] for label in range(labels)]
        means = [own.mean(axis=0) if len(own) else unit for own, unit in zip(self._members, np.eye(labels))]
        self._means = np.array(means).T
        self._inverse = np.linalg.pinv(self._means, rcond=1e-6)
        self.is_solvable = np.allclose(self._inverse @ self._means, np.eye(labels), atol=1e-3)

    def shares(self, batch: Batch) -> list[Estimate]:
        """Return each label's share. Its interval has every share that the batch does not rule out."""
        best, found = self._best(batch), []
        for label, (solved, spreads) in enumerate(
            zip(self._inverse @ batch.mean, self._spreads(self._inverse))
        ):
            # The error of the solution depends on the true shares, so it is worked out for each candidate.
            others = np.delete(best, label) + 1e-9
            sampled, drawn = np.delete(spreads / (self._counts + 0.5), label), np.delete(spreads, label)
            variance = _GRID**2 * spreads[label] / (self._counts[label] + 0.5)
            variance += (1 - _GRID) ** 2 * (sampled @ (others / others.sum()) ** 2)
            variance += (_GRID * spreads[label] + (1 - _GRID) * (drawn @ others) / others.sum()) / batch.rows
            kept = _GRID[np.abs(_GRID - solved) <= _Z * np.sqrt(variance) + _GRID[1]]
            low, high = (kept[0], kept[-1]) if len(kept) and self.is_solvable else (0, 1)
            found.append(Estimate.spanning(best[label], low, high))
        return found

    def mean(self, batch: Batch, values: Floats) -> Estimate:
        """Return the mean of the labels' `values`, which lie from 0 to 1."""
        best, weights = self._best(batch), values @ self._inverse
        [spreads] = self._spreads(weights[None])
        # A candidate mean is reached by moving rows to the lowest or the highest label.
        ends = np.eye(len(values))[[values.argmin(), values.argmax()]]
        mixtures = np.concatenate([best + _GRID[:, None] * (end - best) for end in ends])
        variance = mixtures**2 @ (spreads / (self._counts + 0.5)) + mixtures @ spreads / batch.rows
        means = mixtures @ values
        kept = means[np.abs(means - weights @ batch.mean) <= _Z * np.sqrt(variance) + _GRID[1]]
        low, high = (kept.min(), kept.max()) if len(kept) and self.is_solvable else (0, 1)
        return Estimate.spanning(float(best @ values), low, high)

    def _best(self, batch: Batch) -> Floats:
        """Return the nearest solution with no negative share. A weak prior settles what the data do not."""
        prior = 0.01 * np.eye(len(batch.mean))
        shares = nnls(np.vstack([self._means, prior]), np.append(batch.mean, prior @ batch.mean))[0]
        return (shares + 1e-12) / (shares + 1e-12).sum()

    def _spreads(self, weights: Floats) -> Floats:
        """Return the variance of each weighted sum of a prediction, among the rows of each label."""
        centres, found = weights @ self._means, []
        for label, own in enumerate(self._members):
            squares = np.square(own @ weights.T - centres[:, label]).mean(axis=0) if len(own) else 0
            # One more row might have been taken for the label that is furthest from this one.
            unseen = np.square(centres - centres[:, [label]]).max(axis=1)
            count = self._counts[label]
            found.append((squares * count + 2 * _UNSEEN_ERROR * unseen) / max(count - 1, 0.5))
        return np.array(found).T


def independent_mistakes(predicted: Floats, truth: Ints, groups: Ints) -> list[Mistakes]:
    """Treat each of several labels that may co-occur as a task of its own, with the labels no and yes."""
    each = zip(predicted.T, truth.T)
    return [Mistakes(np.column_stack([1 - own, own]), y.astype(int), groups) for own, y in each]


def independent_shares(mistakes: Sequence[Mistakes], batch: Batch) -> list[Estimate]:
    batches = (Batch(batch.rows, np.array([1 - mean, mean])) for mean in batch.mean)
    return [own.shares(part)[1] for own, part in zip(mistakes, batches)]
