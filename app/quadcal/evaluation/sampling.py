"""Which rows belong together, and stratified samples of them."""

import hashlib
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from quadcal.arrays import Ints
from quadcal.task.rows import Row

RARE_CLASS_FLOOR = 3


def shuffled(rows: Sequence[Row], seed: int) -> list[Row]:
    """A random order that depends on the seed and the rows, but not on the order they came in."""

    def place(row: Row) -> tuple[bytes, str, str]:
        digest = hashlib.sha256(f"{seed}:{row.content}".encode()).digest()
        return digest, row.label or "", repr(row.fields)

    return sorted(rows, key=place)


def row_groups(rows: Sequence[Row]) -> Ints:
    """One number for rows that are duplicates or share a `group`, counted in order of appearance."""
    first: dict[tuple[str, str], int] = {}
    links = [
        (index, first.setdefault((kind, key), index))
        for index, row in enumerate(rows)
        for kind, key in (("content", row.duplicate_key), ("group", row.group))
        if key is not None
    ]
    if not links:
        return np.arange(len(rows))
    graph = coo_array((np.ones(len(links)), tuple(zip(*links))), shape=(len(rows), len(rows)))
    return connected_components(graph, directed=False)[1]


def stratified(y: Ints, size: int) -> Ints:
    """The first rows of each class, `size` in all: in proportion, but with a floor under rare classes."""
    if size >= len(y):
        return np.arange(len(y))
    classes, counts = np.unique(y, return_counts=True)
    taken = np.minimum(counts, min(RARE_CLASS_FLOOR, size // len(classes)))
    due = counts * size / len(y)
    for _ in range(size - taken.sum()):
        taken[np.where(taken < counts, due - taken, -np.inf).argmax()] += 1
    return np.sort(np.concatenate([np.flatnonzero(y == label)[:n] for label, n in zip(classes, taken)]))
