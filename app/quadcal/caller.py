"""Describes who is waiting for the work on this thread. A server or a job sets it, and the work reads it."""

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from quadcal.failures import Abandoned

Result = TypeVar("Result")


@dataclass
class Progress:
    """Records how far a job has come."""

    stage: Literal["waiting", "scoring", "fitting", "training", "done"] = "waiting"
    done: int = 0  # The model has scored, or has trained on, this many inputs.
    total: int = 0


@dataclass(frozen=True)
class Caller:
    """Describes the request or job that is waiting for the current work."""

    bulk: bool = False  # This is true for a fit or an evaluation, which gives way to predictions.
    retry_timeout_s: float = 0  # The caller waits this long for an unreachable worker.
    progress: Progress = field(default_factory=Progress)
    # The work reports the memory that it will take to this function, which may raise to refuse it.
    reserve_memory: Callable[[int], None] = lambda size: None
    cancelled: Future[None] = field(default_factory=Future)  # This completes once nobody wants the answer.

    def check_waiting(self) -> None:
        """Raise `Abandoned` if the caller has gone."""
        if self.cancelled.done():
            raise Abandoned("Nobody is waiting for the answer any longer.")


_NEVER_CANCELS = Caller()
CALLER: ContextVar[Caller] = ContextVar("caller", default=_NEVER_CANCELS)

# A client that sends its inputs in batches says where each batch starts among them.
FIRST_INPUT: ContextVar[int] = ContextVar("first_input", default=0)


def position_in(name: str, index: int) -> int:
    """Return the position that messages give an item of the request's list of this name."""
    return index + FIRST_INPUT.get() if name == "inputs" else index


def run_as(caller: Caller, work: Callable[[], Result]) -> Result:
    """Run some work on behalf of another caller, such as a less patient copy of the current one."""
    token = CALLER.set(caller)
    try:
        return work()
    finally:
        CALLER.reset(token)


class _Interrupt(BaseException):
    """Stops a computation. Like KeyboardInterrupt, it passes through `except Exception`."""


def run_interruptibly(work: Callable[[], Result]) -> Result:
    """Run a computation, and stop it at its next Python instruction if the caller goes.

    This reaches into loops of scikit-learn and SciPy, which have no way to be cancelled. The work is
    stopped as by Ctrl-C, so it must only compute: it must hold no lock and write to nothing shared.
    """
    if (caller := CALLER.get()) is _NEVER_CANCELS:
        return work()
    thread, lock, running = ctypes.c_ulong(threading.get_ident()), threading.Lock(), True

    def interrupt(_: object) -> None:
        with lock:
            if running and thread.value != threading.get_ident():
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(_Interrupt))

    try:
        try:
            caller.cancelled.add_done_callback(interrupt)
            caller.check_waiting()
            return work()
        finally:
            with lock:
                running = False
            # An interrupt that was sent just before is raised at the latest by this call, inside the `try`.
            caller.check_waiting()
    except _Interrupt:
        raise Abandoned("Nobody is waiting for the answer any longer.") from None
