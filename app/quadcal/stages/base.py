"""Defines what every stage of a version has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from quadcal.arrays import Bools, Floats
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.novelty import Novelty
from quadcal.methods.blocks import Blocks
from quadcal.task.prompt import Fields
from quadcal.task.task import Task


@dataclass(frozen=True, kw_only=True)
class Stage(ABC):
    """Holds one predictor of a version, and the gate that decides which rows it leaves to the next."""

    # These are its predictions for the labelled rows that were drawn at random, which are the same rows in
    # every stage. They assume no priors.
    held_out: HeldOut | None = None
    novelty: Novelty | None = None

    @abstractmethod
    def decide(self, probabilities: Floats, priors: Floats | None) -> tuple[Floats, Bools]:
        """Return the stage's probabilities under `priors`, and a mask of the rows that it would defer."""

    @abstractmethod
    def forgetting(self, task: Task, blocks: Blocks, texts: Sequence[Fields]) -> Self:
        """Return the stage without the vectors that it keeps of the inputs with these features and texts."""

    def keeping(self, measured: Bools, marked: Bools) -> Self:
        """Keep only some held-out predictions. The masks are over those in scope and those out of scope."""
        held_out = self.held_out.take(measured) if self.held_out and measured.any() else None
        novelty = self.novelty
        if novelty and novelty.scope:
            scope = novelty.scope.take(measured, marked) if held_out and marked.any() else None
            novelty = replace(novelty, scope=scope)
        return replace(self, held_out=held_out, novelty=novelty)
