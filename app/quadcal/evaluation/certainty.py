"""Keeps a method from turning against a label because the model was surer of it than on any example.

A Gaussian's tail, or a regression's slope, says nothing about scores far beyond those that it was fitted on.
Hosted models give such scores whenever they are sure.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from quadcal.arrays import Floats
from quadcal.methods.gate import lead


@dataclass(frozen=True)
class SurestAnswers:
    """Holds, for each label, what the method answers where the model was surest of that label."""

    leads: Floats  # This is the largest lead at which an example got the label, or inf if the surest do not.
    probabilities: Floats  # (labels, labels)
    lowest_score: float = -np.inf  # A row whose highest score does not exceed this is left alone.

    @classmethod
    def of(cls, scores: Floats, probabilities: Floats) -> Self:
        """Summarise the method's `probabilities` for its own examples' `scores`."""
        count, tops, leads = scores.shape[1], scores.argmax(axis=1), lead(scores)
        result = cls(np.full(count, np.inf), np.eye(count))
        for label in np.unique(tops):
            own = tops == label
            surest_quarter = own & (leads >= np.quantile(leads[own], 0.75, method="lower"))
            surest = probabilities[surest_quarter].mean(axis=0)
            if surest.argmax() == label and (kept := own & (probabilities.argmax(axis=1) == label)).any():
                result.leads[label], result.probabilities[label] = leads[kept].max(), surest
        return result

    def apply(self, scores: Floats, probabilities: Floats) -> Floats:
        """Answer as for the surest examples wherever a row is surer still, and would get another label."""
        tops = scores.argmax(axis=1)
        turned = probabilities.argmax(axis=1) != tops
        if not turned.any():
            return probabilities
        turned &= (lead(scores) > self.leads[tops]) & (scores.max(axis=1) > self.lowest_score)
        return np.where(turned[:, None], self.probabilities[tops], probabilities)
