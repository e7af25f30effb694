"""Checks that a worker's answer has the shape and the values that its query calls for."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quadcal.errors import UpstreamFailed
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
    Scores,
)
from quadcal.scoring.training import TrainedStudent, TrainingQuery
from quadcal.student.network import Network

# Rounding may put a log-probability this far above 0, and a probability or a unit length this far from 1.
ROUNDING = 0.01
# No prompt is long enough for a lower score, and a much lower one would overflow in a fit.
_LOWEST_SCORE = -1e12


class AnswerChecks:
    """Raises `UpstreamFailed` for an answer that no working model could give.

    A query does not say how wide states, vectors or the vocabulary are, so the first answer of each model
    sets those sizes for the later ones.
    """

    def __init__(self) -> None:
        self._sizes: dict[tuple[str, ...], int] = {}

    def identity(self, model: ModelIdentity) -> None:
        numbers = [model.tolerance, *(model.probe or {}).values()]
        valid = bool(model.name and model.revision and model.dtype) and all(map(math.isfinite, numbers))
        _require(valid and model.tolerance >= 0, "the model's identity is not valid")

    def scores(self, query: ScoreQuery, answer: Scores) -> None:
        self.identity(answer.model)
        rows, labels = len(query.inputs), query.labels()
        width = max(map(len, labels), default=0)
        if query.states_only and answer.states is not None and not answer.log_probs.size:
            width = 0
        _check_array("log_probs", answer.log_probs, np.float64, rows, width)
        _check_flags("truncated", answer.truncated, rows)
        if answer.censored is not None:
            _check_flags("censored", answer.censored, rows, width)
        is_label = np.arange(width) < np.array([len(own) for own in labels])[:, None]
        scores = answer.log_probs[is_label]
        _require_real(np.isfinite(scores).all(), "log_probs")
        # A label's probability is a sum over its words, each of which is at most 1.
        highest = math.log(max([1, *map(len, query.words)])) + ROUNDING
        _require(((scores > _LOWEST_SCORE) & (scores <= highest)).all(), "log_probs is out of range")
        _require(np.isneginf(answer.log_probs[~is_label]).all(), "it scores a choice that does not exist")
        wanted = query.states and query.scoring != "channel"
        if answer.states is not None:
            _require(wanted, "it has states that were not asked for")
            _check_array("states", answer.states, np.float16, rows, 3, None)
            _require_real(np.isfinite(answer.states).all(), "states")
        if wanted:
            self._check_size("states", answer.model, 0 if answer.states is None else answer.states.shape[2])

    def embeddings(self, query: EmbeddingQuery, answer: Embeddings) -> None:
        self.identity(answer.model)
        _check_array("vectors", answer.vectors, np.float16, len(query.inputs), None)
        _check_flags("truncated", answer.truncated, len(query.inputs))
        _require_real(np.isfinite(answer.vectors).all(), "vectors")
        lengths = np.linalg.norm(answer.vectors.astype(np.float32), axis=1)
        _require((lengths <= 1 + ROUNDING).all(), "vectors is not normalised")
        self._check_size("vectors", answer.model, answer.vectors.shape[1])

    def next_tokens(self, query: NextTokenQuery, answer: NextTokens) -> None:
        self.identity(answer.model)
        tokens, log_probs = answer.tokens, answer.log_probs
        _check_array("tokens", tokens, np.int64, len(query.inputs), None)
        _check_array("log_probs", log_probs, np.float64, *tokens.shape)
        _check_flags("truncated", answer.truncated, len(query.inputs))
        count = tokens.shape[1]
        _require(count <= (query.top or count), "it has more tokens than were asked for")
        # A model may rule a token out, but not its likeliest one.
        _require_real((log_probs < np.inf).all() and np.isfinite(log_probs[:, 0]).all(), "log_probs")
        _require((log_probs[:, :-1] >= log_probs[:, 1:]).all(), "the tokens are not in order")
        totals = np.logaddexp.reduce(log_probs, axis=1)
        _require((totals <= ROUNDING).all(), "log_probs is out of range")
        _require((tokens >= 0).all() and np.diff(np.sort(tokens)).all(), "a token is negative or repeated")
        if count != query.top:
            # Only the whole vocabulary can be shorter than what was asked for.
            _require(tokens.max() < count and (totals >= -ROUNDING).all(), "tokens are missing")
            self._check_size("vocabulary", answer.model, count)
        vocabulary = self._sizes.get(_size_key("vocabulary", answer.model), math.inf)
        _require(tokens.max() < vocabulary, "a token is not in the vocabulary")

    def completions(self, query: CompletionQuery, answer: Completions) -> None:
        self.identity(answer.model)
        matching = list(map(len, answer.texts)) == list(map(len, query.first_tokens))
        _require(matching, "it does not have one text for each first token")

    def rendering(self, query: ScoreQuery, answer: Rendering) -> None:
        _require((answer.n_tokens or 0) >= 0, "n_tokens is negative")

    def student(self, query: TrainingQuery, answer: TrainedStudent) -> None:
        self.identity(answer.model)
        try:
            output = Network(answer.onnx, answer.tokenizer).run(query.texts[:8])
        except ValueError:
            raise wrong_answer("its student cannot be run") from None
        _check_array("log_probs", output.log_probs, np.float64, None, query.targets.shape[1])
        finite = np.isfinite(output.log_probs).all() and np.isfinite(output.features).all()
        _require(finite, "its student gives NaN or infinity")

    def _check_size(self, name: str, model: ModelIdentity, size: int) -> None:
        first = self._sizes.setdefault(_size_key(name, model), size)
        _require(size == first, f"the size of {name} is {size}, but was {first} when this API first asked")


def wrong_answer(fault: str) -> UpstreamFailed:
    """Return the error for a worker's answer that cannot be used."""
    detail = f"The server at --worker-url gave a wrong answer: {fault}."
    return UpstreamFailed("worker_failed", detail, hint="Check its log, its version and --backend.")


def _size_key(name: str, model: ModelIdentity) -> tuple[str, ...]:
    return name, model.revision, model.dtype, model.profile, str(model.own_pooling)


def _require(condition: bool | np.bool_, fault: str) -> None:
    if not condition:
        raise wrong_answer(fault)


def _require_real(condition: bool | np.bool_, name: str) -> None:
    if not condition:
        detail = f"The worker gave NaN or infinity in {name}."
        raise UpstreamFailed("scores_not_finite", detail, hint="Run it with --dtype float32 or bfloat16.")


def _check_array(name: str, array: NDArray[Any], dtype: type, *shape: int | None) -> None:
    """Check an array's dtype and shape. None in the shape stands for any size but 0."""
    _require(array.dtype == dtype, f"{name} is {array.dtype}, not {np.dtype(dtype)}")
    fits = (found > 0 if size is None else found == size for found, size in zip(array.shape, shape))
    expected = ", ".join("any" if size is None else str(size) for size in shape)
    _require(array.ndim == len(shape) and all(fits), f"{name} has the shape {array.shape}, not ({expected})")


def _check_flags(name: str, array: NDArray[Any], *shape: int) -> None:
    _check_array(name, array, np.bool_, *shape)
    _require((array.view(np.uint8) <= 1).all(), f"{name} holds more than true and false")
