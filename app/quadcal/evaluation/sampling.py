"""Shuffles rows, groups those that belong together, and draws stratified samples."""

import hashlib
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from quadcal.arrays import Bools, Ints
from quadcal.task.rows import Row

RARE_CLASS_FLOOR = 3


def shuffled(rows: Sequence[Row], seed: int) -> list[Row]:
    """Shuffle the rows into an order that depends on the seed and their content, not their input order."""

    def sort_key(row: Row) -> tuple[bytes, str, tuple[str, ...], str]:
        digest = hashlib.sha256(f"{seed}:{row.content}".encode()).digest()
        return digest, row.label or "", row.labels or (), repr(row.fields)

    return sorted(rows, key=sort_key)


def row_groups(rows: Sequence[Row]) -> Ints:
    """Give one number to rows that are duplicates or share a `group`, counting in order of appearance."""
    first: dict[tuple[str, str], int] = {}
    links = [
        (index, first.setdefault((relation, key), index))
        for index, row in enumerate(rows)
        for relation, key in (("content", row.duplicate_key), ("group", row.group))
        if key is not None
    ]
    if not links:
        return np.arange(len(rows))
    graph = coo_array((np.ones(len(links)), tuple(zip(*links))), shape=(len(rows), len(rows)))
    return connected_components(graph, directed=False)[1]


def selected_rows(rows: Sequence[Row]) -> Bools:
    return np.array([row.sampling == "selected" for row in rows], dtype=bool)


def stratified(y: Ints, size: int) -> Ints:
    """Select the first rows of each class, `size` in all, in proportion but with a floor for rare classes."""
    if size >= len(y):
        return np.arange(len(y))
    classes, counts = np.unique(y, return_counts=True)
    taken = np.minimum(counts, min(RARE_CLASS_FLOOR, size // len(classes)))
    quota = counts * size / len(y)
    for _ in range(size - taken.sum()):
        taken[np.where(taken < counts, quota - taken, -np.inf).argmax()] += 1
    return np.sort(np.concatenate([np.flatnonzero(y == label)[:n] for label, n in zip(classes, taken)]))
