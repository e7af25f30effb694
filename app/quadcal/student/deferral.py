"""Decides which inputs a student leaves to its teacher, so that the two seldom disagree on the rest."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from quadcal.arrays import Floats
from quadcal.evaluation.label_space import LabelSpace, label_space
from quadcal.evaluation.priors import shifted

# The threshold keeps its promise with this probability, over the draw of the held-out texts.
CONFIDENCE = 0.9
# A student that never gave a rare label would keep to that label's bound. So the labels that it adds or
# misses may also be at most this many times `max_disagreement` of all those that its teacher gives.
_ALL_LABELS = 4


def rows_needed(max_disagreement: float) -> int:
    """Return the fewest held-out texts that can show so low a rate, if the two agree on all of them."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(1 - max_disagreement))


@dataclass(frozen=True)
class Trial:
    """Holds both models' probabilities for texts that the student was not trained on."""

    student: Floats
    teacher: Floats
    shares: Floats  # Both assume these class shares.
    thresholds: Floats | None = None  # If the labels are independent, each is given at its threshold.
    by_label: bool = False  # If true, the bound is for each independent label, and not for the whole answer.

    @property
    def space(self) -> LabelSpace:
        return label_space(self.thresholds)

    def threshold(self, max_disagreement: float, priors: Floats | None = None) -> float:
        """Return the certainty that the student must exceed to answer.

        Lowering the threshold can only add disagreements. So the thresholds are tested from the top down
        with a binomial bound, and stopping at the first failure needs no correction for their number.
        """
        student, teacher = (shifted(each, self.shares, priors) for each in (self.student, self.teacher))
        # With other priors, a text stands for more or less traffic according to its likely labels.
        weights = np.ones(len(teacher)) if priors is None else self.teacher @ (priors / self.shares)
        rows = weights.sum() ** 2 / (weights @ weights)
        differ = self.space.differ(student, teacher)
        certainties = self.space.certainty(student[differ])
        order = np.argsort(-certainties, kind="stable")
        errors = np.append(0, np.cumsum(weights[differ][order])) * rows / weights.sum()
        is_close = np.ones(len(errors), bool)
        if self.by_label:
            ours, theirs = self.space.given(student), self.space.given(teacher)
            counts = np.cumsum((ours != theirs)[differ][order], axis=0)
            errors = np.append(0, counts.max(axis=1))
            is_close[1:] = counts.sum(axis=1) <= _ALL_LABELS * max_disagreement * theirs.sum()
        bounds = betaincinv(errors + 1, np.maximum(rows - errors, 1e-300), CONFIDENCE)
        passed = np.count_nonzero((bounds <= max_disagreement) & is_close)
        return float(np.concatenate([[np.inf], certainties[order], [-np.inf]])[passed])
