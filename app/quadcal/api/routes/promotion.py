"""Defines the routes that move a version between servers."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import TypeAdapter, ValidationError

from quadcal.api.bodies import as_json
from quadcal.api.forms import MULTIPART, read_form
from quadcal.api.parameters import RECORDED, TaskId, Version
from quadcal.api.zips import ZIP_RESPONSES, zip_response
from quadcal.errors import InvalidInput, explain
from quadcal.schemas.versions import CalibratorInfo
from quadcal.server.executor import BoundedExecutor
from quadcal.service.promotion import export_version, import_version
from quadcal.service.service import Service

_ACTIVATE = "If false, predictions keep using the task's active version."
_PARTS = {
    "file": {"type": "string", "format": "binary", "description": "The zip that an export gave."},
    "activate": {"type": "boolean", "default": True, "description": _ACTIVATE},
}
_FORM: dict[str, Any] = {"schema": {"type": "object", "required": ["file"], "properties": _PARTS}}
_BOOLEAN = TypeAdapter(bool)


def promotion_routes(service: Service) -> APIRouter:
    routes = APIRouter(prefix="/calibrators/{task_id}", tags=["Calibrators"])
    executor = BoundedExecutor("promotions", service.limits.max_queue, threads=2)

    @routes.get("/export", response_class=Response, responses=ZIP_RESPONSES)
    async def export_calibrator(
        task_id: TaskId,
        version: Version = None,
        examples: Annotated[bool, Query(description="Include the examples, which a refit needs.")] = True,
    ) -> Response:
        """Return one version as a zip, which another server can import."""
        return zip_response(task_id, *await executor.run(export_version, service, task_id, version, examples))

    @routes.post(
        "/import",
        status_code=201,
        dependencies=RECORDED,
        response_model=CalibratorInfo,
        openapi_extra={"requestBody": {"content": {MULTIPART: _FORM}}},
    )
    async def import_calibrator(
        task_id: TaskId, request: Request, activate: Annotated[bool, Query(description=_ACTIVATE)] = True
    ) -> Response:
        """Store an exported version as this task's next version. The task need not exist."""
        parts = await read_form(request, list(_PARTS), service.limits)
        try:
            activate &= _BOOLEAN.validate_python(parts.get("activate", [True])[0])
        except ValidationError as error:
            raise InvalidInput("invalid_request", explain(error.errors(), "activate") + ".") from None
        info = await executor.run(import_version, service, task_id, parts["file"][0], activate)
        location = f"{request.scope['root_path']}/calibrators/{task_id}/versions/{info.version}"
        return as_json(info, 201, {"Location": location})

    return routes
