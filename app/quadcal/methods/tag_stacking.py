"""Turns several predictors' held-out outputs into an independent probability and a threshold for each label.

Most labels have too few rows for a calibration of their own. So one logistic regression serves all labels,
and each label's own slope and offset are drawn towards it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import expit, logit

from quadcal.arrays import Bools, Floats

# These are the precisions of the priors on the differences between the members' weights, and on their size.
_BALANCE_PRECISION, _SIZE_PRECISION = 30.0, 0.5
_PRIOR_TOTAL_WEIGHT = 1.5
# These are the prior deviations of the factor on the base rates, and of a label's log slope and offset.
_BASE_SPREAD, _SLOPE_SPREAD, _OFFSET_SPREAD = 0.5, 0.3, 0.6
_CUTS = np.linspace(0.1, 0.7, 25)
# A label's F1 is estimated as if it had this many more hits and mistakes, at the F1 of all labels.
_BORROWED_COUNT = 10
_LOWEST_THRESHOLD = 0.1


class Stack(NamedTuple):
    """Gives the logits `sum(weights[m] * members[m]) + offsets`."""

    weights: Floats  # (members, labels)
    offsets: Floats

    def logits(self, members: Floats) -> Floats:
        return np.einsum("mk,mnk->nk", self.weights, members) + self.offsets


def fit_stack(members: Floats, truth: Bools, prior: Floats) -> Stack:
    """Fit on `members`, of shape (members, rows, labels), whose outputs are centred and of unit spread.

    `prior` has each member's relative weight before any data are seen.
    """
    count, labels = len(members), truth.shape[1]
    base = logit((truth.sum(axis=0) + 0.5) / (len(truth) + 1))
    prior = _PRIOR_TOTAL_WEIGHT * prior / (prior.sum() or 1)

    def parts(point: Floats) -> tuple[Floats, Floats, Floats]:
        weights, (shift, stretch), slopes, offsets = np.split(point, [count, count + 2, count + 2 + labels])
        offsets = shift + (1 + _BASE_SPREAD * stretch) * base + _OFFSET_SPREAD * offsets
        return weights, np.exp(_SLOPE_SPREAD * slopes), offsets

    def loss(point: Floats) -> tuple[float, Floats]:
        weights, slopes, offsets = parts(point)
        blend = np.tensordot(weights, members, 1) * slopes
        errors, moved = expit(blend + offsets) - truth, weights - prior
        pull = np.append(_BALANCE_PRECISION * (moved - moved.mean()) + _SIZE_PRECISION * moved, point[count:])
        by_label = errors.sum(axis=0)
        gradient: list[ArrayLike] = [
            np.tensordot(members, errors * slopes),
            [by_label.sum(), _BASE_SPREAD * by_label @ base],
            _SLOPE_SPREAD * (errors * blend).sum(axis=0),
            _OFFSET_SPREAD * by_label,
        ]
        value = np.logaddexp(0, np.where(truth, -1, 1) * (blend + offsets)).sum()
        return value + pull @ np.append(moved, point[count:]) / 2, np.concatenate(gradient) + pull

    free = 2 + 2 * labels
    bounds = [(0, 50)] * count + [(-20, 20)] * free
    start = np.append(prior, np.zeros(free))
    weights, slopes, offsets = parts(
        minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": 200}).x
    )
    return Stack(np.outer(weights, slopes), offsets)


def best_thresholds(probabilities: Floats, truth: Bools) -> Floats:
    """Return the threshold for each label that gives it the highest F1, from held-out probabilities.

    For calibrated probabilities, that threshold is half of the highest F1 (Lipton, Elkan and Naryanaswamy
    2014). The F1 is much steadier on few rows than the place where it peaks.
    """
    hits = np.array([2 * ((probabilities >= cut) & truth).sum(axis=0) for cut in _CUTS])
    totals = np.array([(probabilities >= cut).sum(axis=0) for cut in _CUTS]) + truth.sum(axis=0)
    overall = (hits.sum(axis=1) / np.maximum(totals.sum(axis=1), 1)).max()
    best = ((hits + _BORROWED_COUNT * overall) / (totals + _BORROWED_COUNT)).max(axis=0)
    return np.where(truth.any(axis=0), np.maximum(best / 2, _LOWEST_THRESHOLD), 0.5)
