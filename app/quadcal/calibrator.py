"""Defines a calibrator, and the other results of a fit."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Self, cast

import numpy as np

from quadcal.arrays import Bools, Floats, Ints
from quadcal.evaluation.correction import Correction
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.label_space import LabelSpace, label_space
from quadcal.evaluation.novelty import Novelty
from quadcal.evaluation.priors import read_priors, row_weights, shifted
from quadcal.evaluation.sampling import labelled_rows, marked_rows, row_groups, selected_rows
from quadcal.methods.base import Method
from quadcal.methods.blocks import Blocks
from quadcal.scoring.base import MAIN_MODEL, ModelIdentity
from quadcal.stages.base import Stage
from quadcal.stages.method import MethodStage
from quadcal.stages.student import Student
from quadcal.student.student import StudentFiles
from quadcal.student.tuned import Tuned
from quadcal.summary import Summary
from quadcal.task.prompt import Fields
from quadcal.task.rows import Row
from quadcal.task.task import Task


@dataclass(frozen=True)
class Calibrator:
    """Holds a task, the stages that were fitted for it, and the models whose features they read."""

    task: Task
    stages: tuple[Stage, ...]  # A row passes through them in order. The last is a `MethodStage`.
    # Each model is under its source's name, even if only the fit used it. Precomputed scores have none.
    models: Mapping[str, ModelIdentity] = field(default_factory=dict)
    # The rest is for tasks with fixed labels.
    priors: Floats | None = None  # These are the class shares of live traffic, if the fit gave them.
    # These are the last stage's out-of-fold answers to all labelled rows, under the priors: each row's
    # column, or for a multilabel task its mask of columns.
    answers: Ints | Bools | None = None
    # These are each encoder's embeddings of the labels' names, under its source's name.
    name_vectors: Mapping[str, Floats] = field(default_factory=dict)
    n_checked: int | None = None  # If it is set, only that many of the first examples were cross-validated.
    tuned: Tuned | None = None  # A large fit trains it. The method may still have dropped it.
    instability: float | None = None  # This is `HeldOut.instability` of the report.
    marked_weight: float = 1.0  # Each random row that is out of scope counts this much in the guarantees.

    @property
    def last(self) -> MethodStage:
        """Return the stage that answers whatever the others defer."""
        return cast(MethodStage, self.stages[-1])

    @property
    def student(self) -> Student | None:
        return next((stage for stage in self.stages if isinstance(stage, Student)), None)

    @property
    def novelty(self) -> Novelty | None:
        """Return the detector that judges traffic, which is that of the first stage."""
        return self.stages[0].novelty

    @property
    def method(self) -> Method:
        return self.last.method

    @property
    def shares(self) -> Floats:
        return self.last.shares

    @property
    def correction(self) -> Correction | None:
        return self.last.correction

    @property
    def model(self) -> ModelIdentity | None:
        """Return the language model, or None if the scores were precomputed."""
        return self.models.get(MAIN_MODEL)

    @property
    def blocks_read(self) -> frozenset[str]:
        """Return the blocks of features that a prediction needs."""
        return self.last.blocks_read

    @cached_property
    def widths(self) -> dict[str, int]:
        """Return the number of columns in each block of features that it was fitted on, where it is known."""
        novelty = {own.block: len(own.landscape.space.centre)} if (own := self.last.novelty) else {}
        return novelty | dict(self.method.get_params().get("blocks") or {})

    @property
    def thresholds(self) -> Floats | None:
        """Return the probability at which each label is given, if the labels are independent."""
        return getattr(self.method, "thresholds_", None)

    @cached_property
    def space(self) -> LabelSpace:
        return label_space(self.thresholds)

    def live_priors(self, given: Mapping[str, float] | None) -> Floats | None:
        """Return the class shares that a request gives, or else those that the fit gave."""
        return read_priors(given, list(self.task.labels), self.shares) if given else self.priors

    def probabilities(self, blocks: Blocks, priors: Floats | None) -> Floats:
        """Return the method's probabilities for traffic with the class shares `priors`, or else `shares`."""
        return shifted(self.last.probabilities(blocks), self.shares, priors)

    def expected(self, priors: Floats | None, defer: bool = True) -> HeldOut | None:
        """Return the held-out predictions that the guarantees and the detection of drift rest on."""
        if (rows := self.last.held_out) is None:
            return None
        each = [stage.held_out.probabilities for stage in self.stages if stage.held_out]
        served, weights = self._served(each, priors, defer), row_weights(rows.y, priors)
        return HeldOut(served, rows.y, rows.groups, weights, space=self.space)

    def expected_traffic(
        self, priors: Floats | None, defer: bool = True
    ) -> tuple[HeldOut, Floats | None] | None:
        """Return `expected` followed by the random rows that are out of scope, whose `y` is -1.

        If there are any, it comes with each row's chance of being in scope.
        """
        if (inside := self.expected(priors, defer)) is None:
            return None
        scopes = [stage.novelty.scope for stage in self.stages if stage.novelty and stage.novelty.scope]
        if len(scopes) < len(self.stages):
            return inside, None
        outside = self._served([scope.probabilities for scope in scopes], priors, defer)
        traffic = HeldOut(
            np.concatenate([inside.probabilities, outside]),
            np.append(inside.y, np.full(len(outside), -1)),
            np.append(inside.groups, scopes[-1].groups),
            np.append(inside.weights, np.full(len(outside), self.marked_weight)),
        )
        return traffic, scopes[0].chance_inside(scopes[0].scores)

    def _served(self, each: Sequence[Floats], priors: Floats | None, defer: bool) -> Floats:
        """Return the probabilities that are served for some rows, given each stage's own."""
        *earlier, (served, _) = (stage.decide(own, priors) for stage, own in zip(self.stages, each))
        for own, unsure in reversed(earlier):
            served = np.where((unsure & defer)[:, None], served, own)
        return served

    def forgetting(self, blocks: Blocks, texts: Sequence[Fields]) -> Self:
        """Return the calibrator without the vectors of the inputs that have these features and texts."""
        return replace(self, stages=tuple(own.forgetting(self.task, blocks, texts) for own in self.stages))


