"""Defines the parameters that several routes share."""

from typing import Annotated

from fastapi import Depends, Header, Path, Query

from quadcal.actor import MAX_NOTE_CHARS, set_note
from quadcal.api import examples
from quadcal.task.task import TASK_ID_PATTERN

TaskId = Annotated[str, Path(pattern=TASK_ID_PATTERN, openapi_examples=examples.TASK_ID)]
Version = Annotated[int | None, Query(ge=1, description="The default is the active version.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
IdempotencyKey = Annotated[
    str | None,
    Header(
        min_length=1,
        max_length=255,
        description="A request that repeats this key gets the first one's result, and does nothing more.",
    ),
]


async def _take_note(
    note: Annotated[
        str | None, Query(max_length=MAX_NOTE_CHARS, description="Why, for the task's record of changes.")
    ] = None,
) -> None:
    set_note(note)


# Every route whose change is recorded has these dependencies.
RECORDED = [Depends(_take_note)]
