"""Compares two versions on the same rows: a refit's examples, or new rows and slices of them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Self, TypeAlias

import numpy as np
from pydantic import BaseModel, Field

from quadcal.arrays import Bools, Floats, Ints
from quadcal.evaluation.confusion import micro_f1
from quadcal.evaluation.estimate import Design, Estimate, cross_validation_effect, forgiven_parts
from quadcal.evaluation.priors import row_weights
from quadcal.task.omitted import omitted_if
from quadcal.task.rows import Row

if TYPE_CHECKING:
    from quadcal.evaluation.crossval import Sample

MAX_CHANGED_ROWS = 1000
_EXCERPT_CHARS = 300

_OMITTED = Field(default=None, exclude_if=lambda value: value is None)

# An answer is a label, or the labels of a multilabel task.
Given: TypeAlias = str | list[str]


class Marks(NamedTuple):
    """Holds how one version's answers to some rows compare with the truth."""

    right: Bools
    out_of_fold: Bools  # A fold's fit answered in the version's place.
    # For a multilabel task, these count each row's labels that were found, and those missed or added.
    hits: Floats | None = None
    mistakes: Floats | None = None

    @classmethod
    def of(cls, answers: Sequence[Given], truths: Sequence[Given], out_of_fold: Bools | bool = False) -> Self:
        folded = np.broadcast_to(out_of_fold, len(answers))
        if isinstance(truths[0], str):
            return cls(np.array([a == b for a, b in zip(answers, truths)]), folded)
        pairs = [(set(answer), set(truth)) for answer, truth in zip(answers, truths)]
        hits, mistakes = np.array([(len(a & b), len(a ^ b)) for a, b in pairs], float).T
        return cls(mistakes == 0, folded, hits, mistakes)

    def take(self, rows: Ints | Bools) -> Self:
        hits, mistakes = (None if own is None else own[rows] for own in (self.hits, self.mistakes))
        return type(self)(self.right[rows], self.out_of_fold[rows], hits, mistakes)

    def micro_f1(self, design: Design) -> Estimate | None:
        return (
            None if self.hits is None or self.mistakes is None else micro_f1(self.hits, self.mistakes, design)
        )


class Duel(BaseModel):
    n_rows: int
    old_accuracy: Estimate
    new_accuracy: Estimate
    gain: Estimate = Field(description="New less old, row by row.")
    old_micro_f1: Estimate | None = _OMITTED
    new_micro_f1: Estimate | None = _OMITTED
    micro_f1_gain: Estimate | None = _OMITTED


class Comparison(BaseModel):
    """Compares a refit with the version that it started from.

    Each row is predicted by a fit that did not see it: out of fold, wherever a version has the row.
    """

    old_version: int
    overall: Duel = Field(description="The random rows, which stand for traffic.")
    feedback: Duel | None = Field(description="The rows that were added or corrected, whether random or not.")
    earlier: Duel | None = Field(description="The other random rows, which show any harm done.")
    old_ms_per_row: float | None = Field(default=None, description="At the new version's model times.")
    new_ms_per_row: float | None = None


class ChangedRow(BaseModel):
    row: str = Field(description="As in `examples[17]`, or `line 18` of a file.")
    id: str | int | float | bool | None
    text: str = Field(description=f"The first {_EXCERPT_CHARS} characters of its fields.")
    label: Given | None = Field(description="The true answer. Null for a logged row that is not measured on.")
    old: Given
    new: Given
    change: str = Field(
        description="`broken`, `fixed`, `wrong` if both answers are, or `changed` with no label."
    )

    @classmethod
    def of(
        cls, row: Row, label: str | Sequence[str] | None, old: Given, new: Given, change: str, name: str = ""
    ) -> Self:
        text = " | ".join(own[:_EXCERPT_CHARS] for own in row.fields.values())[:_EXCERPT_CHARS]
        return cls(row=name or row.where, id=row.id, text=text, label=label, old=old, new=new, change=change)


class BaselineComparison(Duel):
    """Compares a version with a baseline, row by row. Rows that are out of scope are left out."""

    baseline: int
    n_broken: int = Field(description="The rows that only the baseline gets right.")
    n_fixed: int
    n_changed: int = Field(description="The rows on which the two answer differently.")
    changed_rows: list[ChangedRow] = Field(
        description=f"At most {MAX_CHANGED_ROWS:,}, the broken ones first."
    )
    old_ms_per_row: float | None = Field(default=None, description="The models' time on these rows.")
    new_ms_per_row: float | None = None


class Slice(BaseModel):
    n_rows: int
    accuracy: Estimate
    micro_f1: Estimate | None = _OMITTED
    gain: Estimate | None = omitted_if(None, "Accuracy less the baseline's.")
    micro_f1_gain: Estimate | None = _OMITTED


