"""Caches every row's scores on disk, so that methods share one pass and a run can resume."""

import hashlib
import io
import json
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel

from quadcal.errors import InvalidInput
from quadcal.scoring.base import (
    CompletionQuery,
    Completions,
    EmbeddingQuery,
    Embeddings,
    ModelIdentity,
    NextTokenQuery,
    NextTokens,
    Rendering,
    ScoreQuery,
    Scorer,
    Scores,
)
from quadcal.scoring.training import TrainedStudent, TrainingQuery

AnyQuery = TypeVar("AnyQuery", bound=BaseModel)

# These keys of a query have an entry for each input.
_PER_INPUT = ("inputs", "choices", "first_tokens", "hypotheses")
# This is part of an embedding's key, so that a cached one which lacks its flag `truncated` is not used.
_WITH_CUTS = "truncated"
_TABLE = "CREATE TABLE IF NOT EXISTS answers (key BLOB PRIMARY KEY, seconds REAL, arrays BLOB)"


class CachedScorer:
    """Wraps a scorer with a SQLite cache. Only one thread may use it at a time."""

    def __init__(self, scorer: Scorer, path: Path, context: str = "", states: bool = False) -> None:
        """Open the cache.

        `context` names any setting that changes the scores but is not part of the model's identity. With
        `states`, every pass keeps its hidden states, for the methods that will ask for them later.
        """
        # These are the original compute time of the rows served so far, and the time spent in this object.
        self.model_seconds = 0.0
        self.own_seconds = 0.0
        self._scorer = scorer
        self._identity = scorer.identity()
        self._helpers: dict[str, ModelIdentity] = {}
        self._context = context
        self._states = states
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(path, timeout=60, check_same_thread=False)
            self._database.execute(_TABLE)
        except (OSError, sqlite3.Error) as error:
            raise InvalidInput("invalid_settings", f"Cannot keep scores in {path}: {error}.") from None

    def close(self) -> None:
        self._database.close()

    def identity(self) -> ModelIdentity:
        return self._identity

    def score(self, query: ScoreQuery) -> Scores:
        def compute(missing: ScoreQuery) -> list[Any]:
            scores = self._scorer.score(missing)
            states = [] if scores.states is None else [scores.states]
            return [[row[np.isfinite(row)] for row in scores.log_probs], scores.truncated, *states]

        if self._states:
            query = query.model_copy(update={"states": True, "states_only": False})
        rows, truncated, *states = self._columns(query, compute)
        log_probs = np.full((len(rows), max(map(len, rows))), -np.inf)
        for padded, row in zip(log_probs, rows):
            padded[: len(row)] = row
        return Scores(self._identity, log_probs, np.array(truncated), *map(np.array, states))

    def render(self, query: ScoreQuery) -> Rendering:
        return self._scorer.render(query)

    def embed(self, query: EmbeddingQuery) -> Embeddings:
        blank = query.model_copy(update={"inputs": [""], "hypotheses": query.hypotheses and [""]})
        if (asked := blank.model_dump_json()) not in self._helpers:
            self._helpers[asked] = self._scorer.embed(blank).model
        helper = self._helpers[asked]
        # Queries that reach the same model share their answers.
        role = query.role if query.hypotheses else "encoder"
        query = EmbeddingQuery.of(role, helper, query.inputs, query.hypotheses)
        columns = self._columns(query, lambda missing: _arrays(self._scorer.embed(missing)), helper)
        return Embeddings(helper, *map(np.array, columns))

    def next_tokens(self, query: NextTokenQuery) -> NextTokens:
        columns = self._columns(query, lambda missing: _arrays(self._scorer.next_tokens(missing)))
        return NextTokens(self._identity, *map(np.array, columns))

    def complete(self, query: CompletionQuery) -> Completions:
        [texts] = self._columns(query, lambda missing: [self._scorer.complete(missing).texts])
        return Completions(model=self._identity, texts=[text.tolist() for text in texts])

    def train(self, query: TrainingQuery) -> TrainedStudent:
        return self._scorer.train(query)

    def _columns(
        self,
        query: AnyQuery,
        compute: Callable[[AnyQuery], Sequence[Any]],
        model: ModelIdentity | None = None,
    ) -> list[list[Any]]:
        """Return the columns that `compute` gives, each with an array per input. Cached rows are reused."""
        started = time.perf_counter()
        varying = {key: values for key in _PER_INPUT if (values := getattr(query, key, None)) is not None}
        shared = (
            query.model_dump_json(exclude=set(varying), exclude_defaults=True)
            + (model or self._identity).model_dump_json()
            + self._context
            + (_WITH_CUTS if isinstance(query, EmbeddingQuery) else "")
        )
        keys = [
            hashlib.sha256((shared + json.dumps(row_key)).encode()).digest()
            for row_key in zip(*varying.values())
        ]
        select = "SELECT seconds, arrays FROM answers WHERE key = ?"
        found = [self._database.execute(select, [key]).fetchone() for key in keys]
        if missing := [index for index, row in enumerate(found) if row is None]:
            before = time.perf_counter()
            columns = compute(
                query.model_copy(update={k: [v[i] for i in missing] for k, v in varying.items()})
            )
            seconds = (time.perf_counter() - before) / len(missing)
            with self._database:
                for index, arrays in zip(missing, zip(*columns)):
                    found[index] = seconds, _packed(arrays)
                    self._database.execute(
                        "REPLACE INTO answers VALUES (?, ?, ?)", [keys[index], *found[index]]
                    )
        result = [list(column) for column in zip(*(_unpacked(arrays) for _, arrays in found))]
        self.model_seconds += sum(seconds for seconds, _ in found)
        self.own_seconds += time.perf_counter() - started
        return result


def _arrays(result: Embeddings | NextTokens) -> list[Any]:
    return [value for name, value in vars(result).items() if name != "model"]


def _packed(arrays: Sequence[Any]) -> bytes:
    buffer = io.BytesIO()
    for array in arrays:
        np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def _unpacked(content: bytes) -> list[Any]:
    buffer, arrays = io.BytesIO(content), []
    while buffer.tell() < len(content):
        arrays.append(np.load(buffer, allow_pickle=False))
    return arrays
