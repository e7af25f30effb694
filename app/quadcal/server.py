"""What the API and the worker share: problem+json errors and the two probes."""

from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from quadcal import __version__
from quadcal.errors import Busy, Conflict, InvalidInput, NotFound, QuadCalError, Unavailable, explain
from quadcal.scoring.base import ModelIdentity

PROBLEM_JSON = "application/problem+json"

_STATUSES = {InvalidInput: 422, NotFound: 404, Conflict: 409, Busy: 429, Unavailable: 503}
_RETRY_AFTER_S = {429: 1, 503: 5}


class Problem(BaseModel):
    """An error, as in RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="A stable name for the cause.")
    detail: str


class Health(BaseModel):
    status: str = "ok"


class Readiness(Health):
    model: ModelIdentity | None


def create_server(title: str, identity: Callable[[], ModelIdentity | None], **arguments: Any) -> FastAPI:
    problem = {"description": "An error.", "content": {PROBLEM_JSON: {"schema": Problem.model_json_schema()}}}
    app = FastAPI(title=title, version=__version__, responses={"default": problem}, **arguments)
    for kind in (QuadCalError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _handle)

    @app.get("/healthz", tags=["Probes"])
    async def healthz() -> Health:
        """The process is alive."""
        return Health()

    @app.get("/readyz", tags=["Probes"])
    def readyz() -> Readiness:
        """The service can predict. It answers 503 while the model is loading or out of reach."""
        return Readiness(model=identity())

    return app


async def _handle(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, QuadCalError):
        return _problem(_STATUSES[type(error)], error.code, error.detail)
    if isinstance(error, RequestValidationError):
        # The first step of each location says only where in the request the value was.
        errors = [{**each, "loc": each["loc"][1:]} for each in error.errors()]
        return _problem(422, "invalid_request", explain(errors) + ".")
    if isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).name.lower()
        return _problem(
            error.status_code, code, f"{request.method} {request.url.path}: {error.detail}.", error.headers
        )
    return _problem(500, "internal_error", "This is a fault in QuadCal. The server's log has the traceback.")


def _problem(status: int, code: str, detail: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    problem = Problem(title=HTTPStatus(status).phrase, status=status, code=code, detail=detail)
    if status in _RETRY_AFTER_S:
        headers = {"Retry-After": str(_RETRY_AFTER_S[status])}
    return JSONResponse(problem.model_dump(), status, headers, media_type=PROBLEM_JSON)
