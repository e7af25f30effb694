"""Combines several predictors and turns the result into probabilities, using their held-out logits."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from quadcal.arrays import Floats, Ints
from quadcal.methods.tempering import best_temperature

# A head is the map `softmax(blend @ weights + bias)`, with the probability ("chance") that it is right.
Head: TypeAlias = dict[str, Any]

# With 100 rows, picking one winner is noisy. This is the precision of a prior around the default weights.
_PRIOR_PRECISION = 200.0


def blend_weights(logits: Sequence[Floats], y: Ints, prior: Floats) -> Floats:
    """Return the non-negative weights whose sum of logits has the lowest log loss."""
    members, rows = np.stack(logits), np.arange(len(y))
    prior = prior / prior.sum()
    precision = _PRIOR_PRECISION * prior.max() / prior

    def loss(weights: Floats) -> tuple[float, Floats]:
        log_probabilities = log_softmax(np.tensordot(weights, members, 1), axis=1)
        errors = np.exp(log_probabilities)
        errors[rows, y] -= 1
        grad = precision * (weights - prior)
        value = grad @ (weights - prior) / 2 - log_probabilities[rows, y].sum()
        return value, np.tensordot(members, errors) + grad

    weights = minimize(loss, prior, jac=True, bounds=[(0, None)] * len(prior)).x
    return weights if weights.any() else prior


def fit_heads(blend: Floats, y: Ints) -> list[Head]:
    """Fit several maps from the blend to probabilities, and weight each by its loss and its size."""
    classes = blend.shape[1]
    targets = np.eye(classes)[y]
    maps: list[tuple[Floats, Floats, int]] = [(np.eye(classes), np.zeros(classes), 1)]
    # Where labels are ordered, as ratings are, one or two directions hold all that is known of them, and
    # a middle label can win only on a nonlinear map. The directions are those that best agree with y.
    centring = np.eye(classes) - 1 / classes
    agreement = centring @ (blend - blend.mean(axis=0)).T @ targets
    directions = centring @ np.linalg.eigh(agreement + agreement.T)[1]
    for rank in sorted({1, 2, classes - 1} - {0}):
        if rank < classes and len(y) > 2 * classes * rank and targets.any(axis=0).all():
            weights, bias = _discriminant(blend @ directions[:, -rank:], targets)
            maps.append((directions[:, -rank:] @ weights, bias, rank * (classes - 1) + 1))
    heads, costs = [], []
    for weights, bias, parameters in maps:
        temperature, loss = best_temperature(blend @ weights + bias, y)
        heads.append({"weights": weights / temperature, "bias": bias / temperature})
        costs.append(loss + parameters / 2)
    return [head | {"chance": chance} for head, chance in zip(heads, softmax(-np.array(costs) / 2))]


def plain_head(classes: int) -> Head:
    return {"weights": np.eye(classes), "bias": np.zeros(classes), "chance": 1.0}


def with_plain_head(heads: list[Head], trust: float) -> list[Head]:
    """Leave the fitted heads only a share of `trust`. The rest goes to the blend as it is."""
    plain = plain_head(len(heads[0]["bias"])) | {"chance": 1 - trust}
    return heads if trust >= 1 else [*(head | {"chance": trust * head["chance"]} for head in heads), plain]


def apply_heads(heads: Sequence[Head], blend: Floats) -> Floats:
    """Return the weighted mean of the heads' probabilities."""
    return np.sum([h["chance"] * softmax(blend @ h["weights"] + h["bias"], axis=1) for h in heads], axis=0)


def _discriminant(points: Floats, targets: Floats) -> tuple[Floats, Floats]:
    counts = targets.sum(axis=0)
    means = targets.T @ points / counts[:, None]
    residuals = points - targets @ means
    covariance = residuals.T @ residuals / (len(points) - len(counts)) + 1e-6 * np.eye(points.shape[1])
    weights = np.linalg.solve(covariance, means.T)
    return weights, np.log(counts / len(points)) - (means.T * weights).sum(axis=0) / 2
