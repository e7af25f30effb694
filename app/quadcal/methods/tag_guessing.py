"""Guesses a multilabel task's labels from their names, and corrects that by any labelled rows."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from quadcal.arrays import Bools, Floats, Ints
from quadcal.methods.guessing import guessed
from quadcal.methods.texts import Logits, Texts

# Until labelled rows show otherwise, a text is taken to have this many labels. That belief weighs as much
# as a few rows.
_USUAL_LABELS, _PRIOR_ROWS = 1.5, 5
_LABEL_RIDGE, _BIAS_VARIANCE, _CORRECTION_WEIGHT = 0.5, 0.3, 5.0
# The threshold that maximises F1 is half of that F1, which is about 0.5 while labels are few.
THRESHOLD = 0.25


def guessed_tags(texts: Texts, truth: Ints, random: Bools) -> Logits:
    """Read the guess as independent log-odds. `truth` has the labels of the first texts."""
    drawn, usual = truth[random], min(_USUAL_LABELS, texts.labels / 2)
    share = (drawn.sum() + _PRIOR_ROWS * usual) / (len(drawn) + _PRIOR_ROWS) / texts.labels
    guess = guessed(texts)
    if len(truth):
        errors = truth - expit(_with_share(guess, share).held_out[: len(truth)])
        bias = _BIAS_VARIANCE * max(float(random.mean()), 0.5)
        correction = _CORRECTION_WEIGHT * texts.regress(texts.views, errors, _LABEL_RIDGE, bias)
        guess = _blended(guess, correction, truth)
    return _with_share(guess, share)


def _with_share(logits: Logits, share: float) -> Logits:
    """Shift the logits until the mean probability over all texts and labels is `share`."""
    offset = 0.0
    for _ in range(50):
        offset += np.log(share / expit(logits.held_out + offset).mean())
    return logits.shifted(np.full(len(logits.offsets), offset))


def _blended(guess: Logits, correction: Logits, truth: Ints) -> Logits:
    """Weigh the two by a logistic regression on the labelled rows, whose prior gives each a weight of 1."""
    members = np.array([guess.held_out[: len(truth)], correction.held_out[: len(truth)]])

    def loss(point: Floats) -> float:
        logits = np.tensordot(np.exp(point[:2]), members, 1) + point[2]
        return float(point[:2] @ point[:2] / 2 + np.sum(np.logaddexp(0, logits) - truth * logits))

    ours, theirs, _ = np.exp(minimize(loss, np.zeros(3), bounds=[(-4, 2), (-4, 2), (-20, 20)]).x).tolist()
    return ours * guess + theirs * correction
