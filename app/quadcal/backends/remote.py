"""The scorer in another process: a client of `quadcal worker`."""

import httpx
from pydantic import BaseModel, HttpUrl, ValidationError

from quadcal.errors import InvalidInput, Unavailable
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
from quadcal.scoring.wire import from_bytes

_PROBE_TIMEOUT = httpx.Timeout(5)
# Long enough for one query of the longest texts on a CPU.
_WORK_TIMEOUT = httpx.Timeout(1800, connect=5)


class RemoteScorer:
    def __init__(self, url: str) -> None:
        try:
            address = str(HttpUrl(url))
        except ValidationError:
            detail = f"--worker-url must be an address such as http://host:8001, not {url!r}."
            raise InvalidInput("invalid_settings", detail) from None
        # Idle connections are dropped before uvicorn's five seconds, so none closes under a request.
        limits = httpx.Limits(keepalive_expiry=2)
        self._client = httpx.Client(base_url=address, limits=limits, trust_env=False)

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
        try:
            if query is None:
                response = self._client.get(path, timeout=_PROBE_TIMEOUT)
            else:
                body, headers = query.model_dump_json(), {"Content-Type": "application/json"}
                response = self._client.post(path, content=body, headers=headers, timeout=_WORK_TIMEOUT)
        except httpx.HTTPError as error:
            detail = f"The scoring worker did not answer ({type(error).__name__}). Check that it is running."
            raise Unavailable("worker_unreachable", detail) from error
        if response.is_success:
            return response.content
        if response.status_code in (422, 503) and "problem+json" in response.headers.get("Content-Type", ""):
            problem = response.json()
            kind = InvalidInput if response.status_code == 422 else Unavailable
            raise kind(problem["code"], problem["detail"])
        detail = f"The server at --worker-url answered {response.status_code}. Check its address and its log."
        raise Unavailable("worker_failed", detail)
