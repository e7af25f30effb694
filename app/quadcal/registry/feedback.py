"""Stores, reads and removes a task's corrected labels, in the order that they arrived."""

import re
import secrets
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from quadcal.registry.serializers import dump_rows, load_rows
from quadcal.store.base import Store
from quadcal.task.rows import Row, Sampling

# The file's name holds the sampling, because earlier releases drop a file whose rows have an unknown key.
_SUFFIXES: dict[Sampling, str] = {"random": ".random.jsonl", "selected": ".jsonl"}

# A row's handle is its batch and its position in the request, which no removal changes.
HANDLE_PATTERN = r"^[0-9a-f]{20}-(0|[1-9][0-9]{0,14})$"
_THREADS = 16


def write_feedback(store: Store, task_id: str, rows: Sequence[Row], sampling: Sampling) -> None:
    # Names sort by time, and need no agreement between replicas.
    batch = f"{time.time_ns() // 1000:014x}{secrets.token_hex(3)}"
    named = (replace(row, where=f"feedback {batch}[{index}]") for index, row in enumerate(rows))
    store.put_feedback(task_id, batch + _SUFFIXES[sampling], dump_rows(named))


def read_feedback(store: Store, task_id: str) -> list[Row]:
    with ThreadPoolExecutor(_THREADS) as pool:
        batches = pool.map(partial(_read, store, task_id), store.feedback_names(task_id))
        return [row for rows in batches for row in rows]


def feedback_after(store: Store, task_id: str, cursor: str | None) -> Iterator[Row]:
    """Yield the rows that came after the one with that handle, even if that one is gone."""
    start = _place(cursor) if cursor else ("", 0)
    names = [name for name in store.feedback_names(task_id) if name >= start[0]]
    with ThreadPoolExecutor(_THREADS) as pool:
        for first in range(0, len(names), _THREADS):
            for rows in pool.map(partial(_read, store, task_id), names[first : first + _THREADS]):
                yield from (row for row in rows if _place(handle(row)) > start)


def remove_feedback(store: Store, task_id: str, row_handle: str) -> bool:
    """Erase one row, and return whether it was there."""
    batch, position = _place(row_handle)
    where = f"feedback {batch}[{position}]"

    def without_row(content: bytes) -> bytes:
        # The other rows stay as they were written, byte for byte.
        found = {index for index, row in enumerate(_rows(content)) if row.where == where}
        return b"".join(line for index, line in enumerate(content.splitlines(True)) if index not in found)

    return any(store.shorten_feedback(task_id, batch + suffix, without_row) for suffix in _SUFFIXES.values())


def handle(row: Row) -> str:
    return re.sub(r"feedback (\w+)\[(\d+)\]", r"\1-\2", row.where)


def received_at(row: Row) -> datetime:
    return datetime.fromtimestamp(int(handle(row)[:14], 16) // 10**6, UTC)


def _place(row_handle: str) -> tuple[str, int]:
    batch, _, position = row_handle.partition("-")
    return batch, int(position)


def _read(store: Store, task_id: str, name: str) -> list[Row]:
    sampling: Sampling = "random" if name.endswith(_SUFFIXES["random"]) else "selected"
    return [replace(row, sampling=sampling) for row in _rows(store.read_feedback(task_id, name) or b"")]


def _rows(content: bytes) -> list[Row]:
    with suppress(ValueError, KeyError, TypeError):  # A file that a crash cut short was never acknowledged.
        return load_rows(content)
    return []
