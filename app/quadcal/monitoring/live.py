"""Writes this process's logged rows to the store, and keeps the gauges of live accuracy up to date."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from quadcal.errors import NotFound, QuadCalError
from quadcal.service.capture import WRITE_INTERVAL_S, write_pending
from quadcal.service.live import update_gauges
from quadcal.service.service import Service
from quadcal.store.base import in_parallel

logger = logging.getLogger(__name__)

_GAUGE_INTERVAL_S = 5.0
# The work grows with a task's rows. It waits this many times its own processor time, up to a limit, so that
# it takes little from predictions.
_PAUSE_FACTOR = 100
_LONGEST_PAUSE_FACTOR = 10


class LiveMonitor:
    def __init__(self, service: Service) -> None:
        self._service, self._stopped = service, threading.Event()
        rounds = (self._write, WRITE_INTERVAL_S), (self._measure, _GAUGE_INTERVAL_S)
        self._threads = [
            threading.Thread(target=self._repeat, args=own, name="live", daemon=True) for own in rounds
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self, expiring: bool = False) -> None:
        self._stopped.set()
        self._write()
        if expiring:  # A command is too short-lived for the hourly clean-up, and measuring also expires rows.
            self._measure()

    def _repeat(self, work: Callable[[], float], interval_s: float) -> None:
        pause = interval_s
        while not self._stopped.wait(pause):
            try:
                pause = min(max(interval_s, _PAUSE_FACTOR * work()), _LONGEST_PAUSE_FACTOR * interval_s)
            except Exception:
                logger.exception("Logging hit a fault")

    def _write(self) -> float:
        return sum(in_parallel(partial(self._timed, write_pending), self._service.pending.task_ids()))

    def _measure(self) -> float:
        return sum(self._timed(update_gauges, task_id) for task_id in list(self._service.pending.watched))

    def _timed(self, work: Callable[[Service, str], None], task_id: str) -> float:
        started = time.thread_time()
        with suppress(QuadCalError):
            try:
                work(self._service, task_id)
            except NotFound:
                self._service.pending.watched.discard(task_id)
        return time.thread_time() - started
