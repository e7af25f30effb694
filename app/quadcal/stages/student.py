"""Defines the stage that answers with a student."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from quadcal.arrays import Bools, Floats
from quadcal.evaluation.priors import shifted
from quadcal.methods.blocks import Blocks
from quadcal.stages.base import Stage
from quadcal.student.deferral import Trial
from quadcal.student.network import Network
from quadcal.task.prompt import Fields
from quadcal.task.task import Task


@dataclass(frozen=True)
class Student(Stage):
    """Holds a loaded student, and what decides when it defers to its teacher, which is the later stages."""

    network: Network
    trial: Trial
    max_disagreement: float
    # These are the IDs of the rows that it was trained on, and of the pool's texts that it was tried on. A
    # student from before format 6 has none.
    learned: Sequence[str] = ()
    held: Sequence[str] = ()

    def decide(self, probabilities: Floats, priors: Floats | None) -> tuple[Floats, Bools]:
        threshold = self._usual_threshold
        if priors is not None and not np.array_equal(priors, self.trial.shares):
            probabilities = shifted(probabilities, self.trial.shares, priors)
            threshold = self.trial.threshold(self.max_disagreement, priors)
        return probabilities, self.trial.space.certainty(probabilities) <= threshold

    def forgetting(self, task: Task, blocks: Blocks, texts: Sequence[Fields]) -> Self:
        if not (self.novelty and texts):
            return self
        features = self.network.run(student_texts(task, texts)).features
        return replace(self, novelty=self.novelty.forgetting(features))

    @cached_property
    def _usual_threshold(self) -> float:
        return self.trial.threshold(self.max_disagreement)


def student_texts(task: Task, inputs: Iterable[Fields]) -> list[list[str]]:
    """Return each input's fields as the student reads them, in the order of the task's."""
    normalised = map(task.text_prompt.normalised, inputs)
    return [[fields.get(name, "") for name in task.text_fields] for fields in normalised]


def too_long(task: Task, texts: Sequence[Sequence[str]]) -> Bools:
    """Return a mask of the rows in which the teacher would look for the sentences that matter."""
    focus = task.working_focus
    return np.array([focus is not None and any(map(focus.is_long, row)) for row in texts], bool)
