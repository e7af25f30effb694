"""Defines the bodies of requests. Those that the core serves add their task and version to its specs."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from quadcal.pipeline.specs import (
    DistillSpec,
    EstimateSpec,
    EvaluationSpec,
    FitSpec,
    Input,
    Label,
    OutOfScope,
    PredictSpec,
    RefitSpec,
    ScoreSpec,
    SkipUnlabelled,
    Spec,
)
from quadcal.task.rows import Sampling
from quadcal.task.task import TASK_ID_PATTERN

TaskId = Annotated[str, Field(pattern=TASK_ID_PATTERN)]
Version = Annotated[int | None, Field(ge=1, description="The default is the active version.")]
Activate = Annotated[bool, Field(description="Make predictions use the new version.")]


# A request that reads stored rows scores this many, unless it gives a limit.
ROWS_SCORED = 1000


class FitRequest(FitSpec):
    task_id: TaskId | None = Field(default=None, description="It is generated if left out.")
    activate: Activate = True


class RefitRequest(RefitSpec):
    """Describes a refit. Omitted keys keep their values, but a named method starts from its defaults."""

    version: Version = None
    activate: Activate = True


class DistillRequest(DistillSpec):
    """Describes a student to train on the task's pool."""

    version: Version = None
    activate: Activate = True


class PredictRequest(PredictSpec):
    task_id: TaskId
    inputs: list[Input]
    version: Version = None


class EvaluateRequest(EvaluationSpec):
    version: Version = None
    baseline: int | None = Field(default=None, ge=1, description="Adds `comparison` with this version.")
    limit: int | None = Field(
        default=None, ge=1, description=f"Use this many of the latest logged rows. Default: {ROWS_SCORED:,}."
    )


class EstimateRequest(EstimateSpec):
    version: Version = None


class ScoreRequest(ScoreSpec):
    """Asks for the model's own scores."""


class ActivateRequest(Spec):
    version: int = Field(ge=1, strict=True)
    expected: int | None = Field(
        default=None, ge=1, strict=True, description="Refuse unless this version is the active one."
    )


MAX_ERASED = 10_000


class EraseRequest(Spec):
    """Names the inputs to erase. Every row that has one of them goes."""

    ids: list[Label] = Field(
        default=[],
        max_length=MAX_ERASED,
        description="The `id` that a row was sent with, or a feedback row's `row`.",
    )
    texts: list[str | dict[str, Any]] = Field(
        default=[],
        max_length=MAX_ERASED,
        description="The whole text of a field, in any case and spacing, or an input as an object.",
    )

    @model_validator(mode="after")
    def _check_given(self) -> Self:
        if not (self.ids or self.texts):
            raise ValueError("give ids, texts or both")
        if any(isinstance(each, str) and not each.strip() for each in [*self.ids, *self.texts]):
            raise ValueError("an ID or a text is blank")
        return self


class FeedbackRequest(Spec):
    examples: list[Input] = Field(
        min_length=1, description="Each has its correct label, and an input or the `id` of a logged one."
    )
    sampling: Sampling | None = Field(
        default=None,
        description="All rows are fitted on, but a version's report and guarantees rest only on those that "
        "are said to be a random sample of traffic. Labels of logged inputs count in `live` unless they are "
        "said to be selected.",
    )
    out_of_scope: OutOfScope = None
    skip_unlabelled: SkipUnlabelled = False
    version: Annotated[
        int | None,
        Field(ge=1, description="The version whose label names the rows use. Default: the active one."),
    ] = None


class PoolRequest(Spec):
    inputs: list[Input] = Field(min_length=1, description="Unlabelled texts. Any labels are ignored.")
    version: Version = None


class SuggestRequest(Spec):
    inputs: list[Input] | None = Field(
        default=None, description="Unlabelled inputs, such as those of live traffic. Default: the pool."
    )
    count: int = Field(default=20, ge=1)
    version: Version = None
    limit: int | None = Field(
        default=None, ge=1, description=f"Score this many rows of the pool. Default: {ROWS_SCORED:,}."
    )
    cursor: int | None = Field(
        default=None, ge=0, description="Score the pool from this position on. Default: a random sample."
    )


class LabellingRequest(Spec):
    """Asks for texts of the pool to label."""

    count: int = Field(default=10, ge=1, le=100)
    random_share: float = Field(
        default=0.5,
        ge=0,
        le=1,
        description="The share of random texts. The others are chosen to teach the most.",
    )
    version: Annotated[
        int | None, Field(ge=1, description="The default is the latest draft, or else the active version.")
    ] = None
