"""The worker's routes."""

from anyio import CapacityLimiter
from anyio.to_thread import run_sync
from fastapi import FastAPI, Response

from quadcal.scoring.base import (
    CompletionQuery,
    Completions,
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

    @app.get("/identity")
    def identity() -> ModelIdentity:
        return scorer.identity()

    @app.post("/score")
    async def score(query: ScoreQuery) -> Response:
        return Response(
            await run_sync(lambda: to_bytes(scorer.score(query)), limiter=threads), media_type=MEDIA_TYPE
        )

    @app.post("/next-tokens")
    async def next_tokens(query: NextTokenQuery) -> Response:
        return Response(
            await run_sync(lambda: to_bytes(scorer.next_tokens(query)), limiter=threads),
            media_type=MEDIA_TYPE,
        )

    @app.post("/complete")
    async def complete(query: CompletionQuery) -> Completions:
        return await run_sync(scorer.complete, query, limiter=threads)

    return app
