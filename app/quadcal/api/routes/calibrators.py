"""Defines the routes that list, activate, export and delete tasks and their versions."""

from typing import Annotated

from fastapi import APIRouter, Body, Path, Query, Response

from quadcal.api import examples
from quadcal.api.bodies import BodyRoute
from quadcal.api.parameters import RECORDED, Limit, TaskId, Version
from quadcal.api.zips import ZIP_RESPONSES, zip_response
from quadcal.jobs.jobs import Jobs
from quadcal.registry import events
from quadcal.registry.events import EVENT_ID_PATTERN, EventList
from quadcal.schemas.requests import ActivateRequest
from quadcal.schemas.responses import Pruned
from quadcal.schemas.versions import CalibratorInfo, CalibratorList
from quadcal.server.executor import BoundedExecutor
from quadcal.service import catalogue, student, tasks
from quadcal.service.service import Service

Number = Annotated[int, Path(ge=1)]


def calibrator_routes(service: Service, jobs: Jobs) -> APIRouter:
    routes = APIRouter(prefix="/calibrators", tags=["Calibrators"], route_class=BodyRoute)
    exports = BoundedExecutor("exports", service.limits.max_queue, threads=2)

    @routes.get("")
    def list_calibrators(cursor: str = "", limit: Limit = 100) -> CalibratorList:
        """List the active version of each task, or its latest if none is active, in order of `task_id`."""
        return catalogue.list_tasks(service, cursor, limit)

    @routes.get("/{task_id}")
    def get_calibrator(task_id: TaskId) -> CalibratorInfo:
        """Return the task's active version."""
        return catalogue.describe(service, task_id)

    @routes.delete("/{task_id}", status_code=204, dependencies=RECORDED)
    def delete_calibrator(task_id: TaskId) -> None:
        """Cancel the task's jobs, and remove every version with its texts."""
        jobs.delete_task(task_id)

    @routes.get("/{task_id}/versions")
    def list_versions(
        task_id: TaskId, cursor: Annotated[int, Query(ge=0)] = 0, limit: Limit = 100
    ) -> CalibratorList:
        """List the task's versions, oldest first."""
        return catalogue.list_versions(service, task_id, cursor, limit)

    @routes.get("/{task_id}/versions/{version}")
    def get_version(task_id: TaskId, version: Number) -> CalibratorInfo:
        return catalogue.describe(service, task_id, version)

    @routes.get("/{task_id}/onnx", response_class=Response, responses=ZIP_RESPONSES)
    async def export_student(
        task_id: TaskId,
        version: Version = None,
    ) -> Response:
        """Return a version's student as a zip, which runs with only ONNX Runtime and tokenizers."""
        return zip_response(task_id, *await exports.run(student.export, service, task_id, version))

    @routes.put("/{task_id}/active", dependencies=RECORDED)
    def activate(
        task_id: TaskId, body: Annotated[ActivateRequest, Body(openapi_examples=examples.ACTIVATE)]
    ) -> CalibratorInfo:
        """Promote a version, or roll back to one. Fits that are already under way will not replace it."""
        return tasks.activate(service, task_id, body.version, body.expected)

    @routes.delete("/{task_id}/versions/{version}", status_code=204, dependencies=RECORDED)
    def delete_version(task_id: TaskId, version: Number) -> None:
        """Remove one version, unless it is active. Removing the last one deletes the task."""
        jobs.delete_version(task_id, version)

    @routes.delete("/{task_id}/versions", dependencies=RECORDED)
    def prune_versions(task_id: TaskId, keep: Annotated[int, Query(ge=1)]) -> Pruned:
        """Remove all but the latest `keep` versions and the active one."""
        return Pruned(removed=tasks.prune(service, task_id, keep))

    @routes.get("/{task_id}/events")
    def list_events(
        task_id: TaskId,
        cursor: Annotated[str | None, Query(pattern=EVENT_ID_PATTERN)] = None,
        limit: Limit = 100,
    ) -> EventList:
        """List who changed the task and when, oldest first. The record outlives the task."""
        return events.page(service.registry.history(task_id), cursor or "", limit)

    return routes
