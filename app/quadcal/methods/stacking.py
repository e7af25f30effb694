"""Joining several predictors, and making probabilities of the result, from their held-out predictions."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.optimize import nnls
from scipy.special import softmax

from quadcal.arrays import Floats, Ints
from quadcal.methods.tempering import best_temperature

# `softmax(blend @ weights + bias)`, perhaps on the logarithm of the blend, and the chance that it is right.
Head: TypeAlias = dict[str, Any]

# With 100 rows, picking one winner is noisy. This pulls towards the usual weights, in squared error.
_PULL = 20.0


def blend_weights(held_out: Sequence[Floats], targets: Floats, usual: Floats) -> Floats:
    """Weights that sum to one, by non-negative least squares, pulled towards the `usual` ones."""
    shares = targets.mean(axis=0)
    members = np.stack([(own - shares).ravel() for own in held_out])
    usual = usual / usual.sum()
    factor = np.linalg.cholesky(members @ members.T + np.diag(_PULL * usual.max() / usual))
    weights, _ = nnls(
        factor.T, np.linalg.solve(factor, members @ (targets - shares).ravel() + _PULL * usual.max())
    )
    return weights / weights.sum() if weights.any() else usual


def fit_heads(blend: Floats, y: Ints) -> list[Head]:
    """Several maps from the blend to probabilities, each weighted by its loss and its size."""
    classes = blend.shape[1]
    targets = np.eye(classes)[y]
    heads = [
        _tempered(blend, y, np.eye(classes), np.zeros(classes), 1, usual=0.2),
        _tempered(blend, y, np.eye(classes), np.zeros(classes), 1, logarithm=True),
    ]
    # Where labels are ordered, as ratings are, one or two directions hold all that is known of them, and
    # a middle label can win only on a map that bends. The directions are those that best agree with y.
    agreement = (blend - blend.mean(axis=0)).T @ targets
    _, directions = np.linalg.eigh(agreement + agreement.T)
    for rank in sorted({1, 2, classes - 1} - {0}):
        if rank < classes and len(y) > 2 * classes * rank:
            weights, bias = _discriminant(blend @ directions[:, -rank:], targets)
            heads.append(_tempered(blend, y, directions[:, -rank:] @ weights, bias, rank * (classes - 1) + 1))
    for head, chance in zip(heads, softmax([-head.pop("cost") / 2 for head in heads])):
        head["chance"] = chance
    return heads


def apply_heads(heads: Sequence[Head], blend: Floats) -> Floats:
    return np.sum([head["chance"] * softmax(_logits(head, blend), axis=1) for head in heads], axis=0)


def _logits(head: Head, blend: Floats) -> Floats:
    return (np.log(np.maximum(blend, 1e-4)) if head["logarithm"] else blend) @ head["weights"] + head["bias"]


def _tempered(
    blend: Floats,
    y: Ints,
    weights: Floats,
    bias: Floats,
    parameters: int,
    usual: float = 1.0,
    logarithm: bool = False,
) -> Head:
    head: Head = {"logarithm": logarithm, "weights": weights, "bias": bias}
    temperature, loss = best_temperature(_logits(head, blend), y, usual)
    return head | {
        "weights": weights / temperature,
        "bias": bias / temperature,
        "cost": loss + parameters / 2,
    }


def _discriminant(points: Floats, targets: Floats) -> tuple[Floats, Floats]:
    counts = targets.sum(axis=0)
    means = targets.T @ points / counts[:, None]
    residuals = points - targets @ means
    covariance = residuals.T @ residuals / (len(points) - len(counts)) + 1e-6 * np.eye(points.shape[1])
    weights = np.linalg.solve(covariance, means.T)
    return weights, np.log(counts / len(points)) - (means.T * weights).sum(axis=0) / 2
