"""Compares a version with a baseline on the same new rows, and measures it on slices of them."""

from collections.abc import Sequence
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from pydantic import BaseModel, Field

from quadcal.arrays import Bools, Floats, Ints
from quadcal.evaluation.estimate import Design, Estimate
from quadcal.evaluation.tag_report import micro_f1
from quadcal.evaluation.version_comparison import Duel
from quadcal.task.rows import Row

MAX_CHANGED_ROWS = 1000

# An answer is a label, or the labels of a multilabel task.
Given: TypeAlias = str | list[str]

_OMITTED = Field(default=None, exclude_if=lambda value: value is None)


class Marks(NamedTuple):
    """Holds one version's answers to some rows, and how they compare with the truth."""

    answers: list[Given]
    right: Bools
    # For a multilabel task, these count each row's labels that were found, and those missed or added.
    hits: Floats | None = None
    mistakes: Floats | None = None

    @classmethod
    def of_tags(cls, answers: list[list[str]], truths: Sequence[Sequence[str]]) -> Self:
        pairs = [(set(answer), set(truth)) for answer, truth in zip(answers, truths)]
        hits, mistakes = np.array([(len(a & b), len(a ^ b)) for a, b in pairs], float).T
        return cls([*answers], mistakes == 0, hits, mistakes)

    def take(self, rows: Ints) -> Self:
        hits, mistakes = (None if own is None else own[rows] for own in (self.hits, self.mistakes))
        return type(self)([self.answers[i] for i in rows], self.right[rows], hits, mistakes)

    def micro_f1(self, design: Design) -> Estimate | None:
        return (
            None if self.hits is None or self.mistakes is None else micro_f1(self.hits, self.mistakes, design)
        )


class ChangedRow(BaseModel):
    row: str = Field(description="As in `examples[17]`, or `line 18` of a file.")
    id: str | int | float | bool | None
    label: Given = Field(description="The true answer.")
    old: Given
    new: Given
    change: str = Field(description="`broken`, `fixed`, or `wrong` if both answers are.")


class BaselineComparison(Duel):
    """Compares a version with a baseline, row by row. Rows that are out of scope are left out."""

    baseline: int
    old_micro_f1: Estimate | None = _OMITTED
    new_micro_f1: Estimate | None = _OMITTED
    micro_f1_gain: Estimate | None = _OMITTED
    n_broken: int = Field(description="The rows that only the baseline gets right.")
    n_fixed: int
    n_changed: int = Field(description="The rows on which the two answer differently.")
    changed_rows: list[ChangedRow] = Field(
        description=f"At most {MAX_CHANGED_ROWS:,}, the broken ones first."
    )


class Slice(BaseModel):
    n_rows: int
    accuracy: Estimate
    micro_f1: Estimate | None = _OMITTED
    gain: Estimate | None = Field(
        default=None, exclude_if=lambda value: value is None, description="Accuracy less the baseline's."
    )
    micro_f1_gain: Estimate | None = _OMITTED


def compare_with_baseline(
    baseline: int, old: Marks, new: Marks, rows: Sequence[Row], design: Design
) -> BaselineComparison:
    changes = np.where(old.right, "broken", np.where(new.right, "fixed", "wrong"))
    differ = [
        sorted(a) != sorted(b) if isinstance(a, list) else a != b for a, b in zip(old.answers, new.answers)
    ]
    changed = np.flatnonzero((old.right != new.right) | (differ & ~new.right))
    return BaselineComparison(
        baseline=baseline,
        n_rows=len(rows),
        old_accuracy=Estimate.of_share(old.right, design),
        new_accuracy=Estimate.of_share(new.right, design),
        gain=_accuracy_gain(old, new, design),
        old_micro_f1=old.micro_f1(design),
        new_micro_f1=new.micro_f1(design),
        micro_f1_gain=_micro_f1_gain(old, new, design),
        n_broken=np.sum(old.right & ~new.right),
        n_fixed=np.sum(new.right & ~old.right),
        n_changed=len(changed),
        changed_rows=[
            ChangedRow(
                row=rows[i].where,
                id=rows[i].id,
                label=rows[i].answer,
                old=old.answers[i],
                new=new.answers[i],
                change=changes[i],
            )
            for i in changed[np.argsort(changes[changed], kind="stable")][:MAX_CHANGED_ROWS]
        ],
    )


def measure_slices(values: Sequence[str], old: Marks | None, new: Marks, design: Design) -> dict[str, Slice]:
    """Measure the rows of each value, the commonest first."""
    members: dict[str, list[int]] = {}
    for index, value in enumerate(values):
        members.setdefault(value, []).append(index)
    slices = {}
    for value in sorted(members, key=lambda value: (-len(members[value]), value)):
        rows = np.array(members[value])
        own, part = new.take(rows), Design(design.groups[rows], design.weights[rows])
        before = old.take(rows) if old else None
        slices[value] = Slice(
            n_rows=len(rows),
            accuracy=Estimate.of_share(own.right, part),
            micro_f1=own.micro_f1(part),
            gain=_accuracy_gain(before, own, part) if before else None,
            micro_f1_gain=_micro_f1_gain(before, own, part) if before else None,
        )
    return slices


def _accuracy_gain(old: Marks, new: Marks, design: Design) -> Estimate:
    return _mean(new.right - old.right.astype(float), design)


def _micro_f1_gain(old: Marks, new: Marks, design: Design) -> Estimate | None:
    """Estimate the gain by the delta method, under which an F1 is a mean over the rows."""
    terms = []
    for marks in (old, new):
        if marks.hits is None or marks.mistakes is None:
            return None
        sizes = marks.hits + marks.mistakes / 2
        value = design.mean(marks.hits) / size if (size := design.mean(sizes)) else 1.0
        terms.append(value + (marks.hits - value * sizes) / (size or 1))
    return _mean(terms[1] - terms[0], design)


def _mean(gains: Floats, design: Design) -> Estimate:
    most = max(float(np.abs(gains).max()), 1)
    low, high = design.lowest_mean(gains, -most, most), design.highest_mean(gains, -most, most)
    return Estimate.spanning(design.mean(gains), max(low, -1), min(high, 1))
