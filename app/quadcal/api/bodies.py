"""Reads request bodies: JSON with its numbers as spelled, or an uploaded file read into the same shape."""

import re
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.datastructures import Headers

from quadcal.api.forms import MULTIPART, Parts, part_names, read_form
from quadcal.api.uploads import batch_payload, form_payload, inputs_payload
from quadcal.caller import FIRST_INPUT
from quadcal.errors import InvalidInput, quoted
from quadcal.limits import Limits
from quadcal.server.intake import RESERVE_MEMORY
from quadcal.task.values import parse_object

_PARSE_INLINE_BYTES = 16384


def as_json(body: BaseModel, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(body.model_dump_json(), status, headers, "application/json")


class BodyRoute(APIRoute):
    """Reads the body itself, then lets FastAPI validate it as JSON."""

    read_file = staticmethod(form_payload)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()
        if self.body_field is None:
            return handler
        parts = part_names(self.openapi_extra)

        async def handle(request: Request) -> Response:
            first = request.headers.get("First-Input", "")
            FIRST_INPUT.set(int(first) if re.fullmatch("[0-9]{1,15}", first) else 0)
            payload, size = await _read(request, parts, self.read_file)
            request.scope[RESERVE_MEMORY](size)
            return await handler(_ParsedRequest(request, payload))

        return handle


class InputsRoute(BodyRoute):
    """Reads a file as unlabelled `inputs`, and not as `examples`."""

    read_file = staticmethod(inputs_payload)


class BatchRoute(BodyRoute):
    """Reads a file as `inputs`, and a second one as `examples`."""

    read_file = staticmethod(batch_payload)


class _ParsedRequest(Request):
    def __init__(self, request: Request, payload: dict[str, Any]) -> None:
        super().__init__(request.scope, request.receive)
        self._payload = payload

    @property
    def headers(self) -> Headers:
        others = [pair for pair in self.scope["headers"] if pair[0] != b"content-type"]
        return Headers(raw=[*others, (b"content-type", b"application/json")])

    async def body(self) -> bytes:
        return b"{}"  # FastAPI checks only that there is a body.

    async def json(self) -> Any:
        return self._payload


async def _read(
    request: Request, known: list[str], read_file: Callable[[Request, Parts], dict[str, Any]]
) -> tuple[dict[str, Any], int]:
    """Return the payload and its approximate size in bytes."""
    state = request.app.state
    limits: Limits = state.service.limits
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()

    def checked(payload: dict[str, Any]) -> tuple[dict[str, Any], int]:
        return payload, limits.check_payload(payload)

    if known and media_type == MULTIPART:
        parts = await read_form(request, known, limits)
        limits = replace(limits, max_inputs=limits.max_rows)  # Every file may have as many rows.
        return await state.parsing.run(lambda: checked(read_file(request, parts)), watch=request)
    if media_type != "application/json":
        expected = "application/json" + (f", or {MULTIPART} for a file (curl -F file=@…)" if known else "")
        raise InvalidInput(
            "wrong_content_type", f"Content-Type must be {expected}, not {quoted(media_type)}."
        )
    content = b"".join([chunk async for chunk in request.stream()])
    if len(content) < _PARSE_INLINE_BYTES:
        return checked(parse_object(content, "The body", limits))
    return await state.parsing.run(lambda: checked(parse_object(content, "The body", limits)))
