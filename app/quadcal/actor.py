"""Describes on whose behalf the current work is done: the key that asked for it, and its note."""

from contextvars import ContextVar
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Literal

from quadcal.errors import Forbidden, InvalidInput, NotFound, listed

KeyRole = Literal["admin", "label", "predict", "metrics"]

EVERY_TASK = ("*",)
MAX_NOTE_CHARS = 500


@dataclass(frozen=True)
class Actor:
    name: str | None = None  # There is none on a server without keys, or in a command on a store.
    role: KeyRole = "admin"
    tasks: tuple[str, ...] = EVERY_TASK  # In these patterns, * stands for any characters.
    note: str | None = None

    def reaches(self, task_id: str) -> bool:
        return self.tasks == EVERY_TASK or any(fnmatchcase(task_id, pattern) for pattern in self.tasks)

    def require_visible(self, task_id: str) -> None:
        """Refuse a task that the key may not reach, just as one that does not exist is refused."""
        if not self.reaches(task_id):
            raise unknown_task(task_id)

    def require_own_name(self, task_id: str) -> None:
        """Refuse to make a version under a name that the key may not reach, whether or not it is in use."""
        if not self.reaches(task_id):
            detail = (
                f"This key may not name a task {task_id!r}. Its tasks are: {listed(self.tasks) or 'none'}."
            )
            raise Forbidden(
                "forbidden", detail, hint="Give a task_id that matches.", params={"tasks": self.tasks}
            )

    def own(self, idempotency_key: str) -> str:
        """Return an idempotency key in a form that no key with another name or other tasks can repeat."""
        is_default = self.name in (None, "admin") and self.tasks == EVERY_TASK
        return idempotency_key if is_default else f"{self.name} {self.tasks}\n{idempotency_key}"


_OPERATOR = Actor()
ACTOR: ContextVar[Actor] = ContextVar("actor", default=_OPERATOR)


def set_note(note: str | None) -> None:
    """Give the changes that follow in this context a note for the record."""
    if len(note := (note or "").strip()) > MAX_NOTE_CHARS:
        raise InvalidInput("over_limit", f"note has {len(note):,} characters; the limit is {MAX_NOTE_CHARS}.")
    ACTOR.set(replace(ACTOR.get(), note=note or None))


def unknown_task(task_id: str) -> NotFound:
    hint = "GET /calibrators lists those that exist."
    return NotFound("unknown_task", f"There is no task {task_id!r}.", hint=hint)
