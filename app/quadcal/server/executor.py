"""Runs a route's blocking work on a thread, with a bounded queue, and tells the scorer who is waiting."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from anyio import CapacityLimiter
from anyio.to_thread import run_sync
from fastapi import Request

from quadcal import metrics
from quadcal.caller import CALLER, Caller
from quadcal.failures import QueueFull
from quadcal.server.intake import RESERVE_MEMORY

Result = TypeVar("Result")


class BoundedExecutor:
    """Runs work on dedicated threads, so that other requests and health checks never wait behind it."""

    def __init__(self, name: str, max_queue: int, threads: int | None = None, bulk: bool = False) -> None:
        self._max_queue = max_queue
        self._threads = CapacityLimiter(threads or max_queue)
        self._bulk = bulk
        self._in_flight = 0
        metrics.QUEUE.labels(name).set_function(lambda: self._in_flight)

    async def run(self, work: Callable[..., Result], *arguments: Any, watch: Request | None = None) -> Result:
        """Run `work` on a thread and return its result, or raise `QueueFull`.

        If the client of `watch` disconnects, model work that has not begun is dropped.
        """
        if self._in_flight >= self._max_queue:
            detail = f"{self._in_flight} requests are under way, which is the limit (--max-queue)."
            raise QueueFull(detail, hint="Try again soon.")
        reserve = watch.scope.get(RESERVE_MEMORY) if watch is not None else None  # Only bodies have one.
        caller = Caller(self._bulk, reserve_memory=reserve) if reserve else Caller(self._bulk)

        def as_caller() -> Result:
            CALLER.set(caller)  # This affects only this call's copy of the context.
            return work(*arguments)

        self._in_flight += 1
        watcher = asyncio.create_task(_watch_for_disconnect(watch, caller)) if watch is not None else None
        try:
            return await run_sync(as_caller, limiter=self._threads)
        finally:
            self._in_flight -= 1
            if watcher:
                watcher.cancel()


async def _watch_for_disconnect(request: Request, caller: Caller) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    caller.cancelled.set_result(None)
