"""Shuffles rows, groups those that belong together, and draws stratified samples."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from quadcal.arrays import Bools, Ints
from quadcal.task.copies import copy_groups
from quadcal.task.near_copies import linked_groups
from quadcal.task.rows import Row
from quadcal.task.task import Task

RARE_CLASS_FLOOR = 3
# Beside features, a text in more than this share of the rows is a category, which new rows will have too.
_COMMON_TEXT = 0.1


def shuffled(rows: Sequence[Row], seed: int) -> list[Row]:
    """Shuffle the rows into an order that depends on the seed and their content, not their input order."""

    copies: Counter[tuple[str, object]] = Counter()

    def sort_key(row: Row) -> tuple[bytes, str, tuple[str, ...], str]:
        content = row.content
        # Many inputs may have the same scores, and they must not end up side by side and sorted by label.
        if row.log_probs is not None:
            earlier = copies[content, row.answer]
            copies[content, row.answer] += 1
            content += f"{row.answer} {earlier}" if earlier else ""
        digest = hashlib.sha256(f"{seed}:{content}".encode()).digest()
        return digest, row.label or "", row.labels or (), repr(row.fields)

    return sorted(rows, key=sort_key)


def row_groups(rows: Sequence[Row]) -> Ints:
    """Give one number to rows that are copies, near-copies or of one `group`, in order of appearance."""
    return _linked([(copies, row.group) for copies, row in zip(copy_groups(rows).tolist(), rows)])


def joined_by_text(task: Task, rows: Sequence[Row], groups: Ints) -> Ints:
    """Join the `groups` of rows that have the same text, or nearly, and differ in their features."""
    if not (task.prompt and task.feature_fields):
        return groups
    texts = [replace(row, fields={key: row.fields.get(key, "") for key in task.text_fields}) for row in rows]
    copies = copy_groups(texts)
    is_rare = np.bincount(copies)[copies] <= max(_COMMON_TEXT * len(rows), 2)
    joins = is_rare & np.array([bool(row.content.strip()) for row in texts], bool)
    return _linked([(group, str(own) if kept else None) for group, own, kept in zip(groups, copies, joins)])


def _linked(keys: Sequence[Iterable[Hashable]]) -> Ints:
    """Give one number to rows that share any of their keys, apart from None, in order of appearance."""
    first: dict[Hashable, int] = {}
    links = [
        (row, first.setdefault(key, row)) for row, own in enumerate(keys) for key in own if key is not None
    ]
    return linked_groups(links, len(keys))


def selected_rows(rows: Sequence[Row]) -> Bools:
    return np.array([row.sampling == "selected" for row in rows], dtype=bool)


def labelled_rows(task: Task, rows: Sequence[Row]) -> Bools:
    """Return a mask of the rows that have an answer among the task's labels, which may be an empty list."""
    return np.array([row.label in task.labels or row.labels is not None for row in rows], dtype=bool)


def measured_rows(task: Task, rows: Sequence[Row]) -> Bools:
    """Return a mask of the rows that held-out predictions are kept for: the labelled and random ones."""
    return labelled_rows(task, rows) & ~selected_rows(rows)


def marked_rows(task: Task, rows: Sequence[Row]) -> Bools:
    """Return a mask of the rows that are out of scope."""
    return np.array([row.label in task.out_of_scope for row in rows], dtype=bool)


def marked_weight(task: Task, rows: Sequence[Row]) -> float:
    """Return how much each random row that is out of scope counts, beside 1 for any other.

    An upload that has no such row may have been cleaned of them, so only the later rows show their share.
    """
    drawn = [row for row in rows if row.sampling == "random" and row.answer is not None]
    if any(row.is_uploaded and row.label in task.out_of_scope for row in drawn):
        return 1.0
    inside = [row for row in drawn if row.label not in task.out_of_scope]
    return (len(inside) + 1) / (sum(not row.is_uploaded for row in inside) + 1)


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
