"""Who is waiting for the work on this thread. A server sets it, and a scorer reads it."""

from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field

from quadcal.errors import Unavailable


@dataclass(frozen=True)
class Caller:
    bulk: bool = False  # a fit or an evaluation, which gives way to predictions
    gone: Future[None] = field(default_factory=Future)  # done once nobody wants the answer

    def check_waiting(self) -> None:
        if self.gone.done():
            raise Unavailable("abandoned", "The client closed the connection.")


CALLER: ContextVar[Caller] = ContextVar("caller", default=Caller())  # noqa: B039 (it never leaves)
