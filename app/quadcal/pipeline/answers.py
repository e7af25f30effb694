"""Holds predictions as arrays, which is their form until a response is written."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from quadcal.arrays import Bools, Floats, Ints
from quadcal.errors import Notice
from quadcal.evaluation.novelty import Judgements
from quadcal.pipeline.specs import RunningMean


@dataclass
class Answers:
    """Holds the predictions for some rows. Each array has an entry, or a line of entries, for each row."""

    # These name each row's columns. They are the task's labels, unless rows have options of their own.
    names: Sequence[Sequence[str]]
    probabilities: Floats  # A row with fewer options than others ends in zeros.
    raw: Floats  # These are the model's own probabilities, or NaN where it was not asked for them.
    truncated: Bools
    censored: Bools
    judged: Judgements
    answered_by: NDArray[np.str_]  # Each is "student", "encoder" or "model".
    warnings: list[Notice] = field(default_factory=list)
    running_mean: RunningMean | None = None
    # These three are masks over the columns. The first is set only if a row can have several labels.
    given: Bools | None = None
    sets: Bools | None = None
    decisions: Bools | None = None
    abstain: Bools | None = None

    @classmethod
    def of(cls, names: Sequence[Sequence[str]], probabilities: Floats, truncated: Bools) -> Self:
        """Return answers of which nothing more is known yet."""
        count, raw = len(names), np.full(probabilities.shape, np.nan)
        unjudged = Judgements(np.full(count, np.nan), np.ones(count))
        censored, answered_by = np.zeros(count, bool), np.full(count, "model", "U7")
        return cls(names, probabilities, raw, truncated, censored, unjudged, answered_by)

    @property
    def is_judged(self) -> Bools:
        return ~np.isnan(self.judged.novelty)

    def labels(self, raw: bool = False) -> list[str]:
        """Return each row's likeliest label, or with `raw` the model's own."""
        best = (self.raw if raw else self.probabilities).argmax(axis=1).tolist()
        return [names[column] for names, column in zip(self.names, best)]

    def listed(self, mask: Bools) -> list[list[str]]:
        """Return the names of each row's columns that the mask has, likeliest first."""
        orders = np.argsort(-self.probabilities, axis=1, kind="stable")
        return [
            [names[column] for column in order[own[order]].tolist()]
            for names, order, own in zip(self.names, orders, mask)
        ]

    def take(self, rows: Sequence[int]) -> Self:
        arrays: dict[str, Any] = {
            name: own[rows] for name, own in vars(self).items() if isinstance(own, np.ndarray)
        }
        return replace(self, names=[self.names[row] for row in rows], judged=self.judged.take(rows), **arrays)

    def judge(self, rows: Ints | Bools, judged: Judgements) -> None:
        """Record the judgements of these rows."""
        for own, found in zip(self.judged, judged):
            own[rows] = found

    def continue_with(self, later: "Answers", asked: Ints, deferred: Bools) -> None:
        """Take in a later stage's answers to the `asked` rows, of which only some were `deferred` to it.

        A row keeps the first judgement of its novelty, so that one detector's rate of false alarms holds.
        """
        self.warnings += later.warnings
        self.raw[asked] = later.raw
        for name in ("probabilities", "truncated", "censored", "answered_by"):
            getattr(self, name)[asked[deferred]] = getattr(later, name)[deferred]
        unjudged = deferred & ~self.is_judged[asked]
        self.judge(asked[unjudged], later.judged.take(unjudged))
