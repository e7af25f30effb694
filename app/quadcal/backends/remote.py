"""The scorer in another process: a client of `quadcal worker`."""

import asyncio
import threading
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

import httpx
from pydantic import BaseModel, HttpUrl, ValidationError

from quadcal.errors import Busy, InvalidInput, Unavailable
from quadcal.scoring.base import (
    CompletionQuery,
    Completions,
    EmbeddingQuery,
    Embeddings,
    ModelIdentity,
    NextTokenQuery,
    NextTokens,
    ScoreQuery,
    Scores,
)
from quadcal.scoring.caller import CALLER
from quadcal.scoring.wire import BULK_PRIORITY, from_bytes

_PROBE_TIMEOUT = httpx.Timeout(5)
# Long enough for one query of the longest texts on a CPU.
_WORK_TIMEOUT = httpx.Timeout(1800, connect=5)
_ERRORS = {422: InvalidInput, 429: Busy, 503: Unavailable}


class RemoteScorer:
    def __init__(self, url: str) -> None:
        try:
            address = str(HttpUrl(url))
        except ValidationError:
            detail = f"--worker-url must be an address such as http://host:8001, not {url!r}."
            raise InvalidInput("invalid_settings", detail) from None
        # Idle connections are dropped before uvicorn's five seconds, so none closes under a request.
        limits = httpx.Limits(keepalive_expiry=2)
        self._client = httpx.AsyncClient(base_url=address, limits=limits, trust_env=False)
        # Only an async call can be cancelled. That closes its connection, and the worker drops the query.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="worker-client", daemon=True)
        self._thread.start()

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._client.aclose(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def identity(self) -> ModelIdentity:
        try:
            return ModelIdentity.model_validate_json(self._call("/identity"))
        except ValidationError:
            raise Unavailable(
                "worker_failed", "The server at --worker-url is not a QuadCal worker."
            ) from None

    def score(self, query: ScoreQuery) -> Scores:
        return from_bytes(Scores, self._call("/score", query))

    def embed(self, query: EmbeddingQuery) -> Embeddings:
        return from_bytes(Embeddings, self._call("/embed", query))

    def next_tokens(self, query: NextTokenQuery) -> NextTokens:
        return from_bytes(NextTokens, self._call("/next-tokens", query))

    def complete(self, query: CompletionQuery) -> Completions:
        return Completions.model_validate_json(self._call("/complete", query))

    def _call(self, path: str, query: BaseModel | None = None) -> bytes:
        caller = CALLER.get()
        if query is None:
            sending = self._client.get(path, timeout=_PROBE_TIMEOUT)
        else:
            headers = {"Content-Type": "application/json"} | (
                {"Priority": BULK_PRIORITY} if caller.bulk else {}
            )
            sending = self._client.post(
                path, content=query.model_dump_json(), headers=headers, timeout=_WORK_TIMEOUT
            )
        call: Future[Any] = asyncio.run_coroutine_threadsafe(sending, self._loop)
        wait([call, caller.gone], return_when=FIRST_COMPLETED)
        call.cancel()
        caller.check_waiting()
        try:
            response = call.result()
        except httpx.HTTPError as error:
            detail = f"The scoring worker did not answer ({type(error).__name__}). Check that it is running."
            raise Unavailable("worker_unreachable", detail) from error
        if response.is_success:
            return response.content
        if response.status_code in _ERRORS and "problem+json" in response.headers.get("Content-Type", ""):
            problem = response.json()
            raise _ERRORS[response.status_code](problem["code"], problem["detail"])
        detail = f"The server at --worker-url answered {response.status_code}. Check its address and its log."
        raise Unavailable("worker_failed", detail)
