"""Measures of a classifier. `probabilities` is (rows, labels), and `y` holds each row's true column."""

import numpy as np

from quadcal.arrays import Floats, Ints

BINS = 10


def confusion(probabilities: Floats, y: Ints, weights: Floats) -> Floats:
    """(true label, predicted label)."""
    labels = probabilities.shape[1]
    cells = y * labels + probabilities.argmax(axis=1)
    return np.bincount(cells, weights, minlength=labels**2).reshape(labels, labels).astype(float)


def macro_f1(matrix: Floats) -> float:
    """From a confusion matrix, over the labels that occur or are predicted."""
    totals = matrix.sum(axis=0) + matrix.sum(axis=1)
    return float(np.mean(2 * matrix.diagonal()[totals > 0] / totals[totals > 0]))


def brier_scores(probabilities: Floats, y: Ints) -> Floats:
    """For each row, the squared error summed over the labels: from 0 to 2."""
    return (probabilities**2).sum(axis=1) - 2 * probabilities[np.arange(len(y)), y] + 1


def confidence_bins(confidence: Floats) -> Ints:
    return np.minimum((confidence * BINS).astype(int), BINS - 1)


def calibration_error(confidence: Floats, right: Floats, weights: Floats) -> float:
    """Expected calibration error: the gap between confidence and accuracy, over ten equal bins."""
    gaps = np.bincount(confidence_bins(confidence), weights * (right - confidence))
    return float(np.abs(gaps).sum() / weights.sum())
