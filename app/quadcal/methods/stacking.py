"""Joining several predictors, and making probabilities of the result, from their held-out logits."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from quadcal.arrays import Floats, Ints
from quadcal.methods.tempering import best_temperature

# `softmax(blend @ weights + bias)`, and the chance that it is the right map.
Head: TypeAlias = dict[str, Any]

# With 100 rows, picking one winner is noisy. This is the precision of a prior around the usual weights.
_PULL = 200.0


def blend_weights(logits: Sequence[Floats], y: Ints, usual: Floats) -> Floats:
    """The non-negative weights whose sum of logits has the least log loss."""
    members, rows = np.stack(logits), np.arange(len(y))
    usual = usual / usual.sum()
    precision = _PULL * usual.max() / usual

    def loss(weights: Floats) -> tuple[float, Floats]:
        log_probabilities = log_softmax(np.tensordot(weights, members, 1), axis=1)
        errors = np.exp(log_probabilities)
        errors[rows, y] -= 1
        pull = precision * (weights - usual)
        return pull @ (weights - usual) / 2 - log_probabilities[rows, y].sum(), np.tensordot(
            members, errors
        ) + pull

    weights = minimize(loss, usual, jac=True, bounds=[(0, None)] * len(usual)).x
    return weights if weights.any() else usual


def fit_heads(blend: Floats, y: Ints) -> list[Head]:
    """Several maps from the blend to probabilities, each weighted by its loss and its size."""
    classes = blend.shape[1]
    targets = np.eye(classes)[y]
    maps: list[tuple[Floats, Floats, int]] = [(np.eye(classes), np.zeros(classes), 1)]
    # Where labels are ordered, as ratings are, one or two directions hold all that is known of them, and
    # a middle label can win only on a map that bends. The directions are those that best agree with y.
    level = np.eye(classes) - 1 / classes
    agreement = level @ (blend - blend.mean(axis=0)).T @ targets
    directions = level @ np.linalg.eigh(agreement + agreement.T)[1]
    for rank in sorted({1, 2, classes - 1} - {0}):
        if rank < classes and len(y) > 2 * classes * rank:
            weights, bias = _discriminant(blend @ directions[:, -rank:], targets)
            maps.append((directions[:, -rank:] @ weights, bias, rank * (classes - 1) + 1))
    heads, costs = [], []
    for weights, bias, parameters in maps:
        temperature, loss = best_temperature(blend @ weights + bias, y)
        heads.append({"weights": weights / temperature, "bias": bias / temperature})
        costs.append(loss + parameters / 2)
    return [head | {"chance": chance} for head, chance in zip(heads, softmax(-np.array(costs) / 2))]


def apply_heads(heads: Sequence[Head], blend: Floats) -> Floats:
    return np.sum([h["chance"] * softmax(blend @ h["weights"] + h["bias"], axis=1) for h in heads], axis=0)


def _discriminant(points: Floats, targets: Floats) -> tuple[Floats, Floats]:
    counts = targets.sum(axis=0)
    means = targets.T @ points / counts[:, None]
    residuals = points - targets @ means
    covariance = residuals.T @ residuals / (len(points) - len(counts)) + 1e-6 * np.eye(points.shape[1])
    weights = np.linalg.solve(covariance, means.T)
    return weights, np.log(counts / len(points)) - (means.T * weights).sum(axis=0) / 2
