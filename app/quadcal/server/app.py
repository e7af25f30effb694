"""Creates the base application, with access control, error handling, health checks and metrics."""

from collections.abc import Iterator
from copy import copy
from typing import Any

from anyio import CapacityLimiter
from anyio.to_thread import run_sync
from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, REGISTRY, Metric, generate_latest
from prometheus_client.registry import Collector
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from quadcal import __version__
from quadcal.actor import ACTOR
from quadcal.errors import QuadCalError
from quadcal.limits import Limits
from quadcal.scoring.base import InProcess, ModelIdentity, Scorer
from quadcal.server.access import Access, AccessMiddleware
from quadcal.server.intake import BodyMiddleware
from quadcal.server.observing import ObservingMiddleware
from quadcal.server.problems import PROBLEM_JSON, Problem, handle_error


class Health(BaseModel):
    status: str = "ok"


class Readiness(Health):
    model: ModelIdentity | None


class _VisibleSeries(Collector):
    """Gives the process's metrics without those of the tasks that the caller may not reach."""

    def collect(self) -> Iterator[Metric]:
        actor = ACTOR.get()
        for family in map(copy, REGISTRY.collect()):
            family.samples = [
                own for own in family.samples if "task" not in own.labels or actor.reaches(own.labels["task"])
            ]
            yield family


def create_server(
    title: str, scorer: Scorer | None, limits: Limits, access: Access, **arguments: Any
) -> FastAPI:
    problem = {"description": "An error.", "content": {PROBLEM_JSON: {"schema": Problem.model_json_schema()}}}
    # FastAPI's own 422 has another shape, and is listed unless a range covers it.
    responses: dict[int | str, Any] = {"4XX": problem, "default": problem}
    app = FastAPI(title=title, version=__version__, responses=responses, **arguments)
    for error_class in (QuadCalError, RequestValidationError, HTTPException):
        app.add_exception_handler(error_class, handle_error)
    # The middleware that is added last runs first.
    app.add_middleware(BodyMiddleware, limits)
    app.add_middleware(AccessMiddleware, access)
    app.add_middleware(ObservingMiddleware)
    probes = CapacityLimiter(16)

    @app.get("/healthz", tags=["Operations"], openapi_extra={"security": []})
    async def healthz() -> Health:
        """Report that the process is alive. It answers 503 once its own model's device has failed."""
        if isinstance(scorer, InProcess):
            scorer.check_alive()
        return Health()

    @app.get("/readyz", tags=["Operations"], openapi_extra={"security": []})
    async def readyz() -> Readiness:
        """Report that the service can predict. It answers 503 while the model is loading or unreachable."""
        return Readiness(model=await run_sync(scorer.identity, limiter=probes) if scorer else None)

    @app.get("/metrics", tags=["Operations"], response_class=PlainTextResponse)
    def metrics() -> Response:
        """Return the metrics in the Prometheus text format."""
        return Response(generate_latest(_VisibleSeries()), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return app
