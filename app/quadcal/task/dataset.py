"""Works out a version's examples from the rows that it was given, of which later ones correct earlier."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple, cast

from quadcal.task.copies import telling_scores
from quadcal.task.label_ids import holder
from quadcal.task.prompt import Prompt
from quadcal.task.rows import Batch, Row, Sampling, fold, place_of
from quadcal.task.task import DROPPED, Task

# An input that was drawn this often, with different labels, has no one right label to be corrected to.
_AMBIGUOUS = 5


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


def current_names(row: Row, task: Task) -> tuple[str, ...] | None:
    """Return the task's names for a row's labels, or None if it cannot express one of them."""
    batch = cast(Batch, row.batch)
    names = [holder(task, batch.labels[name]) for name in row.names]
    if row.labels is not None:
        # A tag that the task never had does not keep it from using the others.
        unknown = [task.label_with_id.keys().isdisjoint(batch.labels[name]) for name in row.labels]
        names = [name for name, is_unknown in zip(names, unknown) if name != DROPPED and not is_unknown]
    elif names == [None]:  # Each request may spell "none of these" in its own way.
        names = [next((own for own in task.out_of_scope if fold(own) == fold(row.names[0])), None)]
    return None if None in names else tuple(sorted(set(cast(list[str], names))))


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
            keys[row.key] = row.content, "row", row.key
        else:
            copies[counted := (row.content, place_of(row.key)[0])] += 1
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
    later = _usable(later, task, keys)
    used = {row.key for row in uploaded + later}

    inputs = _Inputs(task)
    for row in uploaded:
        inputs.add(keys[row.key], row)
    for _, request in groupby(later, lambda row: place_of(row.key)[0]):
        by_input = defaultdict(list)
        for row in request:
            by_input[keys[row.key]].append(row)
        inputs.apply(by_input)
    for key, count in dataset.draws.items():
        inputs.count_draws(keys.get(key), count)
    return Examples(list(inputs.rows()), inputs.prompt(), [row for row, _ in read if row.key not in used])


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


@dataclass
class _Example:
    row: Row
    ids: frozenset[str] | None = None  # These are its labels' IDs. It is None until it has a label.
    at: int = -1
    is_random: bool = False

    def hear(self, row: Row, task: Task) -> None:
        """Take what a row says about this example's labels, unless something later has been said."""
        batch = cast(Batch, row.batch)
        self.is_random |= row.sampling == "random"
        if row.answer is None or (at := batch.at if row.said_at is None else row.said_at) < self.at:
            return
        if row.labels is None:
            ids = frozenset(task.label_ids.get((current_names(row, task) or [DROPPED])[0], ()))
        else:
            given = (batch.labels[name] for name in row.labels)
            ids = (self.ids or frozenset()).difference(batch.scope).union(*given)
        self.ids, self.at = ids, at


