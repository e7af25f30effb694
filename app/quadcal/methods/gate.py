"""Lets the helper models answer the rows that they are sure of, which spares the language model those."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from quadcal.arrays import Bools, Floats, Ints
from quadcal.methods.blend import blend_logits
from quadcal.methods.blocks import Blocks
from quadcal.methods.stacking import Head

# The gate may be expected to cost this much accuracy. The real cost is about three times as much, mainly
# because a blend that is fitted on few rows is less sure than it should be.
_EXPECTED_LOSS = 0.001
# This many more of the rows are passed on, since few rows can hide the encoders' surest mistakes.
_SPARE_ROWS = 3
# A gate that passes on a larger share of the rows saves too little.
_MOST_PASSED = 0.9
_MIN_ROWS, _MAX_ROWS, _MAX_SIMULATED = 30, 2000, 2_000_000


class Gate(NamedTuple):
    """Holds a blend of the helper models alone, and the lead at which its answer stands."""

    scales: dict[str, float]
    heads: list[Head]
    shift: Floats  # This moves the logits to the class shares of traffic before the lead is measured.
    threshold: float
    passed: float  # This share of the examples was passed on.

    def answer(self, members: Blocks) -> tuple[Floats, Bools]:
        """Return the blend's log-probabilities, and a mask of the rows that it is unsure of."""
        logits = blend_logits(members, self.scales, self.heads)
        return logits, lead(logits + self.shift) < self.threshold


def sure_above(first: Floats, whole: Floats, weights: Floats) -> float | None:
    """Return the lead in the `first` logits beyond which the `whole` blend is not needed, if there is one.

    Both are held-out logits. A hundred labels could never show a loss of half a point, so the loss on a row
    is how much likelier the whole blend finds its own answer. That is averaged with a smoother estimate, for
    which the row borrows what the language model added to each of the other rows.
    """
    if len(first) < _MIN_ROWS:
        return None
    first, whole = (own[:_MAX_ROWS] - own[:_MAX_ROWS].mean(axis=1, keepdims=True) for own in (first, whole))
    varying = first - first.mean(axis=0)
    explained = first * np.vdot(varying, whole) / (np.vdot(varying, varying) or 1)
    added = (whole - explained)[: max(_MAX_SIMULATED // first.size, 1), None]
    answers = first.argmax(axis=1)
    losses = (_regret(whole[None], answers) + _regret(explained + added, answers)) / 2
    order = np.argsort(-(leads := lead(first)), kind="stable")
    spent = np.cumsum((losses * weights[:_MAX_ROWS])[order]) / weights[:_MAX_ROWS].sum()
    answered = np.count_nonzero(spent <= _EXPECTED_LOSS) - _SPARE_ROWS
    if answered < (1 - _MOST_PASSED) * len(first):
        return None
    return float(leads[order[answered - 1 : answered + 1]].mean())


def passed_share(logits: Floats, threshold: float, weights: Floats) -> float:
    return float(np.average(lead(logits) < threshold, weights=weights))


def _regret(logits: Floats, answers: Ints) -> Floats:
    """Return the accuracy that each row's answer loses, on average over the first axis of the logits."""
    chances = softmax(logits, axis=2)
    return (chances.max(axis=2) - chances[:, np.arange(len(answers)), answers]).mean(axis=0)


def lead(logits: Floats) -> Floats:
    """Return how far each row's highest column is ahead of the next."""
    return np.ptp(np.partition(logits, -2, axis=1)[:, -2:], axis=1)
