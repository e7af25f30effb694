"""A calibrator: a task, the method fitted for it, and the model whose scores it was fitted on."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel, Field

from quadcal.arrays import Floats
from quadcal.errors import Conflict, Notice
from quadcal.evaluation.report import Report
from quadcal.methods.base import Method
from quadcal.methods.registry import METHODS
from quadcal.scoring.base import ModelIdentity
from quadcal.task.labels import Labels
from quadcal.task.prompt import Prompt, Scoring
from quadcal.task.rows import Row
from quadcal.task.task import Kind, Task


@dataclass(frozen=True)
class Calibrator:
    task: Task
    method: Method
    model: ModelIdentity | None  # None when the scores were precomputed

    def check_model(self, current: ModelIdentity) -> None:
        chat = self.task.prompt is not None and self.task.prompt.chat
        if self.model and not self.model.scores_like(current, chat):
            detail = (
                f"This calibrator was fitted on {self.model}, but the server runs {current}, whose scores "
                "differ. Fit it again with POST /calibrators, or run the model it was fitted on."
            )
            raise Conflict("model_mismatch", detail)

    def state(self) -> dict[str, Any]:
        """Plain containers and arrays only, so that it outlives any rename or library upgrade."""
        model = self.model.model_dump() if self.model else None
        return {"task": self.task.model_dump(), "method": self.method.state(), "model": model}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        return cls(
            task=Task(**state["task"]),
            method=METHODS[state["method"]["name"]].from_state(state["method"]),
            model=ModelIdentity(**state["model"]) if state["model"] else None,
        )


@dataclass(frozen=True)
class EstimateSet:
    """What a calibrator was fitted on. It is kept so that a refit needs no upload and no model."""

    rows: list[Row]
    arrays: dict[str, Floats]  # by name, each with an entry for every row


class Summary(BaseModel):
    """What a fit tells its caller."""

    kind: Kind
    method: str
    options: dict[str, Any]
    chosen: dict[str, Any] = Field(description="The settings that the method arrived at.")
    labels: list[str]
    label_words: Labels
    n_examples: int = Field(description="Rows in the estimate set, which leaves out demonstrations.")
    model: ModelIdentity | None
    prompt: Prompt | None
    scoring: Scoring
    seed: int
    created_at: datetime
    warnings: list[Notice]
    report: Report | None = Field(description="Null when no example has a label.")


@dataclass(frozen=True)
class Fit:
    calibrator: Calibrator
    estimate_set: EstimateSet
    summary: Summary
