"""Calls the scorer on behalf of one request, in chunks and with retries."""

import time
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field
from itertools import compress
from typing import TypeVar

import numpy as np

from quadcal import metrics
from quadcal.arrays import Bools, Floats
from quadcal.caller import CALLER
from quadcal.errors import Notice, Unavailable
from quadcal.failures import EncoderNotLoaded, ModelMismatch, NoModel, Transient
from quadcal.methods.blocks import ENTAILMENT, FROM_ENCODER, FROM_LANGUAGE_MODEL
from quadcal.scoring.base import EmbeddingQuery, Embeddings, ModelIdentity, ScoreQuery, Scorer, Scores
from quadcal.settings import Role
from quadcal.task.descriptions import meaning
from quadcal.task.language import is_multilingual
from quadcal.task.prompt import Fields, Prompt
from quadcal.task.task import Task

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)

# This bounds the memory and the time of one call to the scorer.
ROWS_PER_QUERY = 128
# A small fit is split into smaller chunks, so that its progress shows.
_MIN_ROWS, _STEPS = 16, 8


@dataclass
class ModelClient:
    """Calls the scorer for one request, and fails if one of its models changes between answers."""

    backend: Scorer | None
    task: Task
    model: ModelIdentity | None = None
    encoder: ModelIdentity | None = None
    stored: bool = False  # It is true if the identities come from a stored calibrator.
    widths: Mapping[str, int] = field(default_factory=dict)  # Stored features had these widths.
    entailment_model: ModelIdentity | None = None
    name_vectors: Floats | None = None
    notices: list[Notice] = field(default_factory=list)  # These are about the choice of the encoder.
    # This has each input that a model has cut, with the blocks of features that come from such a model.
    _cut: dict[Hashable, set[str]] = field(default_factory=dict, init=False)

    @property
    def scorer(self) -> Scorer:
        if self.backend is None:
            detail = "This server runs with --model none, so it cannot read text."
            raise NoModel(detail + " Send log_probs, or give it a model.")
        return self.backend

    def identity(self) -> ModelIdentity:
        return self.model or call_with_retries(self.scorer.identity)

    def check_model(self, model: ModelIdentity) -> None:
        self.model = self._matching(self.model, model, self.task.text_prompt.chat)

    def was_cut(self, inputs: Sequence[Fields], blocks: Collection[str]) -> Bools:
        """Return a mask of the inputs that a model behind these blocks has cut, in this client's calls."""
        found = (self._cut.get(tuple(fields.items()), set()) for fields in inputs)
        return np.array([not own.isdisjoint(blocks) for own in found], bool)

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
        distinct, positions = _distinct(
            [
                (tuple(scored_prompt.normalised(f).items()), tuple(choices[i]) if choices else ())
                for i, f in enumerate(inputs)
            ]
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
            self._note_cut(inputs, truncated[positions], FROM_LANGUAGE_MODEL)
        return Scores(
            self.identity(),
            log_probs[positions],
            truncated[positions],
            np.concatenate(features)[positions] if features else None,
            censored[positions],
        )

    def choose_encoder(self, inputs: Sequence[Fields]) -> None:
        """Settle on the sentence encoder that suits these inputs, unless there is one already."""
        if self.encoder is None and is_multilingual(inputs):
            try:
                self.embed_names("multilingual")
            except EncoderNotLoaded as error:
                self.embed_names()
                detail = f"The texts are not all English, but {self.encoder and self.encoder.name} read them."
                self.notices.append(Notice(error.code, f"{detail} {error.detail}"))
        self.embed_names()

    def embed_names(self, role: Role = "encoder") -> Floats:
        """Return the embedding of what each label means: its description, its name, or its first word."""
        if self.name_vectors is None:
            labels, described = self.task.labels.items(), self.task.descriptions
            names = (name if any(map(str.isalpha, name)) else words[0] for name, words in labels)
            texts = (
                [name.replace("_", " ") for name in names]
                if described is None
                else [meaning(*each, described) for each in labels]
            )
            self.name_vectors = self._embed_texts(texts, role)[0]
        return self.name_vectors

    def embed(self, inputs: Sequence[Fields]) -> Floats:
        """Return one row for each input, which holds the embeddings of its fields side by side."""
        normalised = map(self.task.text_prompt.normalised, inputs)
        texts = [text for fields in normalised for text in fields.values()]
        vectors, truncated = self._embed_texts(texts)
        self._note_cut(inputs, truncated.reshape(len(inputs), -1).any(axis=1), FROM_ENCODER)
        return vectors.reshape(len(inputs), -1)

    def embed_pairs(self, inputs: Sequence[Fields]) -> Floats:
        """Return the entailment model's states for inputs with two fields.

        The premise is the first field, unless the second is more than twice as long.
        """
        prompt = self.task.text_prompt
        pairs = ([fields[name] for name in prompt.fields] for fields in map(prompt.normalised, inputs))
        distinct, positions = _distinct([(b, a) if len(b) > 2 * len(a) else (a, b) for a, b in pairs])
        answers = []
        for _, chunk in chunks(distinct):
            premises, hypotheses = map(list, zip(*chunk))
            query = EmbeddingQuery.of("entailment", self.entailment_model, premises, hypotheses)
            states = call_with_retries(self.scorer.embed, query)
            self.entailment_model = self._matching(self.entailment_model, states.model, chat=False)
            answers.append(states)
        vectors, truncated = _joined(answers, positions)
        self._note_cut(inputs, truncated, {ENTAILMENT})
        return vectors

    def _note_cut(self, inputs: Sequence[Fields], truncated: Bools, blocks: Collection[str]) -> None:
        for fields in compress(inputs, truncated):
            self._cut.setdefault(tuple(fields.items()), set()).update(blocks)

    def _embed_texts(self, texts: Sequence[str], role: Role = "encoder") -> tuple[Floats, Bools]:
        distinct, positions = _distinct(texts)
        answers = []
        for _, chunk in chunks(distinct):
            query = EmbeddingQuery.of(role, self.encoder, list(chunk))
            embeddings = call_with_retries(self.scorer.embed, query)
            self.encoder = self._matching(self.encoder, embeddings.model, chat=False)
            answers.append(embeddings)
        return _joined(answers, positions)

    def _matching(self, expected: ModelIdentity | None, current: ModelIdentity, chat: bool) -> ModelIdentity:
        if expected and not expected.scores_like(current, chat):
            if not self.stored:
                detail = f"The model changed from {expected} to {current} during this request. Send it again."
                raise Unavailable("model_changed", detail)
            detail = f"This calibrator was fitted on {expected}, but the server now runs {current},"
            detail += " whose scores differ. Refit it."
            raise ModelMismatch(detail)
        return expected or current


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


def _joined(answers: Sequence[Embeddings], positions: list[int]) -> tuple[Floats, Bools]:
    """Return the vectors at these positions, and a mask of those whose inputs were cut."""
    cut = [
        np.zeros(len(each.vectors), bool) if each.truncated is None else each.truncated for each in answers
    ]
    return np.concatenate([each.vectors for each in answers])[positions], np.concatenate(cut)[positions]


def _distinct(keys: Sequence[Key]) -> tuple[list[Key], list[int]]:
    positions = {key: position for position, key in enumerate(dict.fromkeys(keys))}
    return list(positions), [positions[key] for key in keys]
