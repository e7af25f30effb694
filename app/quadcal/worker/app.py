"""The worker's routes."""

from collections.abc import Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel

from quadcal.gate import Gate
from quadcal.scoring.base import (
    CompletionQuery,
    Completions,
    EmbeddingQuery,
    ModelIdentity,
    NextTokenQuery,
    ScoreQuery,
    Scorer,
)
from quadcal.scoring.wire import BULK_PRIORITY, MEDIA_TYPE, to_bytes
from quadcal.server import create_server
from quadcal.settings import DEFAULT_MAX_QUEUE


def create_worker(scorer: Scorer, max_queue: int = DEFAULT_MAX_QUEUE) -> FastAPI:
    app = create_server("QuadCal worker", scorer.identity, openapi_url=None)
    # A fit has one query under way at a time and cannot retry it, so a low limit does not apply to fits.
    urgent, bulk = Gate(max_queue), Gate(max(max_queue, DEFAULT_MAX_QUEUE), bulk=True)

    def gate(request: Request) -> Gate:
        return bulk if request.headers.get("priority") == BULK_PRIORITY else urgent

    async def arrays(work: Callable[[Any], Any], query: BaseModel, request: Request) -> Response:
        content = await gate(request).run(lambda: to_bytes(work(query)), watch=request)
        return Response(content, media_type=MEDIA_TYPE)

    @app.get("/identity")
    def identity() -> ModelIdentity:
        return scorer.identity()

    @app.post("/score")
    async def score(query: ScoreQuery, request: Request) -> Response:
        return await arrays(scorer.score, query, request)

    @app.post("/embed")
    async def embed(query: EmbeddingQuery, request: Request) -> Response:
        return await arrays(scorer.embed, query, request)

    @app.post("/next-tokens")
    async def next_tokens(query: NextTokenQuery, request: Request) -> Response:
        return await arrays(scorer.next_tokens, query, request)

    @app.post("/complete")
    async def complete(query: CompletionQuery, request: Request) -> Completions:
        return await gate(request).run(scorer.complete, query, watch=request)

    return app
