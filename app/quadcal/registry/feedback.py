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

from quadcal.errors import Conflict
from quadcal.registry.stored_task import dump_rows, load_rows
from quadcal.store.base import FEEDBACK, Store
from quadcal.task.rows import Row, Sampling

# The file's name holds the sampling, because earlier releases drop a file whose rows have an unknown key.
_SUFFIXES: dict[Sampling, str] = {"random": ".random.jsonl", "selected": ".jsonl"}

# A row's handle is its batch and its position in the request, which no removal changes.
HANDLE_PATTERN = r"^[0-9a-f]{20}-(0|[1-9][0-9]{0,14})$"
# A batch alone names a damaged file, whose rows cannot be told apart.
REMOVABLE_PATTERN = r"^[0-9a-f]{20}(-(0|[1-9][0-9]{0,14}))?$"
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
    """Erase one row, or a damaged file that is named by its batch alone. Return whether it was there."""
    if "-" not in row_handle:
        return any(_erase_if_damaged(store, task_id, row_handle + suffix) for suffix in _SUFFIXES.values())
    batch, position = _place(row_handle)
    where = f"feedback {batch}[{position}]"

    def without_row(name: str, content: bytes) -> bytes:
        # The other rows stay as they were written, byte for byte.
        found = {index for index, row in enumerate(_rows(task_id, name, content)) if row.where == where}
        return b"".join(line for index, line in enumerate(content.splitlines(True)) if index not in found)

    names = [batch + suffix for suffix in _SUFFIXES.values()]
    return any(store.shorten_feedback(task_id, name, partial(without_row, name)) for name in names)


def handle(row: Row) -> str:
    return re.sub(r"feedback (\w+)\[(\d+)\]", r"\1-\2", row.where)


def received_at(row: Row) -> datetime:
    return datetime.fromtimestamp(int(handle(row)[:14], 16) // 10**6, UTC)


def _place(row_handle: str) -> tuple[str, int]:
    batch, _, position = row_handle.partition("-")
    return batch, int(position)


def _read(store: Store, task_id: str, name: str) -> list[Row]:
    sampling: Sampling = "random" if name.endswith(_SUFFIXES["random"]) else "selected"
    if (content := store.read_feedback(task_id, name)) is None:
        return []  # It has just been removed.
    return [replace(row, sampling=sampling) for row in _rows(task_id, name, content)]


def _erase_if_damaged(store: Store, task_id: str, name: str) -> bool:
    try:
        _read(store, task_id, name)
    except Conflict:
        store.erase_feedback(task_id, name)
        return True
    return False


def _rows(task_id: str, name: str, content: bytes) -> list[Row]:
    with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
        rows = load_rows(content)
        if content.endswith(b"\n") and all(map(_is_sound, rows)):
            return rows
    detail = (
        f"The stored file {task_id}/{FEEDBACK}/{name} is damaged. Restore it from a backup. To give up its "
        f"rows, remove it or send DELETE /calibrators/{task_id}/feedback/rows/{name.partition('.')[0]}."
    )
    raise Conflict("feedback_damaged", detail)


def _is_sound(row: Row) -> bool:
    texts = [*row.fields.values(), *([row.label] if row.labels is None else row.labels)]
    return bool(row.batch) and all(isinstance(text, str) for text in texts)
