"""Works out a version's examples from the rows that it was given, of which later ones correct earlier."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from quadcal.task.copies import telling_scores
from quadcal.task.history import with_history
from quadcal.task.label_ids import current_names
from quadcal.task.occurrences import Occurrences
from quadcal.task.prompt import Prompt
from quadcal.task.rows import Row, place_of
from quadcal.task.task import DROPPED, Task


@dataclass(frozen=True)
class Dataset:
    """Holds the rows that a version learns from, as they were sent. Each has its batch and its ID."""

    rows: Sequence[Row] = ()
    # The inputs of the examples with these IDs were drawn from the pool at random this many times.
    draws: Mapping[str, int] = field(default_factory=dict)

    def plus(self, rows: Sequence[Row]) -> "Dataset":
        keys = {row.key for row in self.rows}
        return replace(self, rows=[*self.rows, *(row for row in rows if row.key not in keys)])


class Examples(NamedTuple):
    rows: list[Row]  # Each has the ID of the row that first brought it, and its latest label.
    prompt: Prompt | None  # Its demonstrations have their latest labels.
    skipped: list[Row]  # The version has no label for these rows, or cannot read them.


def as_read(row: Row, task: Task) -> Row | None:
    """Return the row with only the fields that the task reads, or None if it lacks what the task needs."""
    if (row.log_probs is None) != bool(task.prompt) or not row.fields.keys() >= set(task.fields):
        return None
    return row.with_fields(task.fields)


def input_keys(rows: Sequence[Row]) -> dict[str, Hashable]:
    """Map each row's ID to a key that all rows for the same input share. The rows are in order of arrival.

    Where different inputs may have the same scores, only an `id` tells them apart. Without one, each random
    row is an input of its own, and a request's nth selected row with those scores is the nth of any other.
    """
    keys: dict[str, Hashable] = {}
    telling = telling_scores(*([row for row in rows if row.is_uploaded == flag] for flag in (True, False)))
    copies: Counter[tuple[str, str]] = Counter()
    for row in rows:
        if row.content in telling:
            keys[row.key] = row.content
        elif row.duplicate_key is not None:
            keys[row.key] = row.duplicate_key
        elif row.sampling == "random":
            keys[row.key] = row.content, "row", row.where
        else:
            copies[counted := (row.content, row.batch.id if row.batch else "")] += 1
            keys[row.key] = row.content, "copy", copies[counted]
    return keys


def examples_of(dataset: Dataset, task: Task) -> Examples:
    """Start from the rows that a fit uploaded, and apply each later request in turn."""
    read = [(row, as_read(row, task)) for row in dataset.rows]
    takes_tags = task.kind == "multilabel"  # The task's ID may once have named another kind.
    rows = [own for _, own in read if own and (own.answer is None or (own.labels is not None) == takes_tags)]
    uploaded = [row for row in rows if row.is_uploaded]
    later = sorted((row for row in rows if not row.is_uploaded), key=lambda row: place_of(row.key))
    keys = input_keys(uploaded + later)
    history = _latest_history([row for row in later if row.is_history], task, keys)
    later = _usable([row for row in later if not row.is_history], task, keys)
    used = {row.key for row in uploaded + later + history}

    inputs = Occurrences(task)
    for row in uploaded:
        inputs.inputs[keys[row.key]].upload(row)
    for _, request in groupby(later, lambda row: place_of(row.key)[0]):
        inputs.apply({(place_of(row.key)[1], keys[row.key]): row for row in request})
    for key, count in dataset.draws.items():
        inputs.inputs[keys.get(key)].count_draws(count)
    shown = {row.content for row in task.demonstrations}
    history = [row for row in history if row.content not in shown]
    examples = with_history(list(inputs.rows()), history, keys, task.out_of_scope)
    return Examples(examples, inputs.prompt(), [row for row, _ in read if row.key not in used])


def _latest_history(rows: Sequence[Row], task: Task, keys: Mapping[str, Hashable]) -> list[Row]:
    """Return each input's rows in the last request that has it, under the task's names for their labels."""
    last, found = {keys[row.key]: row.batch for row in rows}, []
    for row in rows:
        names = current_names(row, task) if row.batch == last[keys[row.key]] else None
        if names is not None and DROPPED not in names:
            found.append(replace(row, label=names[0]) if row.labels is None else replace(row, labels=names))
    return found


def without_erased_demonstrations(task: Task, dataset: Dataset) -> Task:
    """Return a task that has no fixed labels without the demonstrations whose rows the dataset has lost."""
    texts = {tuple(row.with_fields(task.fields).fields.values()) for row in dataset.rows}
    pairs = zip(task.text_prompt.demonstrations, task.demonstrations)
    kept = [shown for shown, row in pairs if tuple(row.fields.values()) in texts]
    return replace(task, prompt=task.text_prompt.model_copy(update={"demonstrations": kept}))


def _usable(rows: Sequence[Row], task: Task, keys: Mapping[str, Hashable]) -> list[Row]:
    """Leave out the rows whose labels the task cannot express, and the earlier ones that they corrected.

    A random sample that has lost some of its labels is random no more, so the rest of it counts as selected.
    """

    def sample(row: Row) -> object:
        return row.batch and (row.batch.version or row.batch.id)

    kept, corrected, broken = [], set(), set()
    for row in reversed(rows):
        if current_names(row, task) is None:
            if row.sampling == "random":
                broken.add(sample(row))
            else:
                corrected.add(keys[row.key])
        elif keys[row.key] not in corrected:
            kept.append(row)
    return [replace(row, sampling="selected") if sample(row) in broken else row for row in reversed(kept)]
