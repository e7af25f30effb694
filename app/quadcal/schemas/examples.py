"""Defines the responses that list a task's labelled rows."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, Field

from quadcal.task.omitted import omitted_if
from quadcal.task.rows import Sampling

_OMITTED_IF_NONE = Field(exclude_if=lambda value: value is None)


class Example(BaseModel):
    row: str = Field(description="The row's name in the report.")
    id: str | int | float | bool | None
    fields: dict[str, str]
    label: str | None
    labels: Annotated[list[str] | None, _OMITTED_IF_NONE] = Field(
        default=None, description="A multilabel task's rows have these in place of `label`."
    )
    history: bool = omitted_if(False, "It came as history.")


class ExampleList(BaseModel):
    items: list[Example]
    next: str | None


class FlatExampleList(BaseModel):
    items: list[dict[str, Any]] = Field(description="The rows, as a fit takes them in `examples`.")
    next: str | None


class FeedbackRow(BaseModel):
    row: str = Field(description="Names the row in the URL that removes it. It never changes.")
    id: str | int | float | bool | None = Field(description="The `id` that the row was sent with.")
    fields: dict[str, str]
    log_probs: Annotated[dict[str, Any] | None, _OMITTED_IF_NONE] = None
    label: str | None = Field(description="The label that the row was sent with.")
    labels: Annotated[list[str] | None, _OMITTED_IF_NONE] = Field(
        default=None, description="A multilabel task's rows have these in place of `label`."
    )
    current_label: str | None = Field(description="That label in the active version, or null if it has none.")
    current_labels: Annotated[list[str] | None, _OMITTED_IF_NONE] = Field(
        default=None, description="Those labels in the active version, unless it cannot use the row."
    )
    earlier_labels: Annotated[list[str] | None, _OMITTED_IF_NONE] = Field(
        default=None, description="Present if the last feedback on this input said otherwise."
    )
    sampling: Sampling
    by: Annotated[str | None, _OMITTED_IF_NONE] = Field(
        default=None, description="The name of the key that sent it."
    )
    received_at: datetime


class FeedbackRowList(BaseModel):
    items: list[FeedbackRow]
    next: str | None
