"""Finds the change to a student's logits that brings its probabilities closest to its teacher's."""

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_softmax

from quadcal.arrays import Floats
from quadcal.evaluation.label_space import log_odds

_SCALES = (0.25, 4)


def best_scale(log_probs: Floats, wanted: Floats) -> float:
    def loss(scale: float) -> float:
        return -np.vdot(wanted, log_softmax(scale * log_probs, axis=1))

    return float(minimize_scalar(loss, bounds=_SCALES, method="bounded").x)


def best_scale_and_offsets(log_probs: Floats, wanted: Floats) -> tuple[float, Floats]:
    """Calibrate independent labels, each of which gets an offset."""
    logits = log_odds(np.exp(log_probs))
    means = logits.mean(axis=0)

    def loss(point: Floats) -> tuple[float, Floats]:
        changed = point[0] * (logits - means) + means + point[1:]
        errors = expit(changed) - wanted
        value = np.sum(np.logaddexp(0, changed) - wanted * changed)
        return value, np.append(np.vdot(errors, logits - means), errors.sum(axis=0))

    start, bounds = np.append(1, np.zeros(len(means))), [_SCALES, *[(-20, 20)] * len(means)]
    scale, *shifts = minimize(loss, start, jac=True, bounds=bounds).x
    return float(scale), (1 - scale) * means + shifts
