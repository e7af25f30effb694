"""Computes precision, recall and F1, with their intervals."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from quadcal.arrays import Bools, Floats, Ints
from quadcal.evaluation.curves import PrecisionRecall
from quadcal.evaluation.estimate import Design, Estimate, Total
from quadcal.evaluation.heldout import HeldOut
from quadcal.task.omitted import omitted_if

# A fit on all rows may move a boundary by this many standard errors of the two labels' log odds.
_BOUNDARY_SHIFT = 0.5
# It may also change this many times as many answers as it was seen to change, shared among the labels.
_INSTABILITY_FACTOR = 3


class ClassMeasures(BaseModel):
    label: str
    rows: int
    precision: Estimate | None = Field(description="Null if the label was never predicted.")
    recall: Estimate | None
    f1: Estimate | None = Field(default=None, description="Null if the label has no rows.")
    threshold: float | None = omitted_if(
        None, "A multilabel task gives the label where its probability reaches this."
    )
    curve: list[PrecisionRecall] = Field(default=[], description="Precision and recall, by rising threshold.")


class _Counts(NamedTuple):
    """Holds a total for each label."""

    hits: Total
    misses: Total
    false_alarms: Total

    def split(self, miss_weight: float, alarm_weight: float) -> tuple[Total, Total]:
        return self.hits, self.misses.times(miss_weight).plus(self.false_alarms.times(alarm_weight))


class Confusion:
    """Counts each label's hits, misses and false alarms: as seen, at their worst and at their best.

    An unseen false alarm weighs as much as a row of the other labels. That matters under priors, where one
    in 50 rows of a 99% class outweighs all of a 1% class.
    """

    def __init__(self, result: HeldOut) -> None:
        self._result, self._design, self._forgiven = result, result.design, result.forgiven
        self._labels = result.probabilities.shape[1]
        rows = self._design.totals(np.ones(len(result.y)), result.y, self._labels)
        others = Total(rows.weight.sum() - rows.weight, np.maximum(rows.variance.sum() - rows.variance, 0))
        self._present, self._own_row, self._other_row = rows.weight > 0, rows.one_row(), others.one_row()
        first, every = result.probabilities.argmax(axis=1), np.ones(len(result.y), dtype=bool)
        self._seen = self._bounded([(first, every)])
        self._cases = [self._seen]
        if result.cross_validated:
            # Close calls may all go against a label, or all for it.
            second, close = self._close_calls(first)
            self._cases += [
                self._bounded([(first, ~close)]),
                self._bounded([(first, every), (second, close)]),
            ]

    def per_class(self, labels: Sequence[str]) -> list[ClassMeasures]:
        precisions, recalls = self._shares(miss_weight=0, alarm_weight=1), self._shares(1, 0)
        counts, predicted = np.bincount(self._result.y, minlength=self._labels), self._predicted()
        f1s = self.f1()
        return [
            ClassMeasures(
                label=label,
                rows=counts[k],
                precision=Estimate.spanning(*precisions[:, k]) if predicted[k] else None,
                recall=Estimate.spanning(*recalls[:, k]) if counts[k] else None,
                f1=Estimate.spanning(*f1s[:, k]) if counts[k] else None,
            )
            for k, label in enumerate(labels)
        ]

    def f1(self) -> Floats:
        """Return three rows: each label's F1, and the two ends of its interval."""
        return self._shares(miss_weight=0.5, alarm_weight=0.5)

    def macro_f1(self) -> Estimate:
        return mean_f1(self.f1(), self._present, self._predicted())

    def _predicted(self) -> Bools:
        counts = self._seen[0]
        return counts.hits.weight + counts.false_alarms.weight > 0

    def _close_calls(self, first: Ints) -> tuple[Ints, Bools]:
        """Return each row's runner-up, and whether a fit on all rows might well prefer it."""
        probabilities, rows = self._result.probabilities.copy(), np.arange(len(first))
        highest = probabilities[rows, first]
        probabilities[rows, first] = -1
        second = probabilities.argmax(axis=1)
        counts = np.maximum(np.bincount(self._result.y, minlength=self._labels), 1)
        shift = _BOUNDARY_SHIFT * np.sqrt(1 / counts[first] + 1 / counts[second])
        odds = probabilities[rows, second] / highest
        # Rank the rows of each predicted label, the closest call first.
        order, ranks = np.lexsort((-odds, first)), np.empty(len(first))
        ranks[order] = rows - np.searchsorted(first[order], first[order])
        closest = ranks + 1 <= _INSTABILITY_FACTOR * self._result.instability * len(first) / self._labels
        return second, closest | (odds > np.exp(-shift))

    def _bounded(self, answers: list[tuple[Ints, Bools]]) -> tuple[_Counts, _Counts, _Counts]:
        """Return the plain, worst and best counts. Each answer has labels, and the rows that get them."""
        y, totals, labels = self._result.y, self._design.totals, self._labels
        right = np.any([(given == y) & rows for given, rows in answers], axis=0)

        def count(forgiven: Floats | float) -> _Counts:
            missed = ~right * (1 - forgiven)
            alarms = (totals((given != y) * rows * (1 - forgiven), given, labels) for given, rows in answers)
            return _Counts(
                totals(1 - missed, y, labels), totals(missed, y, labels), reduce(Total.plus, alarms)
            )

        plain, best = count(0.0), count(self._forgiven)
        worst = _Counts(
            plain.hits, plain.misses.plus(self._own_row), plain.false_alarms.plus(self._other_row)
        )
        if self._result.cross_validated:
            # One of the folds' mistakes may be that fold's alone.
            best = _Counts(best.hits, best.misses.less_one_row(), best.false_alarms.less_one_row())
        return plain, worst, best._replace(hits=best.hits.plus(self._own_row))

    def _shares(self, miss_weight: float, alarm_weight: float) -> Floats:
        """Return three rows: the hits as a share of hits and weighted mistakes, and its two ends."""
        lowest, weights = self._design.lowest_share, (miss_weight, alarm_weight)
        hits, mistakes = self._seen[0].split(*weights)
        return np.array(
            [
                hits.weight / np.maximum(hits.weight + mistakes.weight, 1e-300),
                np.min([lowest(*worst.split(*weights)) for _, worst, _ in self._cases], axis=0),
                np.max([1 - lowest(*best.split(*weights)[::-1]) for _, _, best in self._cases], axis=0),
            ]
        )


