"""Keeps a task's unlabelled texts, each once and in the order of arrival, and a teacher's answers to them."""

import hashlib
import io
import json
import random
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np

from quadcal.arrays import Floats
from quadcal.errors import Busy, Conflict, InvalidInput, NotFound, Unavailable
from quadcal.limits import MB, Limits
from quadcal.registry.pool_state import (
    PARALLEL,
    Part,
    PoolState,
    damaged,
    latest_number,
    latest_state,
    new_part_name,
)
from quadcal.store.base import PoolFolder, Store
from quadcal.task.rows import Row

Result = TypeVar("Result")

# A part, like the tail, holds at most this much, unless a single row is larger.
_PART_ROWS, _PART_BYTES = 2000, MB
_ATTEMPTS = 20
_KEPT_TEACHERS = 2
_ANSWERS_NAME = re.compile(r"[0-9a-f]+-([0-9a-f]+)\.npz")
# Racing is safe but wasteful, so the threads of one process take turns.
_LOCKS = [threading.Lock() for _ in range(32)]


def row_digest(row: Row) -> str:
    """Return 32 hexadecimal digits that depend on the row's fields alone, in whatever order."""
    return hashlib.sha256(json.dumps(sorted(row.fields.items())).encode()).hexdigest()[:32]


def pool_size(store: Store, task_id: str) -> int:
    return _read(store, task_id, lambda state: state.n_rows)


def read_pool(store: Store, task_id: str) -> list[Row]:
    """Return every row, oldest first. Each has the fields of the version that it was added for."""
    return _read(
        store, task_id, lambda state: [_row(state, *found) for found in state.lines(range(state.n_rows))]
    )


def read_some(
    store: Store, task_id: str, choose: Callable[[int], Iterable[int]], max_bytes: int
) -> tuple[int, dict[int, Row]]:
    """Return the pool's size, and the rows at the positions that `choose` gives for that size.

    The rows end early if they would take over `max_bytes`, but the first is always returned.
    """

    def read(state: PoolState) -> tuple[int, dict[int, Row]]:
        rows: dict[int, Row] = {}
        left = max_bytes
        for position, line in state.lines(choose(state.n_rows)):
            if (left := left - len(line)) < 0 and rows:
                break
            rows[position] = _row(state, position, line)
        return state.n_rows, rows

    return _read(store, task_id, read)


def add_to_pool(store: Store, task_id: str, rows: Iterable[Row], limits: Limits) -> tuple[int, int]:
    """Add all of the rows that the pool lacks, or none. Return how many they were, and the pool's size."""
    addition = _Addition(rows, limits)
    return _change(store, task_id, addition.attempt, addition.erase_unused)


def require_room(store: Store, task_id: str, rows: Iterable[Row], limits: Limits) -> None:
    """Refuse rows that would take the pool past its limits. The task need not exist yet."""
    _read(store, task_id, _Addition(rows, limits).tail_and_fresh)


def clear_pool(store: Store, task_id: str) -> None:
    """Erase the rows and the answers, even if they are damaged."""

    def attempt(folder: PoolFolder) -> PoolState | None:
        number = latest_number(folder) + 1
        if not PoolState(folder, number, generation=number).publish():
            return None
        return latest if (latest := latest_state(folder)).generation >= number else None

    _change(store, task_id, attempt, lambda _: None)


def read_answers(store: Store, task_id: str, teacher: str) -> dict[str, Floats]:
    """Return the answers that are stored for the calibrator with this checksum, by `row_digest`."""

    def read(state: PoolState) -> dict[str, Floats]:
        paths = [path for path, owner in _answer_files(state) if owner == teacher]
        with ThreadPoolExecutor(PARALLEL) as threads:
            files = threads.map(state.folder.read, paths)
            return {digest: answer for content in files for digest, answer in _load_answers(content or b"")}

    return _read(store, task_id, read)


