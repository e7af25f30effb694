"""Defines the routes for a task's pool of unlabelled texts."""

from typing import Annotated

from fastapi import APIRouter, Body, Query, Request

from quadcal.api import examples
from quadcal.api.bodies import InputsRoute
from quadcal.api.forms import upload_form
from quadcal.api.parameters import RECORDED, Limit, TaskId
from quadcal.api.uploads import file_info
from quadcal.schemas.requests import PoolRequest
from quadcal.schemas.responses import PoolPage, PoolReceipt
from quadcal.server.executor import BoundedExecutor
from quadcal.service import pool
from quadcal.service.service import Service


def pool_routes(service: Service) -> APIRouter:
    routes = APIRouter(prefix="/calibrators/{task_id}/pool", tags=["After launch"], route_class=InputsRoute)
    executor = BoundedExecutor("pool", service.limits.max_queue, threads=4, bulk=True)

    @routes.post("", status_code=201, openapi_extra=upload_form())
    async def add_to_pool(
        task_id: TaskId, body: Annotated[PoolRequest, Body(openapi_examples=examples.POOL)], request: Request
    ) -> PoolReceipt:
        """Keep unlabelled texts with the task. Those that it already has are left out."""
        receipt = await executor.run(pool.add_inputs, service, task_id, body)
        receipt.file, receipt.warnings[:0] = file_info(request)
        return receipt

    @routes.get("")
    async def list_pool(
        task_id: TaskId, cursor: Annotated[int, Query(ge=0)] = 0, limit: Limit = 100
    ) -> PoolPage:
        """Count the task's unlabelled texts, and list them oldest first."""
        return await executor.run(pool.list_pool, service, task_id, cursor, limit)

    @routes.delete("", status_code=204, dependencies=RECORDED)
    async def clear_pool(task_id: TaskId) -> None:
        """Erase the task's unlabelled texts."""
        await executor.run(pool.clear_pool, service, task_id)

    return routes
