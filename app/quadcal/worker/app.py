"""Defines the worker's routes."""

from collections.abc import Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from quadcal.backends.training_wire import TrainingRequest
from quadcal.limits import DEFAULT_LIMITS, Limits
from quadcal.scoring.base import (
    CompletionQuery,
    Completions,
    EmbeddingQuery,
    ModelIdentity,
    NextTokenQuery,
    Rendering,
    ScoreQuery,
    Scorer,
)
from quadcal.scoring.wire import BULK_PRIORITY, MEDIA_TYPE, PROTOCOL, PROTOCOL_HEADER, to_bytes
from quadcal.server.access import OPEN, Access
from quadcal.server.app import create_server
from quadcal.server.executor import BoundedExecutor
from quadcal.worker.training import TrainingResponse


def create_worker(scorer: Scorer, limits: Limits = DEFAULT_LIMITS, access: Access = OPEN) -> FastAPI:
    app = create_server("QuadCal worker", scorer, limits, access, openapi_url=None)
    app.add_middleware(_with_protocol)
    # A fit has only one query under way at a time, so a low limit does not apply to fits.
    urgent = BoundedExecutor("predictions", limits.max_queue)
    bulk = BoundedExecutor("bulk", max(limits.max_queue, DEFAULT_LIMITS.max_queue), bulk=True)

    def executor_for(request: Request) -> BoundedExecutor:
        return bulk if request.headers.get("priority") == BULK_PRIORITY else urgent

    async def binary_response(work: Callable[[Any], Any], query: BaseModel, request: Request) -> Response:
        content = await executor_for(request).run(lambda: to_bytes(work(query)), watch=request)
        return Response(content, media_type=MEDIA_TYPE)

    @app.get("/-/healthz")
    async def alive() -> None:
        """Answer the health check at the path that Ray Serve uses."""

    @app.get("/identity")
    def identity() -> ModelIdentity:
        return scorer.identity()

    @app.post("/score")
    async def score(query: ScoreQuery, request: Request) -> Response:
        return await binary_response(scorer.score, query, request)

    @app.post("/render")
    def render(query: ScoreQuery) -> Rendering:
        return scorer.render(query)

    @app.post("/embed")
    async def embed(query: EmbeddingQuery, request: Request) -> Response:
        return await binary_response(scorer.embed, query, request)

    @app.post("/next-tokens")
    async def next_tokens(query: NextTokenQuery, request: Request) -> Response:
        return await binary_response(scorer.next_tokens, query, request)

    @app.post("/complete")
    async def complete(query: CompletionQuery, request: Request) -> Completions:
        return await executor_for(request).run(scorer.complete, query, watch=request)

    @app.post("/train")
    async def train(query: TrainingRequest) -> Response:
        return TrainingResponse(scorer, query, bulk)

    return app


def _with_protocol(app: ASGIApp) -> ASGIApp:
    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)[PROTOCOL_HEADER] = PROTOCOL
            await send(message)

        await app(scope, receive, send_marked)

    return call
