"""Defines QuadCal's exceptions, its warnings and the helpers that word them.

Each has a `code`, which is a stable name for the cause, and a `detail`, which says what is wrong. A `hint`
says what to do about it through the API. `params` has the values that a program may need, so that none has to
read the sentences.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self


class QuadCalError(Exception):
    """Serves as the base class of every error that QuadCal raises."""

    code: str

    def __init__(
        self,
        code: str,
        detail: str,
        retry_after: float | None = None,
        *,
        hint: str = "",
        params: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(detail)
        self.retry_after = retry_after  # seconds
        self.code, self.detail, self.hint, self.params = code, detail, hint, dict(params or {})

    def __str__(self) -> str:
        return f"{self.detail} {self.hint}".rstrip()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code, self.detail, self.retry_after), vars(self)

    @cached_property
    def status(self) -> int:
        """Return the HTTP status code of this error. The client sets it to the one that it received."""
        return next(STATUSES[base] for base in type(self).__mro__ if base in STATUSES)


class InvalidInput(QuadCalError, ValueError):
    """Raised when the request is wrong, so that sending it again will not help."""


class TooLarge(QuadCalError):
    """Raised when the request is over a size limit."""


class Unauthorized(QuadCalError):
    """Raised when the key is missing or wrong."""


class Forbidden(QuadCalError):
    """Raised when the caller is not allowed to make this request."""


class TimedOut(QuadCalError):
    """Raised when the client sent its request too slowly, or a wait ran out of time."""


class NotFound(QuadCalError):
    """Raised when a task, version or job does not exist."""


class Conflict(QuadCalError):
    """Raised when what is stored cannot serve this request."""


class Unavailable(QuadCalError):
    """Raised when the model or the store cannot do the work now."""


class Busy(QuadCalError):
    """Raised when a queue is full."""


class UpstreamFailed(QuadCalError):
    """Raised when the server that runs the model gives a response that cannot be used."""


STATUSES: dict[type[QuadCalError], int] = {
    Unauthorized: 401,
    Forbidden: 403,
    NotFound: 404,
    TimedOut: 408,
    Conflict: 409,
    TooLarge: 413,
    InvalidInput: 422,
    Busy: 429,
    QuadCalError: 500,
    UpstreamFailed: 502,
    Unavailable: 503,
}


def error_of(
    status: int, code: str, detail: str, hint: str = "", params: Mapping[str, Any] | None = None
) -> QuadCalError:
    """Return an error of the class that matches an HTTP status."""
    fallback = Unavailable if status == 504 else QuadCalError
    error_class = next((cls for cls, value in STATUSES.items() if value == status), fallback)
    return error_class(code, detail, hint=hint, params=params)


def internal_error() -> QuadCalError:
    return QuadCalError(
        "internal_error", "This is a fault in QuadCal.", hint="The server's log has the traceback."
    )


@dataclass(frozen=True)
class Notice:
    """Describes a warning: the request succeeded, but its caller should know about this."""

    code: str
    detail: str
    hint: str = ""
    params: dict[str, Any] = field(default_factory=dict, hash=False)

    def __str__(self) -> str:
        return f"{self.detail} {self.hint}".rstrip()

    @classmethod
    def of(cls, error: QuadCalError, context: str = "") -> Self:
        """Return an error as a warning. The `context` is a sentence that says what the error led to."""
        return cls(error.code, f"{context} {error.detail}".lstrip(), error.hint, error.params)


def quoted(value: object, limit: int = 60) -> str:
    """Format a user's value for a message: escaped, and truncated if it is long."""
    text = repr(value)
    return text if len(text) <= limit else text[:limit] + "…"


def listed(items: Iterable[str], limit: int = 8) -> str:
    """Join the first `limit` items with commas, and say how many more there are."""
    names = list(items)
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def explain(errors: Sequence[Mapping[str, Any]], root: str = "") -> str:
    """Format Pydantic's validation errors as one line that names each field."""
    messages = []
    for error in map(_without_type_names, errors):
        steps = (f"[{step}]" if isinstance(step, int) else f".{step[:60]}" for step in error["loc"])
        where = (root + "".join(steps)).lstrip(".") or "body"
        if error["type"] == "extra_forbidden":
            messages.append(f"{where}: unknown key")
        elif error["type"] == "missing":
            messages.append(f"{where}: required")
        else:
            problem = error["msg"].removeprefix("Value error, ")
            messages.append(f"{where}: {problem} (got {quoted(error.get('input'))})")
    messages = list(dict.fromkeys(messages))
    return "; ".join(messages[:5]) + (f"; and {len(messages) - 5} more" if len(messages) > 5 else "")


def _without_type_names(error: Mapping[str, Any]) -> Mapping[str, Any]:
    """Remove the steps of a location in which Pydantic names the member of a union that it tried."""
    member = re.compile(r"[a-z-]+\[.*\]|constrained-\w+")
    return {**error, "loc": [step for step in error["loc"] if not member.fullmatch(str(step))]}
