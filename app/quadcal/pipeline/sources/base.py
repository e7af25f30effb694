"""Defines a source of features: a model, and the way in which it reads a task's rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from quadcal.arrays import Bools
from quadcal.methods.blocks import Blocks
from quadcal.pipeline.model import ModelClient, call_with_retries
from quadcal.scoring.base import EmbeddingQuery, ModelIdentity, Scorer
from quadcal.settings import PAIR_ROLES, Role
from quadcal.task.prompt import Fields
from quadcal.task.task import Task


class Computed(NamedTuple):
    """Holds what a source gives for some inputs."""

    blocks: Blocks
    censored: Bools | None = None  # It is true where a label's score is not exact.


class Source(ABC):
    """Turns inputs into blocks of features. The defaults suit a helper model that reads the fields alone."""

    # A version keeps the source's model under this name, which is also its key in the version's description.
    name: ClassVar[str]
    title: ClassVar[str]
    role: ClassVar[Role]
    blocks: ClassVar[frozenset[str]]
    most_rows: ClassVar[int | None] = None  # In a large fit, it reads only so many of the first rows.

    def suits(self, task: Task) -> bool:
        return True

    def reading(self, task: Task) -> object:
        """Return all of the task that a row's features depend on, apart from how its texts are prepared."""
        return task.text_fields

    def alike(self, task: Task, fitted_on: ModelIdentity, current: ModelIdentity) -> bool:
        """Return whether the two models give this task the same features."""
        return fitted_on.scores_like(current, chat=False)

    def offered(self, scorer: Scorer, like: ModelIdentity | None) -> ModelIdentity:
        """Return the model that the scorer runs in the place of `like`, or raise `NoEncoder`."""
        second = ["a"] if self.role in PAIR_ROLES else None
        return scorer.embed(EmbeddingQuery.of(self.role, like, ["a"], second)).model

    def choose(self, client: ModelClient, inputs: Sequence[Fields]) -> None:  # noqa: B027
        """Settle on the model that suits these inputs, if the source has several and the client has none."""

    def settle(self, client: ModelClient, blocks: frozenset[str]) -> frozenset[str]:
        """Have the client know the source's model, and return those of the blocks that it can give."""
        if self.name not in client.models:
            client.check_model(call_with_retries(self.offered, client.scorer, None), self.name)
        return blocks

    @abstractmethod
    def compute(
        self, client: ModelClient, inputs: Sequence[Fields], missing: frozenset[str], known: Blocks
    ) -> Computed:
        """Return those `missing` blocks that the model can give. `known` has others of the same inputs."""