def duel(old: Marks, new: Marks, groups: Ints, weights: Floats, y: Ints | None = None) -> Duel:
    """Compare two versions row by row. Out of fold, one row of each label in `y` may be forgiven."""

    def forgiven(marks: Marks) -> Floats:
        parts, folded = np.zeros(len(groups)), marks.out_of_fold
        if y is not None:
            parts[folded] = forgiven_parts(y[folded], groups[folded])
        return parts

    def design(*versions: Marks) -> Design:
        errors = [1 - each.right.mean() for each in versions if each.out_of_fold.any()]
        return Design(groups, weights, max(map(cross_validation_effect, errors), default=1.0))

    old_parts, new_parts, both = forgiven(old), forgiven(new), design(old, new)
    return Duel(
        n_rows=len(groups),
        old_accuracy=Estimate.of_share(old.right, design(old), old_parts),
        new_accuracy=Estimate.of_share(new.right, design(new), new_parts),
        gain=Estimate.spanning(
            both.mean(new.right - old.right.astype(float)),
            both.lowest_mean(new.right - np.where(old.right, 1, old_parts), -1, 1),
            both.highest_mean(np.where(new.right, 1, new_parts) - old.right, -1, 1),
        ),
        old_micro_f1=old.micro_f1(design(old)),
        new_micro_f1=new.micro_f1(design(new)),
        micro_f1_gain=_micro_f1_gain(old, new, both),
    )


def compare_refit(
    old_version: int, old: Marks, new: Marks, rows: "Sample", changed: Bools, priors: Floats | None
) -> Comparison | None:
    """Compare on the random rows, which must exist, and on those that the refit added or corrected."""

    def on(kept: Bools) -> Duel | None:
        if not kept.any():
            return None
        # Priors are the shares of traffic, so they do not apply to selected rows.
        weights = row_weights(rows.y[kept], priors if rows.random[kept].all() else None)
        y = rows.y[kept] if rows.tags is None else None
        return duel(old.take(kept), new.take(kept), rows.groups[kept], weights, y)

    if (overall := on(rows.random)) is None:
        return None
    earlier = on(rows.random & ~changed)
    return Comparison(old_version=old_version, overall=overall, feedback=on(changed), earlier=earlier)


def compare_with_baseline(
    baseline: int,
    answers: Sequence[Sequence[Given]],
    truths: Sequence[Given],
    rows: Sequence[Row],
    design: Design,
) -> BaselineComparison:
    """Compare the baseline's answers with the version's, which `answers` has in that order."""
    old, new = (Marks.of(own, truths) for own in answers)
    changes = np.where(old.right, "broken", np.where(new.right, "fixed", "wrong"))
    changed = np.flatnonzero(~Marks.of(answers[0], answers[1]).right)
    return BaselineComparison(
        baseline=baseline,
        **dict(duel(old, new, design.groups, design.weights)),
        n_broken=np.sum(old.right & ~new.right),
        n_fixed=np.sum(new.right & ~old.right),
        n_changed=len(changed),
        changed_rows=[
            ChangedRow.of(rows[i], rows[i].answer, answers[0][i], answers[1][i], changes[i])
            for i in changed[np.argsort(changes[changed], kind="stable")][:MAX_CHANGED_ROWS]
        ],
    )


def measure_slices(
    values: Sequence[str], marks: Marks, rivals: Sequence[Marks], design: Design
) -> dict[str, Slice]:
    """Measure the rows of each value, the commonest first. With a baseline, `rivals` are the old and new."""
    members: dict[str, list[int]] = {}
    for index, value in enumerate(values):
        members.setdefault(value, []).append(index)
    slices = {}
    for value in sorted(members, key=lambda value: (-len(members[value]), value)):
        rows = np.array(members[value])
        own, part = marks.take(rows), Design(design.groups[rows], design.weights[rows])
        gains = (
            duel(rivals[0].take(rows), rivals[1].take(rows), part.groups, part.weights) if rivals else None
        )
        slices[value] = Slice(
            n_rows=len(rows),
            accuracy=Estimate.of_share(own.right, part),
            micro_f1=own.micro_f1(part),
            gain=gains and gains.gain,
            micro_f1_gain=gains and gains.micro_f1_gain,
        )
    return slices


def _micro_f1_gain(old: Marks, new: Marks, design: Design) -> Estimate | None:
    """Estimate the gain by the delta method, under which an F1 is a mean over the rows."""
    terms = []
    for marks in (old, new):
        if marks.hits is None or marks.mistakes is None:
            return None
        sizes = marks.hits + marks.mistakes / 2
        value = design.mean(marks.hits) / size if (size := design.mean(sizes)) else 1.0
        terms.append(value + (marks.hits - value * sizes) / (size or 1))
    gains = terms[1] - terms[0]
    most = max(float(np.abs(gains).max()), 1)
    low, high = design.lowest_mean(gains, -most, most), design.highest_mean(gains, -most, most)
    return Estimate.spanning(design.mean(gains), max(low, -1), min(high, 1))