class _Inputs:
    """Holds the examples of each input. One that occurs several times has an example for each time."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._examples: dict[Hashable, list[_Example]] = defaultdict(list)
        self._shown = [row.content for row in task.demonstrations]

    def add(self, key: Hashable, row: Row) -> None:
        self._examples[key].append(example := _Example(row))
        example.hear(row, self._task)

    def apply(self, request: Mapping[Hashable, list[Row]]) -> None:
        """Apply one request, whose rows are grouped by input."""
        for key in request:
            self._examples[key] = [each for each in self._examples[key] if each.ids is not None]
        is_sent_again = self._is_sent_again(request)
        for key, rows in request.items():
            named: dict[str, list[_Example]] = defaultdict(list)
            for example in self._examples[key]:
                named[str(example.row.id)] += [example] * (example.row.id is not None)
            others = []
            for row in rows:
                if row.id is not None and named[str(row.id)]:
                    self._correct(named[str(row.id)], row)
                else:
                    others.append(row)
            if others and (is_sent_again or cast(Batch, rows[0].batch).route == "refit"):
                self._replace(key, others)
            elif others and rows[0].sampling == "random":
                self._draw(key, others)
            elif others:
                self._select(key, others[-1])

    def count_draws(self, key: Hashable, count: int) -> None:
        """Count a labelled input as random as often as it was drawn, however it came by its label."""
        if examples := [each for each in self._examples.get(key, []) if each.ids is not None]:
            first = examples[0]
            first.is_random |= not any(each.is_random for each in examples)
            for number in range(sum(each.is_random for each in examples), count):
                row = replace(first.row, key=f"{first.row.key}+{number}")
                self._examples[key].append(replace(first, row=row, is_random=True))

    def rows(self) -> Iterator[Row]:
        shown = {content for content in self._shown if self._label_of(content) in self._task.labels}
        for example in (each for own in self._examples.values() for each in own):
            if (row := self._row(example)).label != DROPPED and not (shown and row.content in shown):
                yield row

    def prompt(self) -> Prompt | None:
        """Return the prompt. A demonstration that turns out to be out of scope becomes an example."""
        if (prompt := self._task.prompt) is None:
            return None
        labels = zip(prompt.demonstrations, map(self._label_of, self._shown))
        kept = [{**fields, "label": label} for fields, label in labels if label in self._task.labels]
        return prompt.model_copy(update={"demonstrations": kept})

    def _label_of(self, content: str) -> str | None:
        """Return the latest label of a demonstration, or None if its row has been erased."""
        latest = max(reversed(self._examples.get(content, [])), key=lambda each: each.at, default=None)
        return self._row(latest).label if latest else None

    def _row(self, example: _Example) -> Row:
        if example.ids is None:
            return example.row
        row, names = example.row, {self._task.label_with_id.get(own, DROPPED) for own in example.ids}
        labels = None if row.labels is None else tuple(sorted(names - {DROPPED}))
        label = (names.pop() if len(names) == 1 else DROPPED) if labels is None else None
        sampling: Sampling = "random" if example.is_random else "selected"
        is_same = (label, labels, sampling) == (row.label, row.labels, row.sampling)
        return row if is_same else replace(row, label=label, labels=labels, sampling=sampling)

    def _is_sent_again(self, request: Mapping[Hashable, list[Row]]) -> bool:
        """Return whether a random request repeats or corrects earlier rows, instead of being a new sample."""
        earlier = [[each for each in self._examples[key] if each.is_random] for key in request]
        rows = list(request.values())
        if rows[0][0].sampling != "random" or any(len(new) > len(old) for new, old in zip(rows, earlier)):
            return False
        if any(
            row.id is not None and old[0].row.id is not None for new, old in zip(rows, earlier) for row in new
        ):
            return False  # An ID says which occurrence a row is.
        if len(rows) == 1:
            answer = current_names(rows[0][0], self._task)
            return len(earlier[0]) == 1 and answer != self._row(earlier[0][0]).names
        return 2 * sum(len(new) == len(old) for new, old in zip(rows, earlier)) >= len(rows)

    def _correct(self, examples: Sequence[_Example], row: Row) -> None:
        for example in examples:
            example.hear(row, self._task)

    def _replace(self, key: Hashable, rows: Sequence[Row]) -> None:
        """Give an input's examples the labels of these rows, in order, and add the rows that are left."""
        examples = list(self._examples[key])
        for index, example in enumerate(examples):
            example.hear(rows[min(index, len(rows) - 1)], self._task)
        for row in rows[len(examples) :]:
            self.add(key, row)

    def _draw(self, key: Hashable, rows: Sequence[Row]) -> None:
        """Add an example for each random row. The first takes the place of one that was only selected."""
        selected = [each for each in self._examples[key] if not each.is_random]
        for example, row in zip(selected, rows):
            example.hear(row, self._task)
        for row in rows[len(selected) :]:
            self.add(key, row)

    def _select(self, key: Hashable, row: Row) -> None:
        examples = self._examples[key]
        drawn = [each.ids for each in examples if each.is_random]
        if len(drawn) >= _AMBIGUOUS and len(set(drawn)) > 1:
            examples = [each for each in examples if not each.is_random]
        if examples:
            self._correct(examples, row)
        else:
            self.add(key, row)
