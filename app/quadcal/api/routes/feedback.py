"""Defines the routes for feedback and drift, and for inspecting a version."""

from typing import Annotated

from fastapi import APIRouter, Body, Path, Query, Request, Response

from quadcal.api import examples
from quadcal.api.bodies import BodyRoute, as_json
from quadcal.api.forms import upload_form
from quadcal.api.parameters import RECORDED, IdempotencyKey, Limit, TaskId, Version
from quadcal.api.uploads import file_info
from quadcal.evaluation.plane import Plane
from quadcal.monitoring.drift import KEPT_HOURS, USUAL_HOURS, DriftMonitor, TaskDrift
from quadcal.schemas.examples import ExampleList, FeedbackRowList, FlatExampleList
from quadcal.schemas.requests import FeedbackRequest, SuggestRequest
from quadcal.schemas.responses import FeedbackReceipt, FeedbackStatus, Suggestions
from quadcal.server.executor import BoundedExecutor
from quadcal.service import feedback
from quadcal.service.examples import draw_plane, list_flat_rows, list_training_rows
from quadcal.service.feedback import HANDLE_PATTERN, REMOVABLE_PATTERN
from quadcal.service.labelling import suggest_inputs
from quadcal.service.service import Service


def feedback_routes(service: Service, monitor: DriftMonitor) -> APIRouter:
    routes = APIRouter(prefix="/calibrators/{task_id}", tags=["After launch"], route_class=BodyRoute)
    executor = BoundedExecutor("reviews", service.limits.max_queue, threads=4, bulk=True)

    @routes.post(
        "/feedback",
        status_code=201,
        openapi_extra=upload_form(sampling="random for a random sample of traffic, or selected."),
    )
    def add_feedback(
        task_id: TaskId,
        body: Annotated[FeedbackRequest, Body(openapi_examples=examples.FEEDBACK)],
        request: Request,
        idempotency_key: IdempotencyKey = None,
    ) -> FeedbackReceipt:
        """Store corrected labels. Predictions change only after a refit with `"feedback": true`."""
        file, notices = file_info(request)
        receipt = feedback.add_feedback(
            service, task_id, body, idempotency_key, file.flag_columns if file else ()
        )
        receipt.warnings[:0] = notices
        return receipt

    @routes.get("/feedback")
    async def feedback_status(task_id: TaskId, version: Version = None) -> FeedbackStatus:
        """Count the feedback received, and how much of it a version lacks."""
        return await executor.run(feedback.feedback_status, service, task_id, version)

    @routes.delete("/feedback", status_code=204, dependencies=RECORDED)
    def clear_feedback(task_id: TaskId) -> None:
        """Discard the task's feedback. The rows that a version was fitted on stay as its examples."""
        feedback.clear_feedback(service, task_id)

    @routes.get("/feedback/rows")
    async def list_feedback(
        task_id: TaskId,
        cursor: Annotated[str | None, Query(pattern=HANDLE_PATTERN, description="The last `next`.")] = None,
        limit: Limit = 100,
    ) -> FeedbackRowList:
        """List the rows of feedback, oldest first."""
        return await executor.run(feedback.list_feedback, service, task_id, cursor, limit)

    @routes.delete("/feedback/rows/{row}", status_code=204, dependencies=RECORDED)
    def remove_feedback_row(
        task_id: TaskId, row: Annotated[str, Path(pattern=REMOVABLE_PATTERN, description="The row's `row`.")]
    ) -> None:
        """Take back one row of feedback, so that no refit learns from it. Or discard a damaged file."""
        feedback.remove_feedback_row(service, task_id, row)

    @routes.post("/suggest")
    async def suggest(
        task_id: TaskId,
        body: Annotated[SuggestRequest, Body(openapi_examples=examples.SUGGEST)],
        request: Request,
    ) -> Suggestions:
        """Suggest which of these inputs, or of the task's pool, to label next. Nothing is stored."""
        return await executor.run(suggest_inputs, service, task_id, body, watch=request)

    @routes.get("/drift")
    def drift(
        task_id: TaskId,
        version: Version = None,
        hours: Annotated[int, Query(ge=1, le=KEPT_HOURS)] = USUAL_HOURS,
    ) -> TaskDrift:
        """Compare recent predictions with the estimate set. Only counts are kept, never texts."""
        return monitor.drift(task_id, version, hours)

    @routes.get("/examples", response_model=ExampleList | FlatExampleList)
    async def list_examples(
        task_id: TaskId,
        request: Request,
        version: Version = None,
        row: Annotated[list[str] | None, Query(description="The rows to list, by report name.")] = None,
        cursor: Annotated[int, Query(ge=0)] = 0,
        limit: Limit = 100,
        flat: Annotated[
            bool, Query(description="List the demonstrations too, and in the shape that a fit takes.")
        ] = False,
    ) -> Response:
        """List the rows of the estimate set. With `flat` and no `limit`, one page has all that fit in it."""
        chosen = service, task_id, version, row or [], cursor
        if flat:
            most = limit if "limit" in request.query_params else None
            return await executor.run(lambda: as_json(list_flat_rows(*chosen, most)))
        return as_json(await executor.run(list_training_rows, *chosen, limit))

    @routes.get("/plane")
    async def plane(task_id: TaskId, request: Request, version: Version = None) -> Plane:
        """Return QuadCal's classes and boundary for a plot.

        If the version uses another method, QuadCal is fitted on its examples.
        """
        return await executor.run(draw_plane, service, task_id, version, watch=request)

    return routes
