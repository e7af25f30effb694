"""Calls a scorer that runs in another process, under `quadcal worker`."""

from collections.abc import Callable
from typing import TypeVar

import httpx
from pydantic import BaseModel

from quadcal.backends.checks import AnswerChecks, wrong_answer
from quadcal.backends.training_wire import read_answer, request_body
from quadcal.backends.upstream import Upstream, retry_after
from quadcal.caller import CALLER, Progress
from quadcal.errors import QuadCalError, Unavailable, UpstreamFailed
from quadcal.failures import Failure, WorkerUnreachable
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
from quadcal.scoring.wire import BULK_PRIORITY, PROTOCOL, PROTOCOL_HEADER, from_bytes
from quadcal.settings import WorkerSettings

Query = TypeVar("Query", bound=BaseModel)
Result = TypeVar("Result")

# A worker's errors with these statuses are passed on to the API's caller.
_PASSED_ON = (413, 422, 429, 503)
_MALFORMED = "it is not in the format of a QuadCal worker"


class RemoteScorer:
    """Scores on a worker, and checks each answer before anything can use or store it."""

    def __init__(self, settings: WorkerSettings) -> None:
        # Ray Serve's proxy answers this path itself, however long the replicas' queues are.
        self._upstream = Upstream(settings, "/-/healthz", _worker_error)
        self._check = AnswerChecks()
        self._timeout_s = settings.worker_timeout

    def close(self) -> None:
        self._upstream.close()

    def identity(self) -> ModelIdentity:
        answer = _parse(ModelIdentity, self._upstream.run(self._upstream.get("/identity")))
        self._check.identity(answer)
        return answer

    def score(self, query: ScoreQuery) -> Scores:
        return self._ask("/score", query, Scores, self._check.scores)

    def render(self, query: ScoreQuery) -> Rendering:
        return self._ask("/render", query, Rendering, self._check.rendering)

    def embed(self, query: EmbeddingQuery) -> Embeddings:
        return self._ask("/embed", query, Embeddings, self._check.embeddings)

    def next_tokens(self, query: NextTokenQuery) -> NextTokens:
        return self._ask("/next-tokens", query, NextTokens, self._check.next_tokens)

    def complete(self, query: CompletionQuery) -> Completions:
        return self._ask("/complete", query, Completions, self._check.completions)

    def train(self, query: TrainingQuery) -> TrainedStudent:
        progress = CALLER.get().progress
        progress.stage, progress.done, progress.total = "training", 0, 0
        answer = self._upstream.run(self._follow_training(request_body(query), progress))
        self._check.student(query, answer)
        return answer

    async def _follow_training(self, body: str, progress: Progress) -> TrainedStudent:
        async with self._upstream.stream("/train", body) as chunks:
            try:
                answer = await read_answer(chunks, progress, self._timeout_s)
            except ValueError:
                raise wrong_answer(_MALFORMED) from None
            except EOFError:
                detail = "The worker stopped while it was training."
                raise WorkerUnreachable(detail, hint="Check its log.") from None
        if not isinstance(answer, Failure):
            return answer
        if answer.status not in _PASSED_ON:
            detail = "The worker failed while it was training."
            raise Unavailable("worker_failed", detail, hint="Check its log.")
        raise _rebuilt(answer, answer.status)

    def _ask(
        self, path: str, query: Query, result_class: type[Result], check: Callable[[Query, Result], None]
    ) -> Result:
        headers = {"Priority": BULK_PRIORITY} if CALLER.get().bulk else {}
        response = self._upstream.run(self._upstream.post(path, query.model_dump_json(), headers))
        answer = _parse(result_class, response)
        check(query, answer)
        return answer


def _parse(result_class: type[Result], response: httpx.Response) -> Result:
    if response.headers.get(PROTOCOL_HEADER) != PROTOCOL:
        detail = "The server at --worker-url is not a worker of this release."
        raise UpstreamFailed("worker_outdated", detail, hint="Run the same release on both.")
    try:
        if issubclass(result_class, BaseModel):
            return result_class.model_validate_json(response.content, strict=True)
        return from_bytes(result_class, response.content)
    except (ValueError, TypeError):
        raise wrong_answer(_MALFORMED) from None


def _worker_error(response: httpx.Response) -> QuadCalError | None:
    """Return the error that the worker raised, or None if the response is not one of its final errors."""
    status = response.status_code
    if status in (401, 403) or "problem+json" not in response.headers.get("Content-Type", ""):
        return None
    try:
        failure = Failure.model_validate_json(response.content)
    except ValueError:
        return wrong_answer(f"its error ({status}) is not in the format of a QuadCal worker")
    if status not in _PASSED_ON:
        return None
    error = _rebuilt(failure, status)
    error.retry_after = retry_after(response) if error.status == 429 else None
    return error


def _rebuilt(failure: Failure, status: int) -> QuadCalError:
    error = failure.error()
    if error.status != status:
        return wrong_answer(f"the error {error.code} came with the status {status}")
    return error
