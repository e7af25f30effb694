"""Defines the worker's routes."""

from collections.abc import Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel

from quadcal.backends.training_wire import TrainingRequest
from quadcal.limits import DEFAULT_LIMITS, Limits
from quadcal.scoring.base import CompletionQuery, EmbeddingQuery, NextTokenQuery, ScoreQuery, Scorer
from quadcal.scoring.wire import BULK_PRIORITY, MEDIA_TYPE, PROTOCOL, PROTOCOL_HEADER, to_bytes
from quadcal.server.access import OPEN, Access
from quadcal.server.app import create_server
from quadcal.server.executor import BoundedExecutor
from quadcal.worker.training import TrainingResponse

_HEADERS = {PROTOCOL_HEADER: PROTOCOL}


def create_worker(scorer: Scorer, limits: Limits = DEFAULT_LIMITS, access: Access = OPEN) -> FastAPI:
    app = create_server("QuadCal worker", scorer, limits, access, openapi_url=None)
    # A fit has only one query under way at a time, so a low limit does not apply to fits.
    urgent = BoundedExecutor("predictions", limits.max_queue)
    bulk = BoundedExecutor("bulk", max(limits.max_queue, DEFAULT_LIMITS.max_queue), bulk=True)

    async def queued(work: Callable[[Any], object], query: BaseModel, request: Request) -> Response:
        executor = bulk if request.headers.get("priority") == BULK_PRIORITY else urgent
        return await executor.run(lambda: _response(work(query)), watch=request)

    @app.get("/-/healthz")
    async def alive() -> None:
        """Answer the health check at the path that Ray Serve uses."""

    @app.get("/identity")
    def identity() -> Response:
        return _response(scorer.identity())

    @app.post("/score")
    async def score(query: ScoreQuery, request: Request) -> Response:
        return await queued(scorer.score, query, request)

    @app.post("/render")
    def render(query: ScoreQuery) -> Response:
        return _response(scorer.render(query))

    @app.post("/embed")
    async def embed(query: EmbeddingQuery, request: Request) -> Response:
        return await queued(scorer.embed, query, request)

    @app.post("/next-tokens")
    async def next_tokens(query: NextTokenQuery, request: Request) -> Response:
        return await queued(scorer.next_tokens, query, request)

    @app.post("/complete")
    async def complete(query: CompletionQuery, request: Request) -> Response:
        return await queued(scorer.complete, query, request)

    @app.post("/train")
    async def train(query: TrainingRequest) -> Response:
        return TrainingResponse(scorer, query, bulk)

    return app


def _response(result: object) -> Response:
    if isinstance(result, BaseModel):
        return Response(result.model_dump_json(), headers=_HEADERS, media_type="application/json")
    return Response(to_bytes(result), headers=_HEADERS, media_type=MEDIA_TYPE)