def mean_f1(f1s: Floats, present: Bools, predicted: Bools) -> Estimate:
    """Return the mean F1 of the labels that occur or are predicted. Its interval is for all labels."""
    values, lows, highs = f1s
    seen = values[present]
    # A mistake often counts against two labels, which doubles the variance of the sum.
    below, above = (
        min(np.sqrt(2) * np.linalg.norm(gaps), gaps.sum())
        for gaps in (np.abs(ends[present] - seen) for ends in (lows, highs))
    )
    # A label with no rows could have any F1.
    unknown = len(values) - len(seen)
    return Estimate.spanning(
        values[present | predicted].mean(),
        max(seen.sum() - below, 0) / len(values),
        min((seen.sum() + above + unknown) / len(values), 1),
    )


def micro_f1(found: Floats, wrong: Floats, design: Design) -> Estimate:
    """Estimate the F1 of all labels together, from each row's labels `found` and those missed or added."""
    hits, mistakes = design.totals(found), design.totals(wrong / 2)
    # The unseen row is a typical one, with all of its labels right or all wrong.
    typical = hits.plus(mistakes).one_row()
    extra = typical if typical.weight[0] else Total(np.ones(1), np.ones(1))
    low = design.lowest_share(hits, mistakes.plus(extra))
    high = 1 - design.lowest_share(mistakes, hits.plus(extra))
    total = hits.weight[0] + mistakes.weight[0]
    # With no label to find and none given, nothing went wrong.
    return Estimate.spanning(hits.weight[0] / total if total else 1.0, low[0], high[0])
