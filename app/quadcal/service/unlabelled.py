"""Chooses the texts of a task's pool that a version learns from."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from quadcal.registry import pool
from quadcal.store.base import Store
from quadcal.task.rows import Row, repeating
from quadcal.task.task import Task


def usable_texts(store: Store, task_id: str, task: Task, examples: Sequence[Row], seed: int) -> list[Row]:
    """Return the pool's texts that the version has no label for, in a random order that additions keep."""
    distinct = {}
    for row in pool.read_pool(store, task_id):
        if row.fields.keys() >= set(task.fields):
            row = replace(row, fields={name: row.fields[name] for name in task.fields})
            distinct[hashlib.sha256(f"{seed} {pool.row_digest(row)}".encode()).digest()] = row
    rows = [distinct[key] for key in sorted(distinct)]
    labelled = task.demonstrations + [row for row in examples if row.answer is not None]
    return [row for row, seen in zip(rows, repeating(rows, labelled)) if not seen]
