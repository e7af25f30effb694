"""Defines the route that hands out texts to label."""

from typing import Annotated

from fastapi import APIRouter, Body, Request

from quadcal.api import examples
from quadcal.api.bodies import BodyRoute
from quadcal.api.parameters import TaskId
from quadcal.schemas.requests import LabellingRequest
from quadcal.schemas.responses import TextsToLabel
from quadcal.server.executor import BoundedExecutor
from quadcal.service.labelling import texts_to_label
from quadcal.service.service import Service


def labelling_routes(service: Service) -> APIRouter:
    routes = APIRouter(prefix="/calibrators/{task_id}", tags=["After launch"], route_class=BodyRoute)
    # A person is waiting, so this does not give way to fits.
    executor = BoundedExecutor("labelling", service.limits.max_queue, threads=4)

    @routes.post("/to-label")
    async def to_label(
        task_id: TaskId,
        body: Annotated[LabellingRequest, Body(openapi_examples=examples.TO_LABEL)],
        request: Request,
    ) -> TextsToLabel:
        """Return texts of the pool to label next. Send each label as feedback, with its text's `sampling`."""
        return await executor.run(texts_to_label, service, task_id, body, watch=request)

    return routes
