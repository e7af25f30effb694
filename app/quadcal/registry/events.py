"""Keeps the record of who changed a task, and when. It is outside the task's folder, and outlives the task.

_events/<task_id>/<ID>.json     one event, whose ID begins with its time
"""

import logging
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from quadcal.actor import ACTOR
from quadcal.errors import Conflict, NotFound, Notice, Unavailable
from quadcal.logs import fields
from quadcal.registry.history import History
from quadcal.registry.manifest import Lineage, Making
from quadcal.store.base import EVENTS, Store, in_parallel
from quadcal.task.rows import Batch, time_of

logger = logging.getLogger(__name__)

EVENT_ID_PATTERN = r"^[0-9a-f]{20}$"

Action = Literal[
    Making, "activate", "logging", "erase", "delete", "delete_version", "delete_feedback", "delete_pool"
]
# No detail is text, so none can quote a user's rows.
Detail = bool | int | float | list[int] | None


class Event(BaseModel):
    id: str
    at: datetime
    by: str | None = Field(description="The name of the key. Null if none was needed.")
    action: Action
    note: str | None
    version: int | None = Field(description="The version that was made, activated or deleted.")
    details: dict[str, Detail]


class EventList(BaseModel):
    items: list[Event]
    next: str | None = Field(description="Pass it as `cursor` for the next page.")
    warnings: list[Notice]


def record(
    store: Store,
    task_id: str,
    action: Action,
    version: int | None = None,
    event_id: str | None = None,
    **details: Detail,
) -> None:
    """Record what the current actor has just done. Recording it again under one `event_id` adds nothing."""
    actor, name = ACTOR.get(), event_id or Batch.new_id()
    who = {"by": actor.name, "note": actor.note}
    save(
        store, task_id, Event(id=name, at=_time(name), action=action, version=version, details=details, **who)
    )


def of_version(version: int, lineage: Lineage) -> Event | None:
    """Return the event that made a version, unless the version is older than the record."""
    if not (lineage.event and lineage.action):
        return None
    details = {
        "parent": lineage.parent,
        "active": lineage.activation_count is not None,
        "draft": lineage.draft,
    }
    who = {"by": lineage.by, "note": lineage.note}
    name = lineage.event
    return Event(id=name, at=_time(name), action=lineage.action, version=version, details=details, **who)


def save(store: Store, task_id: str, event: Event) -> None:
    try:
        store.folder(EVENTS, task_id).put(f"{event.id}.json", event.model_dump_json().encode())
    except Unavailable as error:  # The change has been made, and a delete has to work on a full disk.
        known = event.model_dump(include={"by", "action", "version"})
        logger.error("A change was not recorded", extra=fields(task=task_id, **known, cause=error.detail))


def page(history: History, cursor: str, limit: int) -> EventList:
    folder = history.store.folder(EVENTS, history.task_id)
    stored = {
        own for name in folder.names() if re.fullmatch(EVENT_ID_PATTERN, own := name.removesuffix(".json"))
    }
    if not stored:
        history.require()
    # A version is written before its event, and stands in for one that a crash has lost.
    made = {}
    for version in history.versions:
        with suppress(Conflict, NotFound):
            if event := of_version(version, history.info(version).lineage):
                made[event.id] = event

    def read(name: str) -> Event | None:
        with suppress(ValidationError):
            return made.get(name) or Event.model_validate_json(folder.read(f"{name}.json") or b"")
        return None

    names = sorted(name for name in stored | made.keys() if name > cursor)
    events = in_parallel(read, names[:limit])
    damaged = (folder.path(f"{name}.json") for name, event in zip(names, events) if event is None)
    return EventList(
        items=list(filter(None, events)),
        next=names[limit - 1] if names[limit:] else None,
        warnings=[Notice("event_damaged", f"The stored file {path} is damaged.") for path in damaged],
    )


def _time(event_id: str) -> datetime:
    return datetime.fromtimestamp(time_of(event_id) / 1e6, UTC)
