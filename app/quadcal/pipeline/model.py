"""Calls the scorer on behalf of one request, in chunks and with retries."""

import time
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import compress
from typing import Self, TypeVar

import numpy as np

from quadcal import metrics
from quadcal.arrays import Bools, Floats
from quadcal.calibrator import Calibrator
from quadcal.caller import CALLER
from quadcal.errors import Notice, Unavailable
from quadcal.failures import ModelMismatch, NoModel, Transient
from quadcal.pipeline.passages import Reading, scans
from quadcal.pipeline.table import FeatureTable
from quadcal.scoring.base import (
    MAIN_MODEL,
    EmbeddingQuery,
    ModelIdentity,
    ScoreQuery,
    Scorer,
    Scores,
)
from quadcal.settings import Role
from quadcal.student.tuned import Tuned
from quadcal.task.prompt import Fields, Prompt
from quadcal.task.task import Task

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)

# This bounds the memory and the time of one call to the scorer.
ROWS_PER_QUERY = 128
# A small fit is split into smaller chunks, so that its progress shows.
_MIN_ROWS, _STEPS = 16, 8
# A helper model reads this many rows too quickly for its progress to be worth showing.
_UNNOTICED_ROWS = 800


@dataclass
class ModelClient:
    """Calls the scorer for one request, and fails if one of its models changes between answers."""

    backend: Scorer | None
    task: Task
    models: dict[str, ModelIdentity] = field(default_factory=dict)  # Each is under its source's name.
    stored: bool = False  # It is true if the identities come from a stored calibrator.
    widths: Mapping[str, int] = field(default_factory=dict)  # Stored features had these widths.
    name_vectors: dict[str, Floats] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)  # These are about the choice of a model.
    table: FeatureTable | None = None  # With one, features are looked up before they are computed.
    tuned: Tuned | None = None  # This is the one model that runs here, and not on the scorer.
    spent: dict[str, tuple[float, int]] = field(default_factory=dict)  # Each source's seconds and rows.
    # This has what the models read of each long text, under the position of its field and the text.
    readings: dict[tuple[int, str], Reading] = field(default_factory=dict)
    # This has each input that a model has cut, with the names of those models' sources.
    _cut: dict[Hashable, set[str]] = field(default_factory=dict, init=False)
    _unclear: set[Hashable] = field(default_factory=set, init=False)  # No passage of these inputs stood out.

    @classmethod
    def of(cls, calibrator: Calibrator, scorer: Scorer | None, table: FeatureTable | None = None) -> Self:
        """Return a client that accepts only the models that the calibrator was fitted on."""
        models = dict(calibrator.models)
        widths, names = calibrator.widths, dict(calibrator.name_vectors)
        return cls(
            scorer, calibrator.task, models, bool(models), widths, names, table=table, tuned=calibrator.tuned
        )

    @property
    def scorer(self) -> Scorer:
        if self.backend is None:
            detail = "This server runs with --model none, so it cannot read text."
            raise NoModel(detail, hint="Send log_probs, or give it a model.")
        return self.backend

    def identity(self) -> ModelIdentity:
        return self.models.get(MAIN_MODEL) or call_with_retries(self.scorer.identity)

    def check_model(self, current: ModelIdentity, source: str = MAIN_MODEL) -> None:
        """Remember the model that answered for a source, and raise if another one did before."""
        expected = self.models.setdefault(source, current)
        if expected.scores_like(current, chat=source == MAIN_MODEL and self.task.text_prompt.chat):
            return
        if not self.stored:
            detail = f"The model changed from {expected} to {current} during this request."
            raise Unavailable("model_changed", detail, hint="Send it again.")
        detail = f"This calibrator was fitted on {expected}, but the server now runs {current},"
        raise ModelMismatch(f"{detail} whose scores differ.", hint="Refit it.")

    @contextmanager
    def timing(self, source: str, rows: int) -> Iterator[None]:
        started = time.perf_counter()
        yield
        seconds, count = self.spent.get(source, (0.0, 0))
        self.spent[source] = seconds + time.perf_counter() - started, count + rows

    def note_cut(self, source: str, inputs: Sequence[Fields], truncated: Bools) -> None:
        for fields in compress(inputs, truncated):
            self._cut.setdefault(tuple(fields.items()), set()).add(source)

    def was_cut(self, inputs: Sequence[Fields], sources: Collection[str]) -> Bools:
        """Return a mask of the inputs that one of these sources has cut, in this client's calls."""
        if not self._cut:
            return np.zeros(len(inputs), bool)
        found = (self._cut.get(tuple(fields.items()), set()) for fields in inputs)
        return np.array([not own.isdisjoint(sources) for own in found], bool)

    def read(self, source: str, inputs: Sequence[Fields]) -> list[list[Reading]]:
        """Return what a source reads of each input's fields, in the task's order."""
        task, focus = self.task, self.task.working_focus
        rows = [[own[name] for name in task.text_fields] for own in map(task.text_prompt.normalised, inputs)]
        if not focus:
            return [list(map(Reading, row)) for row in rows]
        long = dict.fromkeys(own for row in rows for own in enumerate(row) if focus.is_long(own[1]))
        new = [own for own in long if own not in self.readings]
        for own, scan in zip(new, scans([text for _, text in new], focus.anchors, self.embed_sentences)):
            self.readings[own] = scan.reading(focus, own[0])
        found = [
            [self.readings[own] if own in long else Reading(own[1]) for own in enumerate(row)] for row in rows
        ]
        if long:
            self.note_cut(source, inputs, np.array([any(own.is_cut for own in row) for row in found]))
            unclear = compress(inputs, (any(own.is_unclear for own in row) for row in found))
            self._unclear.update(tuple(fields.items()) for fields in unclear)
        return found

    def is_unclear(self, inputs: Sequence[Fields]) -> Bools:
        """Return a mask of the long inputs in which no passage stood out, of those that it has read."""
        if not self._unclear:
            return np.zeros(len(inputs), bool)
        return np.array([tuple(fields.items()) in self._unclear for fields in inputs], bool)

    def read_texts(self, source: str, inputs: Sequence[Fields]) -> list[list[str]]:
        return [[own.text for own in row] for row in self.read(source, inputs)]

    def embed_sentences(self, source: str, sentences: Sequence[str]) -> Floats:
        """Embed with an encoder that the client has chosen. The time is added to that of its rows."""
        with self.timing(source, 0):
            return self.embed(source, "encoder", list(zip(sentences)))[0]

    def score(
        self,
        inputs: Sequence[Fields],
        prompt: Prompt | None = None,
        choices: Sequence[Sequence[str]] | None = None,
        states: bool = False,
        states_only: bool = False,
    ) -> Scores:
        """Score the inputs with `prompt`, or the task's. Rows with fewer choices are padded with -inf."""
        task = self.task
        scored_prompt = (prompt or task.text_prompt).showing(task.labels)
        # Each distinct input is scored once, which also gives duplicates the very same scores.
        read: Iterator[Fields] = map(scored_prompt.normalised, inputs)
        if task.prompt and scored_prompt.fields == task.text_fields:
            read = (dict(zip(task.text_fields, texts)) for texts in self.read_texts(MAIN_MODEL, inputs))
        distinct, positions = _distinct(
            [(tuple(own.items()), tuple(choices[i]) if choices else ()) for i, own in enumerate(read)]
        )
        log_probs = np.full((len(distinct), max(map(len, choices or [list(task.labels)]))), -np.inf)
        truncated = np.zeros(len(distinct), dtype=bool)
        censored = np.zeros(log_probs.shape, dtype=bool)
        features = []
        progress = CALLER.get().progress
        progress.stage, progress.total = "scoring", max(progress.total, progress.done + len(distinct))
        for span, chunk in chunks(distinct):
            query = ScoreQuery(
                prompt=scored_prompt,
                inputs=[dict(fields) for fields, _ in chunk],
                words=list(task.labels.values()),
                choices=[list(row_choices) for _, row_choices in chunk] if choices else None,
                scoring=task.scoring,
                states=states,
                states_only=states_only,
            )
            with self.timing(MAIN_MODEL, len(chunk)):
                scores = call_with_retries(self.scorer.score, query)
            self.check_model(scores.model)
            log_probs[span, : scores.log_probs.shape[1]] = scores.log_probs
            truncated[span] = scores.truncated
            if scores.censored is not None:
                censored[span, : scores.censored.shape[1]] = scores.censored
            features += [] if scores.states is None else [scores.states]
            progress.done += len(chunk)
        progress.stage = "fitting"
        if prompt is None:
            self.note_cut(MAIN_MODEL, inputs, truncated[positions])
        return Scores(
            self.identity(),
            log_probs[positions],
            truncated[positions],
            np.concatenate(features)[positions] if features else None,
            censored[positions],
        )

    def embed(self, source: str, role: Role, inputs: Sequence[tuple[str, ...]]) -> tuple[Floats, Bools]:
        """Return a helper model's vector for each input's texts, and a mask of the inputs that it cut."""
        distinct, positions = _distinct(inputs)
        vectors, truncated, progress = [], [], CALLER.get().progress
        if is_long := len(distinct) > _UNNOTICED_ROWS:
            progress.stage, progress.total = "scoring", max(progress.total, progress.done + len(distinct))
        for _, chunk in chunks(distinct):
            query = EmbeddingQuery.of(role, self.models.get(source), *map(list, zip(*chunk)))
            answer = call_with_retries(self.scorer.embed, query)
            self.check_model(answer.model, source)
            vectors.append(answer.vectors)
            truncated.append(answer.truncated)
            progress.done += len(chunk) * is_long
        progress.stage = "fitting" if is_long else progress.stage
        return np.concatenate(vectors)[positions], np.concatenate(truncated)[positions]


def call_with_retries(call: Callable[..., T], *arguments: object) -> T:
    """Call the scorer, and retry transient failures for as long as the caller is willing to wait."""
    caller, deadline = CALLER.get(), None
    while True:
        caller.check_waiting()
        try:
            return call(*arguments)
        except Transient as error:
            # The wait counts from the first failure, since a training may run for long before it.
            pause, deadline = error.retry_after or 1, deadline or time.monotonic() + caller.retry_timeout_s
            if time.monotonic() + pause > deadline:
                raise
        wait([caller.cancelled], pause)


def chunks(items: Sequence[T]) -> Iterator[tuple[slice, Sequence[T]]]:
    """Yield the items in chunks of one query each, with the slice that each chunk covers."""
    size = min(max(len(items) // _STEPS, _MIN_ROWS), ROWS_PER_QUERY) if CALLER.get().bulk else ROWS_PER_QUERY
    for start in range(0, len(items), size):
        span = slice(start, start + size)
        metrics.QUERY_ROWS.observe(len(items[span]))
        yield span, items[span]


def _distinct(keys: Sequence[Key]) -> tuple[list[Key], list[int]]:
    positions = {key: position for position, key in enumerate(dict.fromkeys(keys))}
    return list(positions), [positions[key] for key in keys]
