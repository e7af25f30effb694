"""Implements what external servers share: bounded concurrency, a fingerprint, and feature checks."""

import copy
import json
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np

from quadcal.arrays import Bools, Floats
from quadcal.backends.external.refusals import refusal_error
from quadcal.backends.external.values import IMPOSSIBLE, MALFORMED, as_string
from quadcal.backends.upstream import Upstream
from quadcal.caller import CALLER
from quadcal.errors import InvalidInput, QuadCalError, UpstreamFailed, listed, quoted
from quadcal.failures import Abandoned, NoEncoder, RequestRefused
from quadcal.scoring.base import (
    FEATURE_DESCRIPTIONS,
    CompletionQuery,
    EmbeddingQuery,
    Feature,
    ModelIdentity,
    NextTokenQuery,
    Rendering,
    ScoreQuery,
    Scores,
)
from quadcal.scoring.training import TrainingQuery
from quadcal.settings import DEFAULT_MODEL, ModelSettings, WorkerSettings
from quadcal.task.prompt import Fields

# These prompts are part of every stored identity, so they must never change. Each has many plausible next
# words.
PROBES = ("Name one thing: the", "Ticket: My order is late.\nTeam:", "def f(x):\n    return")
PROBE_TOKENS = 5
# A message counts as repeating the key if it has this many of the key's characters in a row.
_KEY_FRAGMENT = 4


class InputScores(NamedTuple):
    """Holds the label scores of one input."""

    log_probs: Floats
    censored: Bools
    truncated: bool


