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
        bounds = betaincinv(errors + 1, np.maximum(rows - errors, 1e-300), CONFIDENCE)
        passed = np.count_nonzero(bounds <= max_disagreement)
        return float(np.concatenate([[np.inf], certainties[order], [-np.inf]])[passed])
