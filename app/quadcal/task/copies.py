"""Decides which rows are the same input."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from quadcal.arrays import Ints
from quadcal.task.near_copies import linked_groups, near_copies
from quadcal.task.rows import Row

# Scores tell inputs apart only if they coincide in no more than this share of the cases.
_RARE = 0.1


def copy_keys(rows: Sequence[Row]) -> list[str | None]:
    """Return a key for each row that its copies share, or None if it can have none.

    Equal scores with no `id` are copies only where chance cannot explain them: they have many digits, few of
    a label's rows share them, and equal scores nearly always come with the same label.
    """
    keys, labels = [row.duplicate_key for row in rows], defaultdict(list)
    for row, key in zip(rows, keys):
        if key is None:
            labels[row.content].append(row.answer)
    totals = Counter(row.answer for row in rows)
    mixed = {content for content, own in labels.items() if len(set(own)) > 1}
    few = {content for content, own in labels.items() if 1 < len(own) <= _RARE * totals[own[0]]} - mixed
    if not few or len(mixed) > _RARE * len(labels):
        return keys
    return [
        row.content if key is None and row.content in few and _is_precise(row) else key
        for row, key in zip(rows, keys)
    ]


def _is_precise(row: Row) -> bool:
    values = (row.log_probs or {}).values()
    return any(
        isinstance(value, float) and abs(value) < 1e12 and abs(value - round(value, 2)) > 1e-4
        for value in values
    )


def copy_groups(rows: Sequence[Row]) -> Ints:
    """Give one number to rows that are copies or near-copies, counting in order of appearance."""
    first: dict[str, int] = {}
    keys = copy_keys(rows)
    links = [(index, first.setdefault(key, index)) for index, key in enumerate(keys) if key is not None]
    positions = np.array([index for index in first.values() if rows[index].log_probs is None], int)
    distinct = [rows[index] for index in positions.tolist()]
    for same in near_copies([row.words for row in distinct], [row.answer for row in distinct]):
        links += pairwise(positions[same].tolist())
    return linked_groups(links, len(rows))


def distinct_labelled(rows: Sequence[Row]) -> list[Row]:
    """Return one of each set of copies and near-copies among the labelled rows, in order."""
    labelled = [row for row in rows if row.label is not None]
    return list(dict(zip(copy_groups(labelled).tolist(), labelled)).values())


def resembling(rows: Sequence[Row], others: Sequence[Row]) -> list[bool]:
    """Return whether each row is a copy or a near-copy of one of `others`."""
    groups = copy_groups([*rows, *others])
    return np.logical_or(np.isin(groups[: len(rows)], groups[len(rows) :]), repeating(rows, others)).tolist()


def telling_scores(*lists: Sequence[Row]) -> set[str]:
    """Return the `content` of those precomputed rows whose scores are enough to recognise them by.

    Many inputs get the same scores from a judge that is sure, or that answers in a few steps. So scores tell
    only if they have many digits and did not recur, and if nearly all the others did not either. Scores recur
    if they come twice in one request or under two IDs, or in more random rows than a retry would explain.
    """
    ids, precise, repeated = defaultdict(set), set(), set()
    for rows in lists:
        scored = [(row.content, row) for row in {row.key: row for row in rows if row.log_probs}.values()]
        requests = Counter((content, row.batch and row.batch.id) for content, row in scored)
        draws = Counter(content for content, row in scored if row.sampling == "random")
        for content, row in scored:
            ids[content].update([] if row.id is None else [str(row.id)])
            is_sent_twice = requests[content, row.batch and row.batch.id] > 1
            if is_sent_twice or draws[content] > 2 or len(ids[content]) > 1:
                repeated.add(content)
            elif _is_precise(row):
                precise.add(content)
    return set() if len(repeated) > _RARE * len(ids) else precise - repeated


def repeating(rows: Sequence[Row], others: Sequence[Row]) -> list[bool]:
    """Return whether each row duplicates one of `others`, which may be demonstrations with no choices."""
    telling = telling_scores(rows, others)

    def key(row: Row) -> str | None:
        return row.content if telling and row.content in telling else row.duplicate_key

    keys = set(map(key, others)) - {None}
    answers = {(replace(other, choices=None).content, other.label) for other in others if other.fields}
    return [
        key(row) in keys or (bool(row.choices) and (replace(row, choices=None).content, row.label) in answers)
        for row in rows
    ]
