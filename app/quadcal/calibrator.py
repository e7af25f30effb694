"""Defines a calibrator, and the other results of a fit."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from quadcal.arrays import Floats, Ints
from quadcal.errors import Notice
from quadcal.evaluation.certainty import SurestAnswers
from quadcal.evaluation.correction import Correction
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.label_space import LabelSpace, label_space
from quadcal.evaluation.novelty import Novelty
from quadcal.evaluation.priors import read_priors, shifted
from quadcal.evaluation.report import Report
from quadcal.evaluation.version_comparison import Comparison
from quadcal.methods.base import Method
from quadcal.methods.blocks import SCORES, Blocks
from quadcal.scoring.base import MAIN_MODEL, ModelIdentity
from quadcal.student.student import Student, StudentFiles, StudentInfo
from quadcal.task.columns import Columns
from quadcal.task.labels import Labels
from quadcal.task.prompt import Prompt, Scoring
from quadcal.task.rows import Row
from quadcal.task.task import Kind, Task


@dataclass(frozen=True)
class Calibrator:
    """Holds a task, the method fitted for it, and the model whose scores it was fitted on."""

    task: Task
    method: Method
    # Each model is under its source's name, even if only the fit used it. Precomputed scores have none.
    models: Mapping[str, ModelIdentity] = field(default_factory=dict)
    # The rest is for tasks with fixed labels.
    shares: Floats = field(default_factory=lambda: np.empty(0))  # The method assumes these class shares.
    priors: Floats | None = None  # These are the class shares of live traffic, if the fit gave them.
    held_out: HeldOut | None = None  # This has the labelled rows that were drawn at random.
    novelty: Novelty | None = None
    correction: Correction | None = None  # It is None unless selected rows were fitted on.
    answers: Ints | None = None  # These are all labelled rows' out-of-fold labels, under the priors.
    name_vectors: Floats | None = None  # These are the encoder's embeddings of the labels' names.
    instability: float | None = None  # This is `HeldOut.instability` of the report.
    student: Student | None = None  # With one, all of the above describes its teacher.

    @property
    def model(self) -> ModelIdentity | None:
        """Return the language model, or None if the scores were precomputed."""
        return self.models.get(MAIN_MODEL)

    @cached_property
    def blocks_read(self) -> frozenset[str]:
        """Return the blocks of features that a prediction needs."""
        return frozenset([*self.method.reads(), *([self.novelty.block] if self.novelty else [])])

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

    @cached_property
    def widths(self) -> dict[str, int]:
        """Return the number of columns in each block of features that it was fitted on, where it is known."""
        novelty = {self.novelty.block: self.novelty.references.shape[1]} if self.novelty else {}
        return novelty | dict(self.method.get_params().get("blocks") or {})

    def probabilities(self, blocks: Blocks, priors: Floats | None) -> Floats:
        """Return the method's probabilities for traffic with the class shares `priors`, or else `shares`."""
        found = self._corrected(blocks)
        if self._surest:
            scores = blocks[SCORES]
            # A version from before this rule keeps its answers, except where the model was plainly sure.
            applies = (scores.max(axis=1) > np.log(0.5)) | (self.task.score_rules == "bounded")
            found = np.where(applies[:, None], self._surest.apply(scores, found), found)
        return shifted(found, self.shares, priors)

    def _corrected(self, blocks: Blocks) -> Floats:
        found = self.method.predict_proba(self.method.matrix(blocks))
        return self.correction.apply(found) if self.correction else found

    @cached_property
    def _surest(self) -> SurestAnswers | None:
        """Return the answers to the surest examples, if the fit had nothing to go by but label scores."""
        if self.novelty is None or self.blocks_read != {SCORES} or self.thresholds is not None:
            return None
        scores = self.novelty.references
        return SurestAnswers.of(scores, self._corrected({SCORES: scores}))

    def expected(self, priors: Floats | None, defer: bool = True) -> HeldOut | None:
        """Return the held-out predictions that the guarantees and the detection of drift rest on."""
        held_out = self.held_out and self.held_out.with_priors(self.shares, priors)
        return self.student.held_out(held_out, priors, defer) if held_out and self.student else held_out

    def expected_traffic(
        self, priors: Floats | None, defer: bool = True
    ) -> tuple[HeldOut, Floats | None] | None:
        """Return `expected` followed by the random rows that are out of scope, whose `y` is -1.

        If there are any, it comes with each row's chance of being in scope.
        """
        if (inside := self.expected(priors, defer)) is None:
            return None
        own = self.novelty and self.novelty.scope
        judging = self.student.novelty and self.student.novelty.scope if self.student else own
        if not (own and judging):
            return inside, None
        outside = shifted(own.probabilities, self.shares, priors)
        if self.student:
            outside = self.student.combined(judging.probabilities, outside, priors, defer)
        traffic = HeldOut(
            np.concatenate([inside.probabilities, outside]),
            np.append(inside.y, np.full(len(outside), -1)),
            np.append(inside.groups, own.groups),
            np.append(inside.weights, np.ones(len(outside))),
        )
        return traffic, judging.chance_inside(judging.scores)


@dataclass(frozen=True)
class TrainingSet:
    """Holds what a calibrator was fitted on, so that a refit needs no upload and no model."""

    rows: list[Row]
    blocks: Blocks

    def without(self, labels: Collection[str]) -> "TrainingSet":
        """Return the rows that have none of these labels, with their features."""
        if len(kept := [index for index, row in enumerate(self.rows) if row.label not in labels]) == len(
            self.rows
        ):
            return self
        return TrainingSet(
            [self.rows[i] for i in kept], {name: block[kept] for name, block in self.blocks.items()}
        )


class Summary(BaseModel):
    """Describes a fit to its caller."""

    kind: Kind
    method: str
    options: dict[str, Any]
    chosen: dict[str, Any] = Field(description="The settings that the method chose.")
    labels: list[str]
    label_words: Labels
    descriptions: dict[str, str] = Field(
        default={}, exclude_if=lambda value: not value, description="What the labels mean."
    )
    out_of_scope: list[str] = Field(
        default=[], exclude_if=lambda value: not value, description='The labels that mean "none of these".'
    )
    priors: dict[str, float] | None
    n_examples: int = Field(description="Rows in the estimate set, which leaves out demonstrations.")
    model: ModelIdentity | None
    encoder: ModelIdentity | None = Field(description="The sentence encoder, if predictions use one.")
    entailment_model: ModelIdentity | None = Field(default=None, description="Set if predictions use one.")
    runs: list[str] | None = Field(
        default=None, description="The names of the models that a prediction needs. Null for older versions."
    )
    prompt: Prompt | None
    columns: Columns | None = Field(
        default=None,
        exclude_if=lambda value: value is None,
        description="Present if it was fitted on a file whose columns are not named after their fields.",
    )
    scoring: Scoring
    seed: int
    created_at: datetime
    warnings: list[Notice]
    report: Report | None = Field(description="Null when too few random examples have a label.")
    comparison: Comparison | None = Field(
        default=None, exclude_if=lambda value: value is None, description="Set by a refit with feedback."
    )
    student: StudentInfo | None = Field(
        default=None, exclude_if=lambda value: value is None, description="Set if the version was distilled."
    )


@dataclass(frozen=True)
class Fit:
    """Holds everything that a fit produces."""

    calibrator: Calibrator
    training_set: TrainingSet
    summary: Summary
    student_files: StudentFiles | None = None