@dataclass(frozen=True)
class TrainingSet:
    """Holds what a calibrator was fitted on, so that a refit needs no upload and no model.

    In a large fit, some models' blocks are only for the first rows.
    """

    rows: list[Row]
    blocks: Blocks

    @cached_property
    def groups(self) -> Ints:
        """Return `row_groups`, whose search for near-copies is too slow to repeat."""
        return row_groups(self.rows)

    def take(self, kept: Bools) -> "TrainingSet":
        """Return the rows of a mask, with their features."""
        if kept.all():
            return self
        blocks = {name: block[kept[: len(block)]] for name, block in self.blocks.items()}
        return TrainingSet(list(compress(self.rows, kept)), blocks)

    def first(self, count: int | None) -> "TrainingSet":
        """Return that many rows, or all, with the blocks that cover them."""
        size = len(rows := self.rows[:count])
        if size == len(self.rows) and all(len(block) == size for block in self.blocks.values()):
            return self
        return TrainingSet(rows, {name: own[:size] for name, own in self.blocks.items() if len(own) >= size})

    def scored(self) -> "TrainingSet":
        """Return the rows that every block covers."""
        return self.first(min(map(len, self.blocks.values()), default=None))


@dataclass(frozen=True)
class Fit:
    """Holds everything that a fit produces."""

    calibrator: Calibrator
    training_set: TrainingSet
    summary: Summary
    student_files: StudentFiles | None = None

    @cached_property
    def checked(self) -> TrainingSet:
        """Return the examples that the held-out predictions are for."""
        return self.training_set.first(self.calibrator.n_checked)

    def without(self, keys: Collection[str]) -> Self:
        """Return the fit without the training rows that have these keys. Nothing is fitted again.

        Those rows need only their label and their sampling, which say what was recorded about them.
        """
        old, rows = self.calibrator, self.training_set.rows
        kept, checked = np.array([row.key not in keys for row in rows], bool), self.checked.rows
        labelled, marked = labelled_rows(old.task, checked), marked_rows(old.task, checked)
        left, random = kept[: len(checked)], ~selected_rows(checked)
        calibrator = replace(
            old,
            stages=tuple(own.keeping(left[labelled & random], left[marked & random]) for own in old.stages),
            answers=None if old.answers is None else old.answers[left[labelled]],
            n_checked=old.n_checked and int(left.sum()),
        )
        training = self.training_set.take(kept)
        summary = self.summary.model_copy(update=row_counts(training.rows), deep=True)
        if report := summary.report:
            gone = {row.where for row in compress(rows, ~kept)}
            report.suspect_rows = [each for each in report.suspect_rows if each.row not in gone]
        return replace(self, calibrator=calibrator, training_set=training, summary=summary)


def row_counts(rows: Sequence[Row]) -> dict[str, int]:
    """Return the fields of `Summary` that count a version's rows."""
    unlabelled, history = sum(row.answer is None for row in rows), sum(row.is_history for row in rows)
    return {"n_examples": len(rows), "n_unlabelled": unlabelled, "n_history": history}
