"""Defines the parameters that several routes share."""

from typing import Annotated

from fastapi import Header, Path, Query

from quadcal.api import examples
from quadcal.task.task import TASK_ID_PATTERN

TaskId = Annotated[str, Path(pattern=TASK_ID_PATTERN, openapi_examples=examples.TASK_ID)]
Limit = Annotated[int, Query(ge=1, le=1000)]
IdempotencyKey = Annotated[
    str | None,
    Header(
        min_length=1,
        max_length=255,
        description="A request that repeats this key gets the first one's result, and does nothing more.",
    ),
]
