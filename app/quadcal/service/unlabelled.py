"""Chooses the texts of a task's pool that a version learns from."""

import hashlib
import random
from collections.abc import Iterable, Sequence
from dataclasses import replace

from quadcal.limits import MB
from quadcal.registry import pool
from quadcal.store.base import Store
from quadcal.task.copies import repeating
from quadcal.task.rows import Row
from quadcal.task.task import Task

_MAX_SAMPLE_BYTES = 32 * MB


def usable_texts(store: Store, task_id: str, task: Task, examples: Sequence[Row], seed: int) -> list[Row]:
    """Return the pool's texts that the version has no label for, in a random order that additions keep."""
    return _usable(pool.read_pool(store, task_id), task, examples, seed)


def sampled_texts(
    store: Store, task_id: str, task: Task, examples: Sequence[Row], seed: int, count: int
) -> list[Row]:
    """Return up to `count` such texts, without reading all of a large pool."""

    def choose(size: int) -> list[int]:
        return sorted(random.Random(seed).sample(range(size), min(count + len(examples), size)))

    if not store.versions(task_id):
        return []
    return _usable(
        pool.read_some(store, task_id, choose, _MAX_SAMPLE_BYTES)[1].values(), task, examples, seed
    )[:count]


def _usable(texts: Iterable[Row], task: Task, examples: Sequence[Row], seed: int) -> list[Row]:
    distinct = {}
    for row in texts:
        if row.fields.keys() >= set(task.fields):
            row = replace(row, fields={name: row.fields[name] for name in task.fields})
            distinct[hashlib.sha256(f"{seed} {pool.row_digest(row)}".encode()).digest()] = row
    rows = [distinct[key] for key in sorted(distinct)]
    labelled = task.demonstrations + [row for row in examples if row.answer is not None]
    return [row for row, seen in zip(rows, repeating(rows, labelled)) if not seen]
