"""Defines the routes that log a task's predictions, and that measure the answers which were given."""

from typing import Annotated

from fastapi import APIRouter, Body

from quadcal.api import examples
from quadcal.api.bodies import BodyRoute
from quadcal.api.parameters import RECORDED, TaskId
from quadcal.schemas.live import Live, LoggingRequest, LoggingStatus
from quadcal.server.executor import BoundedExecutor
from quadcal.service import capture
from quadcal.service.live import live
from quadcal.service.service import Service


def live_routes(service: Service) -> APIRouter:
    routes = APIRouter(prefix="/calibrators/{task_id}", tags=["After launch"], route_class=BodyRoute)
    executor = BoundedExecutor("live", service.limits.max_queue, threads=4)

    @routes.put("/logging", dependencies=RECORDED)
    async def set_logging(
        task_id: TaskId, body: Annotated[LoggingRequest, Body(openapi_examples=examples.LOGGING)]
    ) -> LoggingStatus:
        """Keep a random share of the task's inputs, each with its `id` and the answer that it got."""
        return await executor.run(capture.set_logging, service, task_id, body)

    @routes.get("/logging")
    async def get_logging(task_id: TaskId) -> LoggingStatus:
        """Show how much of the task's traffic is logged, and for how long."""
        return await executor.run(capture.logging_status, service, task_id)

    @routes.get("/live")
    async def live_accuracy(task_id: TaskId) -> Live:
        """Measure the answers that were really given, on the logged rows that have a label."""
        return await executor.run(live, service, task_id)

    return routes
