"""Computes classification metrics. `probabilities` is (rows, labels); `y` and `predicted` hold columns."""

import numpy as np

from quadcal.arrays import Bools, Floats, Ints

BINS = 10
# This floor under a probability keeps a zero from making the log loss infinite.
FLOOR = 1e-9


def confusion(predicted: Ints, y: Ints, labels: int, weights: Floats | None = None) -> Floats:
    """Return the confusion matrix, indexed by true label and then predicted label."""
    return np.bincount(y * labels + predicted, weights, labels**2).reshape(labels, labels).astype(float)


def macro_f1(matrix: Floats) -> float:
    """Return a confusion matrix's macro-F1 over the labels that occur or are predicted."""
    totals = matrix.sum(axis=0) + matrix.sum(axis=1)
    return float(np.mean(2 * matrix.diagonal()[totals > 0] / totals[totals > 0]))


def log_losses(probabilities: Floats, y: Ints) -> Floats:
    return -np.log(np.clip(probabilities[np.arange(len(y)), y], FLOOR, 1))


def brier_scores(probabilities: Floats, y: Ints) -> Floats:
    """Return each row's squared error summed over the labels, which is between 0 and 2."""
    return np.abs((probabilities**2).sum(axis=1) - 2 * probabilities[np.arange(len(y)), y] + 1)


def confidence_bins(confidence: Floats) -> Ints:
    return np.minimum((confidence * BINS).astype(int), BINS - 1)


def calibration_error(confidence: Floats, right: Bools, weights: Floats) -> float:
    """Return the expected calibration error: the gap between confidence and accuracy in ten equal bins."""
    gaps = np.bincount(confidence_bins(confidence), weights * (right - confidence))
    return float(np.abs(gaps).sum() / weights.sum())
