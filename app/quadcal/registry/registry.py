"""Finds the version that serves a request, and keeps what that takes in bounded caches."""

import re
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cachetools import LRUCache

from quadcal import metrics, traffic
from quadcal.actor import ACTOR
from quadcal.errors import Busy, Conflict, InvalidInput, Unavailable, UpstreamFailed, quoted
from quadcal.limits import MB
from quadcal.registry.history import History, VersionInfo
from quadcal.scoring.base import ModelIdentity, Scorer
from quadcal.store.base import Store
from quadcal.task.task import TASK_ID_PATTERN

if TYPE_CHECKING:
    from quadcal.calibrator import Calibrator

_MAX_TASKS = 10_000
# A prediction waits this long for a new listing, unless the store failed within the last few seconds.
_WAIT_S, _FAILING_S = 1.0, 3.0
# An unreachable scorer is not asked again for this long, so that a list of tasks waits for it only once.
_SCORER_PAUSE_S = 5
# The memory that a calibrator takes beyond its arrays.
_OVERHEAD_BYTES = 50_000


@dataclass
class _CachedHistory:
    history: History
    read_at: float
    failed_at: float = -float("inf")
    refresh: Future[History] | None = None
    wait_until: float = 0


class Registry:
    def __init__(self, store: Store, scorer: Scorer | None, max_mb: int) -> None:
        self._store, self._scorer = store, scorer
        self._histories: LRUCache[str, _CachedHistory] = LRUCache(_MAX_TASKS)
        # The key has the checksum, so a folder replaced under a running server is never answered from memory.
        self._calibrators: LRUCache[tuple[str, str], tuple[Calibrator, int]] = LRUCache(
            max_mb * MB, lambda entry: min(entry[1], max_mb * MB)
        )
        self._teachers: LRUCache[str, tuple[bool, float]] = LRUCache(_MAX_TASKS)
        self._lock = threading.Lock()
        self._loading = [threading.Lock() for _ in range(64)]
        self._refreshing = ThreadPoolExecutor(32, thread_name_prefix="refresh")
        self._scorer_paused_until = 0.0

    def serving_version(
        self, history: History, version: int | None = None, *, remembered: bool = False, strict: bool = False
    ) -> VersionInfo:
        """Return the named version, or else the fit of the active one that was made on this server's model.

        The scorer is asked which model it runs only if the active version has several fits. With
        `remembered`, the last choice is reused without asking. If the scorer is unreachable, the last choice
        is returned, or else the fit that has a student, or the newest. With `strict`, that is an error.
        """
        if version is not None:
            return history.info(version)
        if not (fits := history.active):
            history.require()
            body, path = f'{{"version": {history.versions[-1]}}}', f"/calibrators/{history.task_id}/active"
            hint = f"Name one, or PUT {body} to {path}."
            raise Conflict("no_active_version", f"No version of {history.task_id!r} is active.", hint=hint)
        if len(fits) == 1 or (scorer := self._scorer) is None:
            return fits[0]
        if strict or not (
            (remembered and history.last_served) or time.monotonic() < self._scorer_paused_until
        ):
            try:
                current = scorer.identity()
                # The manifest shows which fits are likely, so that the others need seldom be loaded.
                likely = sorted(fits, key=lambda fit: _unlikeness(fit, current))
                working = (fit for fit in likely if self.runs(self.calibrator(history, fit)))
                history.last_served = next(working, fits[0])
            except (Unavailable, UpstreamFailed, Busy):
                if strict:
                    raise
                self._scorer_paused_until = time.monotonic() + _SCORER_PAUSE_S
        history.last_served = history.last_served or max(fits, key=lambda fit: (fit.has_student, fit.version))
        return history.last_served

    def runs(self, calibrator: "Calibrator") -> bool:
        """Return whether this server has the models that the calibrator's predictions read."""
        # This imports the methods, which takes seconds. Listing the versions does not need them.
        from quadcal.pipeline.compatibility import works_on

        return works_on(calibrator, self._scorer)

    def can_defer(self, info: VersionInfo, calibrator: "Calibrator", ask_again: bool = False) -> bool:
        """Return whether this server runs a student's teacher. An unreachable scorer is taken to."""
        with self._lock:
            can, until = self._teachers.get(info.checksum, (True, 0.0))
        if ask_again or until < time.monotonic():
            with suppress(Unavailable, UpstreamFailed, Busy):
                can = self.runs(calibrator)
            with self._lock:
                self._teachers[info.checksum] = (
                    can,
                    float("inf") if can else time.monotonic() + _SCORER_PAUSE_S,
                )
        return can

    def history(self, task_id: str) -> History:
        """Return the task's history as the store has it now."""
        if not re.fullmatch(TASK_ID_PATTERN, task_id):
            detail = f"task_id must match {TASK_ID_PATTERN}, not be {quoted(task_id)}."
            raise InvalidInput("invalid_request", detail)
        ACTOR.get().require_visible(task_id)
        started = time.monotonic()
        listing = self._store.listing(task_id)
        with self._lock:
            cached = self._histories.get(task_id)
            history = cached.history if cached else History(self._store, task_id, listing)
            if cached and history.listing != listing:
                history = History(self._store, task_id, listing)
                history.reuse_from(cached.history)
            if not history.versions:
                self._forget(task_id)
            elif cached is None or cached.read_at <= started:
                self._histories[task_id] = _CachedHistory(history, started)
        return history

    def recent_history(self, task_id: str, version: int | None) -> History:
        """Return a history that is at most a moment old, or the last known one while the store fails."""
        ACTOR.get().require_visible(task_id)
        with self._lock:
            cached = self._histories.get(task_id)
        if cached is None or (version and version not in cached.history.versions):
            return self.history(task_id)
        if not self._store.refresh_s:
            return self._refresh(cached)
        with self._lock:
            if (now := time.monotonic()) - max(cached.read_at, cached.failed_at) < self._store.refresh_s:
                return cached.history
            if cached.refresh is None or cached.refresh.done():
                # A store that has just failed is tried again, but nobody waits for it.
                cached.wait_until = now + (_WAIT_S if now - cached.failed_at > _FAILING_S else 0)
                cached.refresh = self._refreshing.submit(self._refresh, cached)
            refresh = cached.refresh
        with suppress(TimeoutError):
            return refresh.result(max(cached.wait_until - now, 0))
        return cached.history

    def calibrator(self, history: History, info: VersionInfo) -> "Calibrator":
        key = history.task_id, info.checksum
        with self._lock:
            entry = self._calibrators.get(key)
        metrics.CACHE.labels("calibrator", "hit" if entry else "miss").inc()
        if entry is None:
            # A student is large, so requests that arrive together wait for one copy.
            with self._loading[hash(key) % len(self._loading)]:
                with self._lock:
                    entry = self._calibrators.get(key)
                if entry is None:
                    stored = history.open(info.version)
                    entry = stored.calibrator(), stored.size + _OVERHEAD_BYTES
                with self._lock:
                    self._calibrators[key] = entry
                    metrics.LOADED_BYTES.set(self._calibrators.currsize)
        return entry[0]

    def _refresh(self, cached: _CachedHistory) -> History:
        try:
            return self.history(cached.history.task_id)
        except Unavailable:
            metrics.STALE.inc()
            cached.failed_at = time.monotonic()
            return cached.history

    def _forget(self, task_id: str) -> None:
        if self._histories.pop(task_id, None):
            for key in [key for key in self._calibrators if key[0] == task_id]:
                del self._calibrators[key]
            metrics.LOADED_BYTES.set(self._calibrators.currsize)
            traffic.remove_task_series(task_id)


def _unlikeness(fit: VersionInfo, current: ModelIdentity) -> tuple[bool, bool]:
    """Rank the fits that would work first, and among those the ones in the very same precision."""
    model = fit.model or current
    return not model.scores_like(current, False), model.dtype != current.dtype