def write_answers(store: Store, task_id: str, teacher: str, answers: Mapping[str, Floats]) -> None:
    """Add answers, all of one shape, to those of the teacher, and erase those of older teachers.

    Nothing is kept if the pool is empty, or if it is cleared or its task deleted meanwhile.
    """
    name = f"{time.time_ns() // 1000:014x}{secrets.token_hex(3)}-{teacher}.npz"
    if not _ANSWERS_NAME.fullmatch(name):
        raise ValueError("teacher must be a checksum in hexadecimal digits.")
    state = _read(store, task_id, lambda state: state)
    if not (answers and state.n_rows):
        return
    file = io.BytesIO()
    values = np.stack(list(answers.values()))
    np.savez(file, digests=np.array(list(answers), dtype=np.bytes_), answers=values, allow_pickle=False)
    try:
        state.folder.put(f"{state.contents}/answers/{name}", file.getvalue())
    finally:
        if not state.folder.erase_if_deleted() and latest_state(state.folder).generation != state.generation:
            state.folder.erase(state.contents)
    files = _answer_files(state)
    # This teacher comes first even if another replica's clock is ahead.
    kept = list(dict.fromkeys([teacher, *(owner for _, owner in reversed(files))]))[:_KEPT_TEACHERS]
    for path, owner in files:
        if owner not in kept:
            state.folder.erase(path)