class ExternalScorer(ABC):
    """Scores on an inference server, and identifies its model by the scores of a few fixed prompts."""

    name: ClassVar[str]
    lacks: ClassVar[tuple[Feature, ...]]
    health_path: ClassVar[str] = "/health"
    # A fingerprint is trusted for this long. Two fingerprints of one model differ by at most `tolerance` on
    # average.
    fingerprint_ttl_s: ClassVar[float] = 2.0
    tolerance: ClassVar[float] = 0.1

    def __init__(self, worker: WorkerSettings, model: ModelSettings) -> None:
        worker = replace(worker, worker_url=self._base_url((worker.worker_url or "").rstrip("/")))
        final_error = partial(refusal_error, self.name)
        self._upstream = Upstream(worker, self.health_path, final_error, worker.worker_concurrency)
        self._worker, self._settings = worker, model
        self._model = ""  # `_describe` sets the server's name for the model, which every call then gives.
        self._tolerance = self.tolerance if worker.worker_tolerance is None else worker.worker_tolerance
        # Fits get fewer threads than the concurrency limit, which leaves room for predictions.
        limit = worker.worker_concurrency
        self._pools = {False: ThreadPoolExecutor(max(limit, 1)), True: ThreadPoolExecutor(max(limit // 2, 1))}
        self._identity: ModelIdentity | None = None
        self._failure: QuadCalError | None = None
        self._checked_at = -float("inf")
        self._stale = False
        self._lock = threading.Lock()

    def close(self) -> None:
        for pool in self._pools.values():
            pool.shutdown(cancel_futures=True)
        self._upstream.close()

    def identity(self) -> ModelIdentity:
        asked_at = time.monotonic()
        with self._lock:
            # Callers that waited during a refresh share its result, even if it failed.
            if self._checked_at < asked_at and (
                self._stale or asked_at - self._checked_at > self.fingerprint_ttl_s
            ):
                self._refresh_identity()
            if self._failure:
                raise copy.copy(self._failure)
            assert self._identity
            return self._identity

    def score(self, query: ScoreQuery) -> Scores:
        self._check_supported(query)
        before, labels = self.identity(), query.labels()
        pool = self._pools[CALLER.get().bulk]
        with self._handling_errors():
            calls = [
                pool.submit(copy_context().run, self._score, query, fields, words)
                for fields, words in zip(query.inputs, labels)
            ]
            try:
                rows = [call.result() for call in calls]
            finally:
                for call in calls:
                    call.cancel()
        if self.identity() is not before:
            detail = "The server's model changed during this request."
            raise UpstreamFailed("model_changed", detail, hint="Try again.")
        log_probs = np.full((len(rows), max(map(len, labels))), -np.inf)
        censored = np.zeros(log_probs.shape, dtype=bool)
        for index, row in enumerate(rows):
            if not np.isfinite(row.log_probs).all():
                detail = f"The {self.name} server gave no real score for an input."
                raise UpstreamFailed("scores_not_finite", detail, hint="Check its log.")
            log_probs[index, : len(row.log_probs)], censored[index, : len(row.censored)] = row[:2]
        return Scores(before, log_probs, np.array([row.truncated for row in rows]), censored=censored)

    def render(self, query: ScoreQuery) -> Rendering:
        self._check_supported(query)
        self.identity()
        with self._handling_errors():
            return self._render(query)

    def embed(self, query: EmbeddingQuery) -> NoReturn:
        raise NoEncoder(f"This needs a sentence encoder, which the {self.name} backend lacks.")

    def next_tokens(self, query: NextTokenQuery) -> NoReturn:
        raise self._unsupported_error("generation")

    def complete(self, query: CompletionQuery) -> NoReturn:
        raise self._unsupported_error("generation")

    def train(self, query: TrainingQuery) -> NoReturn:
        detail = f"The {self.name} backend cannot train a student."
        raise InvalidInput("unsupported_by_backend", detail, hint="Use the torch backend.")

    @abstractmethod
    def _describe(self) -> dict[str, Any]:
        """Return the server's `name` for its model, and any other identity fields that it reveals."""

    @abstractmethod
    def _top_tokens(self, texts: Sequence[str]) -> list[dict[str, float]]:
        """Return the log-probabilities of the PROBE_TOKENS most likely tokens after each text."""

    @abstractmethod
    def _score(self, query: ScoreQuery, fields: Fields, words: Sequence[Sequence[str]]) -> InputScores: ...

    @abstractmethod
    def _render(self, query: ScoreQuery) -> Rendering: ...

    def _reset(self) -> None:  # noqa: B027
        """Drop everything that was cached about the previous model."""

    def _base_url(self, url: str) -> str:
        return url.removesuffix("/v1")

    def _get(self, path: str) -> Any:
        return self._upstream.run(self._upstream.get(path)).json()

    def _post(self, path: str, **body: Any) -> Any:
        CALLER.get().check_waiting()
        return self._upstream.run(self._upstream.post(path, json.dumps({"model": self._model} | body))).json()

    def _choose_model(self, entries: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """Return the entry of a server's list that --model names, or its only one if --model is not set."""
        models = {as_string(entry["id"]): entry for entry in entries}
        aliases = {alias: entry for entry in entries for alias in entry.get("aliases") or ()}
        if found := (aliases | models).get(self._settings.model):
            return found
        if len(models) == 1 and self._settings.model == DEFAULT_MODEL:
            return entries[0]
        if not models:
            detail = f"The {self.name} server has no models."
            raise UpstreamFailed("model_not_found", detail, hint="Pull or load one there.")
        names = listed(map(quoted, models))
        detail = f"The {self.name} server has the models {names}."
        raise UpstreamFailed("worker_failed", detail, hint="Name one with --model.")

    def _fingerprint(self) -> dict[str, float]:
        lists = self._top_tokens(PROBES)
        if not all(any(value > IMPOSSIBLE for value in top.values()) for top in lists):
            detail = f"The {self.name} server gave no real score for a test prompt."
            raise UpstreamFailed("scores_not_finite", detail, hint="Check its log.")
        return {
            f"{number}:{token}": round(value, 4)
            for number, top in enumerate(lists)
            for token, value in top.items()
            if value > IMPOSSIBLE
        }

    def _refresh_identity(self) -> None:
        try:
            with self._handling_errors():
                described = {"revision": "unknown", "dtype": "unknown"} | self._describe()
                current = ModelIdentity(
                    **described,
                    backend=self.name,
                    lacks=self.lacks,
                    probe=self._fingerprint(),
                    tolerance=self._tolerance,
                )
        except QuadCalError as error:
            CALLER.get().check_waiting()
            self._failure = self._probe_failure(error)
        else:
            self._failure, self._stale = None, False
            if self._identity is None or not self._identity.scores_like(current, chat=True):
                self._reset()
                self._identity = current
        self._checked_at = time.monotonic()

    def _probe_failure(self, error: QuadCalError) -> QuadCalError:
        """Return the error to report when a request that holds only QuadCal's own text has failed."""
        if isinstance(error, RequestRefused):
            key = (self._worker.worker_token or "").partition(",")[0].strip()
            starts = range(max(len(key) - _KEY_FRAGMENT, 0) + 1) if key else ()
            if error.reason and not any(key[at : at + _KEY_FRAGMENT] in error.reason for at in starts):
                return RequestRefused(
                    f"{error.detail} Its reason was {quoted(error.reason, 300)}", hint=error.hint
                )
        # The caller did not write the request, so even a refusal of it is the server's failure.
        return (
            UpstreamFailed("worker_failed", error.detail, hint=error.hint) if error.status == 422 else error
        )

    @contextmanager
    def _handling_errors(self) -> Iterator[None]:
        """Turn a malformed response into `UpstreamFailed`, and mark the identity stale if the server fails.

        After a failure, the server that answers next may run a different model.
        """
        try:
            yield
        except QuadCalError as error:  # This comes first, as some of these are ValueErrors.
            self._stale |= error.status > 500 and not isinstance(error, Abandoned)
            raise
        except MALFORMED as error:
            self._stale = True
            detail = f"The server at --worker-url does not answer as {self.name} does."
            raise UpstreamFailed("worker_failed", detail, hint="Check --backend.") from error

    def _check_supported(self, query: ScoreQuery) -> None:
        needed: dict[Feature, bool] = {
            "channel": query.scoring == "channel",
            "whole_labels": query.scoring == "mean" or query.choices is not None,
        }
        for feature in self.lacks:
            if needed.get(feature):
                raise self._unsupported_error(feature)

    def _unsupported_error(self, feature: Feature) -> InvalidInput:
        detail = f"The {self.name} backend cannot give {FEATURE_DESCRIPTIONS[feature]}."
        return InvalidInput("unsupported_by_backend", detail)


def likeliest(tokens: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Return the PROBE_TOKENS most likely of some tokens, with their log-probabilities."""
    return dict(sorted(tokens, key=lambda pair: -pair[1])[:PROBE_TOKENS])
