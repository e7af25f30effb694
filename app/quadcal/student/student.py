"""Defines a student as a version holds it, and as the API describes it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from quadcal.arrays import Bools, Floats
from quadcal.evaluation.estimate import Estimate
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.novelty import Novelty
from quadcal.evaluation.priors import shifted
from quadcal.scoring.base import ModelIdentity
from quadcal.student.deferral import Trial
from quadcal.student.network import Network


class StudentFiles(NamedTuple):
    onnx: bytes
    tokenizer: bytes


@dataclass(frozen=True)
class Student:
    """Holds a loaded student, and what decides when it defers to its teacher, the full calibrator."""

    network: Network
    trial: Trial
    max_disagreement: float
    teacher_checksum: str  # The teacher's answers to the pool are stored under it.
    stand_ins: Floats | None = None  # These are its probabilities for the teacher's held-out rows.
    novelty: Novelty | None = None

    def decide(self, probabilities: Floats, priors: Floats | None) -> tuple[Floats, Bools]:
        """Return the student's probabilities under `priors`, and a mask of the rows that it would defer."""
        if priors is None or np.array_equal(priors, self.trial.shares):
            return probabilities, self.trial.space.certainty(probabilities) <= self._usual_threshold
        probabilities = shifted(probabilities, self.trial.shares, priors)
        return probabilities, self.trial.space.certainty(probabilities) <= self.trial.threshold(
            self.max_disagreement, priors
        )

    def held_out(self, teacher: HeldOut, priors: Floats | None, defer: bool) -> HeldOut:
        """Return the version's held-out predictions, given the teacher's under the same priors."""
        assert self.stand_ins is not None
        return replace(
            teacher, probabilities=self.combined(self.stand_ins, teacher.probabilities, priors, defer)
        )

    def combined(self, own: Floats, teacher: Floats, priors: Floats | None, defer: bool) -> Floats:
        """Return the probabilities that are served, given the student's, and the teacher's under `priors`."""
        own, unsure = self.decide(own, priors)
        return np.where((unsure & defer)[:, None], teacher, own)

    @cached_property
    def _usual_threshold(self) -> float:
        return self.trial.threshold(self.max_disagreement)


class StudentInfo(BaseModel):
    """Describes a student. Its shares were measured on the held-out texts of the pool."""

    encoder: ModelIdentity = Field(description="The encoder that was fine-tuned.")
    teacher_version: int = Field(description="The version that was first fitted with the full calibrator.")
    n_trained: int = Field(description="The pool's texts and the labelled rows that it was trained on.")
    n_held_out: int = Field(description="The pool's texts that chose the threshold for deferring.")
    max_disagreement: float
    agreement: float = Field(
        description="How often the answers, deferrals included, are the full calibrator's."
    )
    deferred_share: float = Field(description="How often the student leaves an input to the full calibrator.")
    agreement_alone: float = Field(description="The agreement if nothing is deferred.")
    accuracy_alone: Estimate | None = Field(description="The report's accuracy if nothing is deferred.")
    micro_f1_alone: Estimate | None = Field(
        default=None,
        exclude_if=lambda value: value is None,
        description="The same for a multilabel task's F1.",
    )
    rows_per_second: float = Field(description="The speed of the student alone, on the server that made it.")
