"""Selects demonstrations, and a sample to fit on, from the uploaded examples."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from quadcal.errors import InvalidInput
from quadcal.evaluation.sampling import stratified
from quadcal.methods import Auto
from quadcal.methods.base import Method
from quadcal.task.copies import distinct_labelled, resembling
from quadcal.task.rows import Row
from quadcal.task.task import Task

# A fit from the labels' names scores this many texts, unless `estimate_size` says otherwise.
TEXTS_SCORED = 500
# With over twice the first number of rows, auto tries the language model on that many before it reads more.
# It reads no more than the second number, and those are the rows that are cross-validated.
TRIAL_ROWS, CHECKED_ROWS = 400, 3000
# The encoder is fine-tuned if at least this many rows follow those.
MIN_TUNED_ROWS = 1000


def may_be_large(method: Method, rows: Sequence[Row]) -> bool:
    """Return whether the language model need not read all of these rows, if there is an encoder."""
    has_texts = len(rows) > 2 * TRIAL_ROWS and rows[0].log_probs is None
    return has_texts and isinstance(method, Auto) and method.encoder


def most_telling_first(method: Method, rows: list[Row]) -> list[Row]:
    """Order a large fit's rows so that the first are mostly random, and have room for the selected ones."""
    seen: Counter[str] = Counter()

    def rank(row: Row) -> int:
        if row.answer is None or (row.is_history and row.sampling != "random"):
            return 4 + (row.answer is None)
        seen[row.sampling] += 1
        room = CHECKED_ROWS // 3 * (2 if row.sampling == "random" else 1)
        return (row.sampling != "random") + 2 * (seen[row.sampling] > room)

    return sorted(rows, key=rank) if may_be_large(method, rows) else rows


def without(rows: Sequence[Row], others: Sequence[Row]) -> list[Row]:
    """Return the rows that are neither copies nor near-copies of one of `others`."""
    return [row for row, same in zip(rows, resembling(rows, others)) if not same] if others else list(rows)


def draw_shots(rows: Sequence[Row], shots: int, keep_each_label: bool) -> list[Row]:
    """Return the first distinct labelled rows. With `keep_each_label`, skip the last row of a label."""
    distinct = distinct_labelled(rows) if shots else []
    remaining = Counter(row.label for row in distinct)
    drawn: list[Row] = []
    for row in distinct:
        if len(drawn) < shots and (remaining[row.label] > 1 or not keep_each_label):
            remaining[row.label] -= 1
            drawn.append(row)
    if len(drawn) < shots:
        detail = f"prompt.shots is {shots}, but the examples can spare only {len(drawn)} labelled rows."
        raise InvalidInput("too_few_examples", detail)
    return drawn


def sample(task: Task, rows: list[Row], size: int | None) -> list[Row]:
    """Return a sample that is stratified by label. The rows must be in random order.

    History gets only the room that the trusted rows leave.
    """
    if size is None:
        return rows
    if 0 < len(trusted := [row for row in rows if not row.is_history]) < len(rows):
        room, history = max(size - len(trusted), 0), [row for row in rows if row.is_history]
        kept = {row.key for row in sample(task, trusted, size) + history[:room]}
        return [row for row in rows if row.key in kept]
    strata, y = np.unique([row.label or "" if task.labels else "" for row in rows], return_inverse=True)
    if size < len(strata):
        detail = f"estimate_size is {size}, but there are {len(strata)} labels, and each needs a row."
        raise InvalidInput("too_few_examples", detail)
    return [rows[index] for index in stratified(y, size)]


def with_some_unlabelled(task: Task, rows: list[Row], size: int | None) -> list[Row]:
    """Return the labelled rows, and enough of the others to make `size`. The rows must be in random order."""
    room = (size or TEXTS_SCORED) - sum(row.answer is not None for row in rows)
    unlabelled = [row for row in rows if row.answer is None and (row.log_probs or row.content.strip())]
    kept = {row.key for row in unlabelled[: max(room, 0 if size else TEXTS_SCORED // 5)]}
    return [row for row in rows if row.answer is not None or row.key in kept]


def distorted_shares(upload: Sequence[Row], sampled: Sequence[Row]) -> dict[str, float] | None:
    """Return the upload's class counts if the sample over-represents a rare class, and otherwise None."""
    whole, part = (Counter(row.label for row in rows if row.label is not None) for rows in (upload, sampled))
    distorted = any(count >= whole[label] * len(sampled) / len(upload) + 1 for label, count in part.items())
    return {label: float(count) for label, count in whole.items()} if distorted else None


def group_problem(rows: Sequence[Row]) -> str | None:
    """Return why holding out whole groups would measure nothing, as when `group` is the label, or None."""
    if not rows or any(row.group is None for row in rows):
        return None
    groups_of = defaultdict(set)
    for row in rows:
        groups_of[row.answer].add(row.group)
    if (count := len({row.group for row in rows})) < 3:
        return f"it has only {count} distinct values"
    if count < len(rows) and sum(len(groups_of[row.answer]) == 1 for row in rows) > len(rows) / 2:
        return "most labels lie within one group each"
    return None
