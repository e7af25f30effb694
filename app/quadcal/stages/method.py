"""Defines the stage that answers with a fitted method."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from quadcal.arrays import Bools, Floats
from quadcal.evaluation.certainty import SurestAnswers
from quadcal.evaluation.correction import Correction
from quadcal.evaluation.priors import shifted
from quadcal.methods.base import Method
from quadcal.methods.blocks import SCORES, Blocks
from quadcal.stages.base import Stage
from quadcal.task.prompt import Fields
from quadcal.task.task import Task


@dataclass(frozen=True)
class MethodStage(Stage):
    """Applies a method to the features of the language model and the helper models. It defers no row."""

    method: Method
    shares: Floats = field(default_factory=lambda: np.empty(0))  # The method assumes these class shares.
    correction: Correction | None = None  # It is None unless selected rows were fitted on.
    surest: SurestAnswers | None = None  # It is None unless the fit had only label scores to go by.

    @cached_property
    def blocks_read(self) -> frozenset[str]:
        return frozenset([*self.method.reads(), *([self.novelty.block] if self.novelty else [])])

    @cached_property
    def blocks_first(self) -> frozenset[str]:
        """Return the blocks that every row needs. The others are for the rows that pass the method's gate."""
        return frozenset([*self.method.reads_first(), *([self.novelty.block] if self.novelty else [])])

    def probabilities(self, blocks: Blocks) -> Floats:
        """Return the probabilities for traffic that has the stage's own class shares."""
        found = self.method.predict_proba(self.method.matrix(blocks))
        found = self.correction.apply(found) if self.correction else found
        return self.surest.apply(blocks[SCORES], found) if self.surest else found

    def decide(self, probabilities: Floats, priors: Floats | None) -> tuple[Floats, Bools]:
        return shifted(probabilities, self.shares, priors), np.zeros(len(probabilities), bool)

    def forgetting(self, task: Task, blocks: Blocks, texts: Sequence[Fields]) -> Self:
        novelty = self.novelty
        if novelty and novelty.block in blocks:
            novelty = novelty.forgetting(blocks[novelty.block])
        return replace(self, method=self.method.forgetting(blocks), novelty=novelty)
