"""One exception tree. `code` is a stable name for the cause; `detail` says what to do about it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


class QuadCalError(Exception):
    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail


class InvalidInput(QuadCalError):
    """The request is wrong, and sending it again will not help."""


class NotFound(QuadCalError):
    """No such task or version."""


class Conflict(QuadCalError):
    """What is stored cannot serve this request."""


class Unavailable(QuadCalError):
    """The model or the store cannot do the work now."""


class Busy(QuadCalError):
    """The queue is full."""


@dataclass(frozen=True)
class Notice:
    """A warning: the request succeeded, but its caller should know this."""

    code: str
    detail: str


def quoted(value: object, limit: int = 60) -> str:
    """A user's value as it appears in a message: escaped, and cut if long."""
    text = repr(value)
    return text if len(text) <= limit else text[:limit] + "…"


def listed(items: Iterable[str], limit: int = 8) -> str:
    names = list(items)
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def explain(errors: Sequence[Mapping[str, Any]], root: str = "") -> str:
    """Pydantic's validation errors as one line that names each field."""
    messages = []
    for error in errors:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step[:60]}" for step in error["loc"])
        where = (root + "".join(steps)).lstrip(".") or "body"
        if error["type"] == "extra_forbidden":
            messages.append(f"{where}: unknown key")
        elif error["type"] == "missing":
            messages.append(f"{where}: required")
        else:
            problem = error["msg"].removeprefix("Value error, ")
            messages.append(f"{where}: {problem} (got {quoted(error.get('input'))})")
    return "; ".join(messages[:5]) + (f"; and {len(messages) - 5} more" if len(messages) > 5 else "")
