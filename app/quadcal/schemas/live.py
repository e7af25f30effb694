"""Defines the bodies about logging, and about the accuracy of the answers that were logged."""

from pydantic import BaseModel, Field

from quadcal.errors import Notice
from quadcal.evaluation.comparison import MAX_CHANGED_ROWS, ChangedRow
from quadcal.evaluation.estimate import Estimate
from quadcal.pipeline.specs import Spec

MAX_DAYS = 3650


class LoggingRequest(Spec):
    share: float = Field(ge=0, le=1, strict=True, description="The share of inputs to keep. 0 ends logging.")
    days: float | None = Field(
        default=None,
        gt=0,
        le=MAX_DAYS,
        strict=True,
        description="How long a row without a label is kept. Default: as before, and 30 at first.",
    )


class LoggingStatus(BaseModel):
    task_id: str
    share: float
    days: float
    n_rows: int = Field(description="The logged rows that are kept now, with or without a label.")
    is_full: bool = Field(description="If true, the pool's limits are reached, and new inputs are not kept.")


class LiveMeasures(BaseModel):
    """Measures the answers that some logged rows got. Each estimate is null until a row has a label."""

    n_rows: int
    n_labelled: int
    n_out_of_scope: int = Field(description='These are "none of these", and count only in `answered_error`.')
    labelled_share: float | None = Field(description="Of the rows that are too recent to have expired.")
    accuracy: Estimate | None = Field(description="For a multilabel task, every label must be right.")
    answered_error: Estimate | None = Field(description="The error among the rows that did not abstain.")
    calibration_error: Estimate | None = Field(description="Expected calibration error, over ten equal bins.")


class _OfTask(BaseModel):
    task_id: str


class Live(LiveMeasures, _OfTask):
    by_version: dict[int, LiveMeasures]
    by_day: dict[str, LiveMeasures] = Field(description="By the date of the prediction in UTC, oldest first.")
    warnings: list[Notice]


class Shadow(BaseModel):
    """Compares a version's answers to logged rows with the answers that those really got."""

    n_rows: int
    n_changed: int
    changed_share: Estimate = Field(description="Of the latest rows, whether or not they have a label.")
    n_labelled: int = Field(description="The rows with a label that the version was not fitted on.")
    n_broken: int
    n_fixed: int
    changed_rows: list[ChangedRow] = Field(
        description=f"At most {MAX_CHANGED_ROWS:,}, the broken ones first."
    )
