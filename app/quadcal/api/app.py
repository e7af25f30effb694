"""The API. Its routes move data in and out, and leave the work to the service, off the event loop."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from anyio.to_thread import run_sync
from fastapi import FastAPI
from fastapi.responses import RedirectResponse

from quadcal.api.fitting import fitting_routes
from quadcal.api.managing import job_routes, task_routes
from quadcal.api.predicting import predicting_routes
from quadcal.jobs.jobs import Jobs
from quadcal.server.access import OPEN, Access
from quadcal.server.app import create_server
from quadcal.server.gate import Gate
from quadcal.service.responses import MethodList
from quadcal.service.service import Service

_DESCRIPTION = (
    "Fit a calibrator on about 100 labelled examples with `POST /calibrators`, then call `POST /predict`."
)


def create_api(service: Service, jobs: Jobs, access: Access = OPEN) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        jobs.runner.start()
        yield
        await run_sync(jobs.close)

    identity = service.scorer.identity if service.scorer else lambda: None
    app = create_server(
        "QuadCal", identity, service.limits, access, description=_DESCRIPTION, lifespan=lifespan
    )
    # Parsing a large body takes several times its size, so few are parsed at once.
    app.state.service, app.state.parsing = service, Gate("parsing", service.limits.max_connections, threads=2)
    for routes in (
        fitting_routes(service, jobs),
        predicting_routes(service),
        task_routes(service.tasks, jobs),
        job_routes(jobs),
    ):
        app.include_router(routes)

    @app.get("/", include_in_schema=False)
    async def home() -> RedirectResponse:
        return RedirectResponse("docs")

    @app.get("/methods", tags=["Calibrators"])
    def methods() -> MethodList:
        """Each method, what it needs, and its options."""
        return MethodList.of_all()

    if access.roles:
        _ask_for_key(app)
    return app


def _ask_for_key(app: FastAPI) -> None:
    """In the OpenAPI document, which gives its page a place to enter one."""
    plain = app.openapi

    def with_key() -> dict[str, object]:
        document = plain()
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        return document | {"security": [{"key": []}]}

    app.openapi = with_key  # type: ignore[method-assign]