class _Addition:
    """Adds rows to whichever state is the latest. A second attempt reuses what the first read and wrote."""

    def __init__(self, rows: Iterable[Row], limits: Limits) -> None:
        self._limits, self._added = limits, 0
        self._published: PoolState | None = None
        self._lines: dict[str, bytes] = {}
        for row in rows:
            self._lines.setdefault(row_digest(row), _line(row))
        self._duplicates: dict[Part, set[str]] = {}
        self._written: dict[tuple[int, tuple[bytes, ...]], Part] = {}
        self._owners: dict[str, PoolState] = {}  # This maps each new part to the state that it was made for.

    def attempt(self, folder: PoolFolder) -> PoolState | None:
        state = latest_state(folder)
        try:
            tail, fresh = self.tail_and_fresh(state)
            if not fresh:
                # A state whose number had been used and erased is published without error, but is never read.
                if self._published and not _extends(state, self._published):
                    self._added = 0
                return state
        except Conflict:
            if latest_number(folder) == state.number:
                raise
            return None  # The parts may have been erased by a clearing.
        following = replace(state, number=state.number + 1, tail=[*state.tail, *fresh.values()])
        if len(following.tail) > _PART_ROWS or sum(map(len, following.tail)) > _PART_BYTES:
            # The tail gets a part of its own, so that the new rows' parts can follow any other tail too.
            with ThreadPoolExecutor(PARALLEL) as threads:
                parts = threads.map(lambda own: self._part(state, own), [*_split(tail), *_split(fresh)])
                following = replace(following, parts=[*state.parts, *parts], tail=[])
        if not following.publish():
            return None
        self._added, self._published = len(fresh), following
        return following if latest_number(folder) == following.number else None

    def tail_and_fresh(self, state: PoolState) -> tuple[dict[str, bytes], dict[str, bytes]]:
        """Return the state's newest rows, and those that it lacks. Refuse those if they would not fit."""
        lines = enumerate(state.tail, state.n_rows - len(state.tail))
        tail = {row_digest(_row(state, position, line)): line for position, line in lines}
        if fresh := self._missing_from(state, tail):
            size = state.n_bytes + sum(map(len, fresh.values()))
            self._limits.check("max_pool_rows", state.n_rows + len(fresh), "The pool would hold {} rows")
            self._limits.check("max_pool_mb", -(-size // MB), "The pool would take {} MB")
        return tail, fresh

    def erase_unused(self, latest: PoolState) -> tuple[int, int]:
        """Erase the parts of attempts that failed. Return how many rows were added, and the pool's size."""
        for name in self._owners.keys() - {part.name for part in latest.parts}:
            self._owners[name].erase_part(name)
        return self._added, latest.n_rows

    def _missing_from(self, state: PoolState, tail: Mapping[str, bytes]) -> dict[str, bytes]:
        unread = [part for part in state.parts if part not in self._duplicates]
        with ThreadPoolExecutor(PARALLEL) as threads:
            found = threads.map(lambda part: self._lines.keys() & state.digests(part), unread)
            self._duplicates.update(zip(unread, found))
        present = set(tail).union(*(self._duplicates[part] for part in state.parts))
        return {digest: line for digest, line in self._lines.items() if digest not in present}

    def _part(self, state: PoolState, lines: Mapping[str, bytes]) -> Part:
        if (key := (state.generation, tuple(lines.values()))) not in self._written:
            self._owners[name := new_part_name()] = state
            self._written[key] = state.write_part(name, key[1], list(lines))
        return self._written[key]


def _extends(state: PoolState, earlier: PoolState) -> bool:
    """Return whether the state starts with the parts and the tail of an earlier one."""
    if state.n_rows < earlier.n_rows or list(state.parts[: len(earlier.parts)]) != list(earlier.parts):
        return False
    positions = range(earlier.n_rows - len(earlier.tail), earlier.n_rows)
    return [line for _, line in state.lines(positions)] == list(earlier.tail)


def _read(store: Store, task_id: str, read: Callable[[PoolState], Result]) -> Result:
    """Read from the latest state, and start again if its files are erased meanwhile."""
    folder = store.pool(task_id)
    while True:
        state = latest_state(folder) if folder.has_task else PoolState(folder)
        try:
            return read(state)
        except Conflict:
            if (folder := store.pool(task_id)) == state.folder and latest_number(folder) == state.number:
                raise


def _change(
    store: Store,
    task_id: str,
    attempt: Callable[[PoolFolder], PoolState | None],
    finish: Callable[[PoolState], Result],
) -> Result:
    """Repeat `attempt` until it returns the latest state. `finish` gets that state, even after a failure."""
    folder = store.pool(task_id)
    gone = NotFound("unknown_task", f"The task {task_id!r} has just been deleted.")
    if not folder.has_task:
        raise gone
    try:
        with _LOCKS[hash(task_id) % len(_LOCKS)]:
            for count in range(_ATTEMPTS):
                if state := attempt(folder):
                    state.erase_earlier()
                    return finish(state)
                time.sleep(random.uniform(0, 0.02 * count))
        raise Busy("pool_busy", "Other requests kept changing this pool. Try again soon.")
    except (Busy, InvalidInput):
        with suppress(Conflict, Unavailable):
            finish(latest_state(folder))
        raise
    finally:
        if folder.erase_if_deleted():
            raise gone


def _split(lines: Mapping[str, bytes]) -> Iterator[dict[str, bytes]]:
    part: dict[str, bytes] = {}
    size = 0
    for digest, line in lines.items():
        if part and (len(part) == _PART_ROWS or size + len(line) > _PART_BYTES):
            yield part
            part, size = {}, 0
        part[digest], size = line, size + len(line)
    if part:
        yield part


def _line(row: Row) -> bytes:
    data = {"fields": row.fields} | ({} if row.id is None else {"id": row.id})
    return json.dumps(data, ensure_ascii=False).encode(errors="replace") + b"\n"


def _row(state: PoolState, position: int, line: bytes) -> Row:
    try:
        data = json.loads(line)
        return Row(f"pool[{position}]", data["fields"], id=data.get("id"))
    except (ValueError, KeyError, TypeError):
        raise damaged(state.folder, state.file_of(position)) from None


def _answer_files(state: PoolState) -> list[tuple[str, str]]:
    """Return the path and the teacher of each file of answers, oldest first."""
    folder = f"{state.contents}/answers"
    names = sorted(state.folder.names(folder)) if state.n_rows else []
    return [(f"{folder}/{name}", found[1]) for name in names if (found := _ANSWERS_NAME.fullmatch(name))]


def _load_answers(content: bytes) -> Sequence[tuple[str, Floats]]:
    # A damaged archive can raise almost anything, and its answers can always be computed again.
    with suppress(Exception), np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        return list(zip(arrays["digests"].astype(str).tolist(), arrays["answers"], strict=True))
    return []
