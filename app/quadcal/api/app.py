"""Builds the API. Its routes move data in and out, and leave the work to the service, off the event loop."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from anyio.to_thread import run_sync
from fastapi import FastAPI

from quadcal.actor import ACTOR
from quadcal.api.page import page_routes
from quadcal.api.routes.calibrators import calibrator_routes
from quadcal.api.routes.feedback import feedback_routes
from quadcal.api.routes.fits import fit_routes
from quadcal.api.routes.jobs import job_routes
from quadcal.api.routes.labelling import labelling_routes
from quadcal.api.routes.live import live_routes
from quadcal.api.routes.pool import pool_routes
from quadcal.api.routes.predictions import prediction_routes
from quadcal.api.routes.promotion import promotion_routes
from quadcal.database.connection import Database
from quadcal.jobs.jobs import Jobs
from quadcal.monitoring.drift import DriftMonitor
from quadcal.monitoring.live import LiveMonitor
from quadcal.pipeline.kinds import KINDS
from quadcal.schemas.responses import KeyInfo, MethodList
from quadcal.server.access import OPEN, Access
from quadcal.server.app import create_server
from quadcal.server.executor import BoundedExecutor
from quadcal.service.service import Service

_DESCRIPTION = (
    "Fit a calibrator on about 100 labelled examples with `POST /calibrators`, then call `POST /predict`."
)


def create_api(
    service: Service, database: Database, access: Access = OPEN, keep_jobs_days: float = 7
) -> FastAPI:
    jobs, monitor = Jobs(service, database, keep_jobs_days), DriftMonitor(service, database)
    live = LiveMonitor(service)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        jobs.runner.start()
        monitor.start()
        live.start()
        yield
        await run_sync(live.stop)
        await run_sync(monitor.stop)
        await run_sync(jobs.close)

    app = create_server(
        "QuadCal",
        service.scorer,
        service.limits,
        access,
        description=_DESCRIPTION,
        lifespan=lifespan,
        # FastAPI's own pages load their scripts from a CDN, so `page_routes` serves these two.
        docs_url=None,
        redoc_url=None,
    )
    app.state.jobs, app.state.live = jobs, live
    # Parsing a large body takes several times its size, so few are parsed at once.
    app.state.service, app.state.parsing = (
        service,
        BoundedExecutor("parsing", service.limits.max_connections, threads=2),
    )
    for routes in (
        fit_routes(service, jobs),
        prediction_routes(service),
        calibrator_routes(service, jobs),
        feedback_routes(service, monitor),
        live_routes(service),
        pool_routes(service),
        labelling_routes(service),
        promotion_routes(service),
        job_routes(jobs),
        page_routes(),
    ):
        app.include_router(routes)

    @app.get("/methods", tags=["Calibrators"])
    def methods() -> MethodList:
        """List the methods, with what each needs and its options."""
        return MethodList.of_all(
            lambda method: [name for name, kind in KINDS.items() if kind.accepts(method)]
        )

    @app.get("/key", tags=["Operations"])
    def key() -> KeyInfo:
        """Say what the request's key may do. An admin key or a label key may call it."""
        actor, store = ACTOR.get(), service.store
        found = [own for own in store.task_ids() if actor.reaches(own) and store.versions(own)]
        return KeyInfo(name=actor.name, role=actor.role, tasks=list(actor.tasks), task_ids=found)

    if access.keys:
        _declare_api_key(app)
    return app


def _declare_api_key(app: FastAPI) -> None:
    """Declare the API key in the OpenAPI document, so that its page has a place to enter one."""
    original = app.openapi

    def with_key() -> dict[str, object]:
        document = original()
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        return document | {"security": [{"key": []}]}

    app.openapi = with_key  # type: ignore[method-assign]
