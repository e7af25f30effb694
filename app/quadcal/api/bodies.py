"""Request bodies: JSON with its spellings kept, or an uploaded file read into the same shape."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from anyio.to_thread import run_sync
from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import Headers, UploadFile
from starlette.exceptions import HTTPException

from quadcal.datasets.files import read_examples
from quadcal.errors import InvalidInput, listed, quoted
from quadcal.task.values import parse_json

MULTIPART = "multipart/form-data"

_WORTH_A_THREAD = 16384  # bytes


def upload(**fields: str) -> dict[str, Any]:
    """The `openapi_extra` of a route that also takes its examples as a file, with these text fields."""
    fields |= {
        "text_column": "The column that holds the text. Default: text.",
        "label_column": "The column that holds the label. Default: label.",
        "config": "A JSON object with any other keys of the JSON request.",
    }
    properties = {
        "file": {"type": "string", "format": "binary", "description": "CSV, TSV, JSON or JSON Lines."},
        **{name: {"type": "string", "default": "", "description": text} for name, text in fields.items()},
    }
    schema = {"type": "object", "required": ["file"], "properties": properties}
    return {"requestBody": {"content": {MULTIPART: {"schema": schema}}}}


class BodyRoute(APIRoute):
    """Reads the body itself, then lets FastAPI validate it as JSON."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()
        if self.body_field is None:
            return handler
        form = (self.openapi_extra or {}).get("requestBody", {}).get("content", {}).get(MULTIPART)

        async def handle(request: Request) -> Response:
            media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
            if form and media_type == MULTIPART:
                payload = await _read_form(request, list(form["schema"]["properties"]))
            elif media_type == "application/json":
                read = partial(_read_object, content := await request.body(), "The body")
                payload = read() if len(content) < _WORTH_A_THREAD else await run_sync(read)
            else:
                wanted = "application/json" + (
                    f", or {MULTIPART} for a file (curl -F file=@…)" if form else ""
                )
                raise InvalidInput(
                    "wrong_content_type", f"Content-Type must be {wanted}, not {quoted(media_type)}."
                )
            return await handler(_ParsedRequest(request, payload))

        return handle


class _ParsedRequest(Request):
    def __init__(self, request: Request, payload: dict[str, Any]) -> None:
        super().__init__(request.scope, request.receive)
        self._payload = payload

    @property
    def headers(self) -> Headers:
        return Headers({**Headers(scope=self.scope), "content-type": "application/json"})

    async def body(self) -> bytes:
        return b"{}"  # FastAPI asks only whether there is one

    async def json(self) -> Any:
        return self._payload


def _read_object(content: bytes, what: str) -> dict[str, Any]:
    try:
        value = parse_json(content.decode("utf-8-sig"), what)
    except UnicodeDecodeError as error:
        raise InvalidInput("invalid_json", f"{what} is not UTF-8, at byte {error.start}.") from None
    if not isinstance(value, dict):
        raise InvalidInput("invalid_request", f"{what} must be a JSON object, not {quoted(value)}.")
    return value


async def _read_form(request: Request, known: list[str]) -> dict[str, Any]:
    parts: dict[str, bytes] = {}
    try:
        async with request.form() as form:
            for name, value in form.multi_items():
                if name not in known or name in parts:
                    detail = (
                        f"The form's part {quoted(name)} is unknown or repeated. It takes {listed(known)}."
                    )
                    raise InvalidInput("invalid_request", detail)
                if name == "file" and not isinstance(value, UploadFile) and "\n" not in value:
                    raise InvalidInput(
                        "invalid_request", "The part file must be a file: curl -F file=@name.csv."
                    )
                parts[name] = (
                    await value.read() if isinstance(value, UploadFile) else value.encode(errors="replace")
                )
    except (HTTPException, ValueError) as error:
        raise InvalidInput(
            "invalid_request", f"The form cannot be read: {getattr(error, 'detail', error)}"
        ) from None
    if "file" not in parts:
        raise InvalidInput("invalid_request", "The form has no part named file.")
    return await run_sync(_form_payload, parts)


def _form_payload(parts: dict[str, bytes]) -> dict[str, Any]:
    content, config = parts.pop("file"), parts.pop("config", b"")
    payload = _read_object(config, "config") if config.strip() else {}
    if "examples" in payload:
        raise InvalidInput(
            "invalid_request", "config holds examples, but so does the file. Send one or the other."
        )
    # Browsers send a field that was left blank as an empty string.
    fields = {name: value.decode(errors="replace") for name, value in parts.items() if value}
    examples = read_examples(content, fields.pop("text_column", None), fields.pop("label_column", None))
    return payload | fields | {"examples": examples}
