"""Turns errors into RFC 9457 problem responses."""

import json
import math
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from quadcal.caller import position_in
from quadcal.errors import QuadCalError, explain, internal_error, quoted
from quadcal.failures import Abandoned, Failure

PROBLEM_JSON = "application/problem+json"

_RETRY_AFTER_S = {429: 1, 503: 5}


class Problem(Failure):
    """Describes an error, as in RFC 9457."""

    type: str = "about:blank"
    title: str


async def handle_error(request: Request, error: Exception) -> Response:
    """Return the problem response for any exception. An unexpected one becomes a generic 500."""
    if isinstance(error, RequestValidationError):
        errors = [{**each, "loc": _path(*each["loc"])} for each in error.errors()]
        response = problem(422, "invalid_request", explain(errors) + ".")
    elif isinstance(error, HTTPException):
        detail = f"{request.method} {quoted(request.scope['path'], 200)}: {error.detail}."
        code = HTTPStatus(error.status_code).name.lower()
        response = problem(error.status_code, code, detail, error.headers)
    else:
        known = error if isinstance(error, QuadCalError) else internal_error()
        wait = {"Retry-After": str(math.ceil(known.retry_after))} if known.retry_after else None
        response = problem(known.status, known.code, known.detail, wait, known.hint, known.params)
        request.scope["quadcal.code"] = known.code
        request.scope["quadcal.hung_up"] = isinstance(known, Abandoned)
    return response


def _path(_: str, *steps: str | int) -> list[str | int]:
    """Return the path to a value from Pydantic's location, which begins with the part of the request."""
    match steps:
        case (str(name), int(index), *rest):
            return [name, position_in(name, index), *rest]
    return list(steps)


def problem(
    status: int,
    code: str,
    detail: str,
    headers: Mapping[str, str] | None = None,
    hint: str = "",
    params: Mapping[str, Any] | None = None,
) -> Response:
    title = HTTPStatus(status).phrase
    body = Problem(title=title, status=status, code=code, detail=detail, hint=hint, params=dict(params or {}))
    # A message may quote a text that is not valid Unicode.
    content = json.dumps(vars(body), ensure_ascii=False).encode(errors="replace")
    defaults = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    if status in _RETRY_AFTER_S:
        defaults["Retry-After"] = str(_RETRY_AFTER_S[status])
    return Response(content, status, defaults | dict(headers or {}), media_type=PROBLEM_JSON)
