"""Measures of a classifier. `probabilities` is (rows, labels); `y` and `predicted` hold columns."""

import numpy as np

from quadcal.arrays import Bools, Floats, Ints

BINS = 10


def confusion(predicted: Ints, y: Ints, labels: int) -> Ints:
    """(true label, predicted label)."""
    return np.bincount(y * labels + predicted, minlength=labels**2).reshape(labels, labels)


def macro_f1(predicted: Ints, y: Ints, weights: Floats) -> float:
    """Over the labels that occur or are predicted."""
    totals = np.bincount(np.append(y, predicted), np.tile(weights, 2))
    hits = np.bincount(y, weights * (predicted == y), minlength=len(totals))
    return float(np.mean(2 * hits[totals > 0] / totals[totals > 0]))


def log_losses(probabilities: Floats, y: Ints) -> Floats:
    """For each row. The floor keeps a label that was ruled out from making the mean infinite."""
    return -np.log(np.clip(probabilities[np.arange(len(y)), y], 1e-9, 1))


def brier_scores(probabilities: Floats, y: Ints) -> Floats:
    """For each row, the squared error summed over the labels: from 0 to 2."""
    return np.abs((probabilities**2).sum(axis=1) - 2 * probabilities[np.arange(len(y)), y] + 1)


def confidence_bins(confidence: Floats) -> Ints:
    return np.minimum((confidence * BINS).astype(int), BINS - 1)


def calibration_error(confidence: Floats, right: Bools, weights: Floats) -> float:
    """Expected calibration error: the gap between confidence and accuracy, over ten equal bins."""
    gaps = np.bincount(confidence_bins(confidence), weights * (right - confidence))
    return float(np.abs(gaps).sum() / weights.sum())
