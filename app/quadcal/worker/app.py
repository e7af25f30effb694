"""The worker's routes."""

from collections.abc import Callable
from typing import Any

from anyio import CapacityLimiter
from anyio.to_thread import run_sync
from fastapi import FastAPI, Response
from pydantic import BaseModel

from quadcal.scoring.base import (
    CompletionQuery,
    Completions,
    EmbeddingQuery,
    ModelIdentity,
    NextTokenQuery,
    ScoreQuery,
    Scorer,
)
from quadcal.scoring.wire import MEDIA_TYPE, to_bytes
from quadcal.server import create_server


def create_worker(scorer: Scorer) -> FastAPI:
    app = create_server("QuadCal worker", scorer.identity, openapi_url=None)
    # Model work has threads of its own, so that the probes never wait for one.
    threads = CapacityLimiter(64)

    async def arrays(work: Callable[[Any], Any], query: BaseModel) -> Response:
        return Response(await run_sync(lambda: to_bytes(work(query)), limiter=threads), media_type=MEDIA_TYPE)

    @app.get("/identity")
    def identity() -> ModelIdentity:
        return scorer.identity()

    @app.post("/score")
    async def score(query: ScoreQuery) -> Response:
        return await arrays(scorer.score, query)

    @app.post("/embed")
    async def embed(query: EmbeddingQuery) -> Response:
        return await arrays(scorer.embed, query)

    @app.post("/next-tokens")
    async def next_tokens(query: NextTokenQuery) -> Response:
        return await arrays(scorer.next_tokens, query)

    @app.post("/complete")
    async def complete(query: CompletionQuery) -> Completions:
        return await run_sync(scorer.complete, query, limiter=threads)

    return app
