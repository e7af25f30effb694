"""Holds logged inputs in memory, so that a prediction never waits for the store."""

import threading
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from quadcal import metrics
from quadcal.limits import MB
from quadcal.registry.log import NewRow, Record
from quadcal.registry.log_files import Entry
from quadcal.registry.logged import Given
from quadcal.task.rows import Batch, digest_of
from quadcal.task.task import Task

# While the store is slow or down, rows beyond this much memory are dropped.
MAX_BYTES = 64 * MB
_ROW_BYTES = 600


class PendingRow(NamedTuple):
    line: bytes
    content: str
    id: str | int | float | None
    given: Given


@dataclass
class _OpenBatch:
    """Collects one version's rows."""

    id: str = field(default_factory=Batch.new_id)
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    rows: list[PendingRow] = field(default_factory=list)

    def closed(self, version: int) -> list[NewRow]:
        batch = Batch(self.id, "logged", self.labels, version=version, listed=True)
        return [
            NewRow(Record(batch, Entry(index, digest_of(line), content, own_id, given=given)), line)
            for index, (line, content, own_id, given) in enumerate(self.rows)
        ]


class PendingRows:
    def __init__(self) -> None:
        self._open: dict[str, dict[int, _OpenBatch]] = defaultdict(lambda: defaultdict(_OpenBatch))
        self._unwritten: dict[str, list[NewRow]] = {}  # An attempt to write these has failed.
        self._size, self._lock = 0, threading.Lock()
        self.watched: set[str] = set()  # The live accuracy of these tasks belongs in the metrics.

    def add(self, task_id: str, version: int, task: Task, names: set[str], rows: list[PendingRow]) -> None:
        """Hold rows whose answers use these names of the task's labels."""
        size = sum(len(row.line) + _ROW_BYTES for row in rows)
        with self._lock:
            if self._size + size > MAX_BYTES:
                metrics.LOGGED.labels("dropped").inc(len(rows))
                return
            batch, self._size = self._open[task_id][version], self._size + size
            batch.labels |= {name: task.label_ids[name] for name in names}
            batch.rows += rows

    def task_ids(self) -> list[str]:
        with self._lock:
            return list({*self._open, *self._unwritten})

    def take(self, task_id: str) -> list[NewRow]:
        with self._lock:
            rows, batches = self._unwritten.pop(task_id, []), self._open.pop(task_id, {})
        rows += (row for version, batch in batches.items() for row in batch.closed(version))
        with self._lock:
            self._size -= _size_of(rows)
        return rows

    def put_back(self, task_id: str, rows: list[NewRow]) -> None:
        with self._lock:
            self._unwritten[task_id], self._size = rows, self._size + _size_of(rows)


def _size_of(rows: list[NewRow]) -> int:
    return sum(len(row.line) + _ROW_BYTES for row in rows)
