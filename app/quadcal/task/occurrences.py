"""Decides whether a labelled row is one more occurrence of its input, or corrects an earlier one."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Self, TypeAlias, cast

from quadcal.task.label_ids import current_names
from quadcal.task.prompt import Prompt
from quadcal.task.rows import Batch, Row, Sampling
from quadcal.task.task import DROPPED, Task

# An input that was drawn this often, with different labels, has no one right label to be corrected to.
_AMBIGUOUS = 5
# A random request is an earlier one again if it begins with the same few inputs, and if this share of the
# shorter one's rows are in the same places.
_HEAD, _SENT_AGAIN = 3, 0.9


@dataclass
class _Example:
    row: Row
    ids: frozenset[str] | None = None  # These are its labels' IDs. It is None until it has a label.
    at: int = -1
    is_random: bool = False

    def may_be(self, row: Row) -> bool:
        """Return false if their IDs tell the two apart."""
        return None in (row.id, self.row.id) or str(row.id) == str(self.row.id)

    def hear(self, row: Row, task: Task) -> Self:
        """Take what a row says about this example's labels, unless something later has been said."""
        batch = cast(Batch, row.batch)
        self.is_random |= row.sampling == "random"
        if row.answer is None or (at := batch.at if row.said_at is None else row.said_at) < self.at:
            return self
        if row.labels is None:
            ids = frozenset(task.label_ids.get((current_names(row, task) or [DROPPED])[0], ()))
        else:
            given = (batch.labels[name] for name in row.labels)
            ids = (self.ids or frozenset()).difference(batch.scope).union(*given)
        self.ids, self.at = ids, at
        return self


class _Input:
    """Holds the examples of one input, which has one for each time that it occurred."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.examples: list[_Example] = []
        self.unlabelled: list[_Example] = []
        self.latest: tuple[str, ...] | None = None  # The last row for this input had these labels.
        self._named: dict[str, list[_Example]] = {}
        self._unclaimed: deque[_Example] = deque()  # A random row may turn out to be one of these.

    def add(self, row: Row) -> _Example:
        (example := _Example(row)).hear(row, self._task)
        (self.unlabelled if row.answer is None else self.examples).append(example)
        if row.answer is not None and row.id is not None:
            self._named.setdefault(str(row.id), []).append(example)
        if row.answer is not None and (row.is_uploaded or not example.is_random):
            self._unclaimed.append(example)
        return example

    def upload(self, row: Row) -> None:
        self.add(row)
        self.latest = self.latest if row.answer is None else current_names(row, self._task)

    def named_by(self, row: Row) -> list[_Example]:
        return [] if row.id is None else self._named.get(str(row.id), [])

    def draw(self, row: Row, is_alone: bool) -> _Example:
        """Return the example that a random row stands for, which is a new one unless there is good reason.

        It may be one that was only selected, one that a later fit uploaded, or the only one, corrected.
        """
        while self._unclaimed:
            example = self._unclaimed.popleft()
            if not example.is_random or _time_of(example.row) > _time_of(row):
                return example.hear(row, self._task)
        only = self.examples[0] if is_alone and len(self.examples) == 1 else None
        if only and only.may_be(row) and self.latest != current_names(row, self._task):
            return only.hear(row, self._task)
        return self.add(row)

    def restate(self, rows: Sequence[Row]) -> None:
        """Give the examples the labels of these rows, in order, and add the rows that are left."""
        if len(rows) == 1:
            self.correct(rows[0])
            return
        for example, row in zip(self.examples, rows):
            example.hear(row, self._task)
        for row in rows[len(self.examples) :]:
            self.add(row)

    def correct(self, row: Row) -> None:
        drawn = [each.ids for each in self.examples if each.is_random]
        is_ambiguous = len(drawn) >= _AMBIGUOUS and len(set(drawn)) > 1
        examples = [each for each in self.examples if not (is_ambiguous and each.is_random)]
        for example in examples:
            example.hear(row, self._task)
        if not examples:
            self.add(row)

    def count_draws(self, count: int) -> None:
        """Count a labelled input as random as often as it was drawn, however it came by its label."""
        if self.examples:
            first = self.examples[0]
            first.is_random |= not any(each.is_random for each in self.examples)
            for number in range(sum(each.is_random for each in self.examples), count):
                row = replace(first.row, key=f"{first.row.key}+{number}")
                self.examples.append(replace(first, row=row, is_random=True))


_Place: TypeAlias = tuple[int, Hashable]  # This is a row's position in its request, and its input.


class Occurrences:
    """Holds every input's examples, and applies requests to them."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.inputs: dict[Hashable, _Input] = defaultdict(lambda: _Input(task))
        self._shown = [row.content for row in task.demonstrations]
        self._samples: dict[tuple[_Place, ...], dict[_Place, _Example]] = {}  # by how they begin

    def apply(self, request: Mapping[_Place, Row]) -> None:
        first = next(iter(request.values()))
        restates = cast(Batch, first.batch).restates
        is_sample = first.sampling == "random" and not restates
        sample = self._sample_of(request) if is_sample else {}
        others: dict[Hashable, dict[_Place, Row]] = defaultdict(dict)
        for place, row in request.items():
            (own := self.inputs[place[1]]).unlabelled.clear()
            again = [sample[place]] if place in sample and sample[place].may_be(row) else []
            for example in (same := own.named_by(row) or again):
                example.hear(row, self._task)
            if not same:
                others[place[1]][place] = row
        for key, rows in others.items():
            if is_sample:
                sample |= {place: self.inputs[key].draw(row, len(rows) == 1) for place, row in rows.items()}
            else:
                self.inputs[key].restate(list(rows.values())[0 if restates else -1 :])
        for (_, key), row in request.items():
            self.inputs[key].latest = current_names(row, self._task)

    def rows(self) -> Iterator[Row]:
        shown = {content for content in self._shown if self._label_of(content) in self._task.labels}
        for example in (each for own in self.inputs.values() for each in own.examples + own.unlabelled):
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
        latest = max(reversed(self.inputs[content].examples), key=lambda each: each.at, default=None)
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

    def _sample_of(self, request: Mapping[_Place, Row]) -> dict[_Place, _Example]:
        """Return the examples of the random request that this one sends again, as a file that has grown does.

        For a new sample, return an empty record for the caller to fill.
        """
        head: dict[Hashable, _Place] = {}
        for place in takewhile(lambda _: len(head) < _HEAD, request):
            head.setdefault(place[1], place)
        if len(head) < _HEAD:
            return {}
        earlier = self._samples.get(start := tuple(head.values()), {})
        if len(earlier.keys() & request.keys()) < _SENT_AGAIN * min(len(earlier), len(request)):
            earlier = {}
        self._samples[start] = earlier
        return earlier


def _time_of(row: Row) -> int:
    return cast(Batch, row.batch).at
