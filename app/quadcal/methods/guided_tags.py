"""Implements `auto` for a multilabel task that starts from its labels' descriptions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from quadcal.arrays import Bools, Floats, Ints
from quadcal.methods.guessing import Logits, Texts, guessed
from quadcal.methods.guided import Guided
from quadcal.methods.tag_blend import TagBlend

# Until labelled rows show otherwise, a text is taken to have this many labels. That belief weighs as much
# as a few rows.
_USUAL_LABELS, _PRIOR_ROWS = 1.5, 5
_LABEL_RIDGE, _BIAS_VARIANCE, _CORRECTION_WEIGHT = 0.5, 0.3, 5.0
# The threshold that maximises F1 is half of that F1, which is about 0.5 while labels are few.
_THRESHOLD = 0.25


@dataclass(repr=False, eq=False)
class GuidedTags(Guided):
    """Makes the guess of `Guided`, reads it as independent log-odds, and corrects them by any labels."""

    stored_name = "auto tags from descriptions"
    stored = (*Guided.stored, "thresholds_")
    exclusive = False

    def options(self) -> dict[str, Any]:
        return TagBlend(encoder=self.encoder).options()

    def predict_log_proba(self, X: ArrayLike) -> Floats:
        return log_expit(self._logits(self._validated(X)))

    def _learn(self, texts: Texts, y: Ints, random: Bools) -> Logits:
        rows = np.flatnonzero(y[:, 0] >= 0)
        drawn, usual = y[rows][random[rows]], min(_USUAL_LABELS, texts.labels / 2)
        share = (drawn.sum() + _PRIOR_ROWS * usual) / (len(drawn) + _PRIOR_ROWS) / texts.labels
        guess = guessed(texts, None)
        if len(rows):
            errors = y[rows] - expit(_with_share(guess, share).held_out[rows])
            bias = _BIAS_VARIANCE * max(float(random[rows].mean()), 0.5)
            correction = _CORRECTION_WEIGHT * texts.regress(texts.views, errors, _LABEL_RIDGE, rows, bias)
            guess = _blended(guess, correction, rows, y[rows])
        self.thresholds_ = np.full(texts.labels, _THRESHOLD)
        return _with_share(guess, share)


def _with_share(logits: Logits, share: float) -> Logits:
    """Shift the logits until the mean probability over all texts and labels is `share`."""
    offset = 0.0
    for _ in range(50):
        offset += np.log(share / expit(logits.held_out + offset).mean())
    return logits.shifted(np.full(len(logits.offsets), offset))


def _blended(guess: Logits, correction: Logits, rows: Ints, truth: Ints) -> Logits:
    """Weigh the two by a logistic regression on the labelled rows, whose prior gives each a weight of 1."""
    members = np.array([guess.held_out[rows], correction.held_out[rows]])

    def loss(point: Floats) -> float:
        logits = np.tensordot(np.exp(point[:2]), members, 1) + point[2]
        return float(point[:2] @ point[:2] / 2 + np.sum(np.logaddexp(0, logits) - truth * logits))

    ours, theirs, _ = np.exp(minimize(loss, np.zeros(3), bounds=[(-4, 2), (-4, 2), (-20, 20)]).x).tolist()
    return ours * guess + theirs * correction
