"""Describes and builds the responses that are a version's zip."""

from typing import Any

from fastapi import Response

_ZIP = "application/zip"
ZIP_RESPONSES: dict[int | str, Any] = {
    200: {"content": {_ZIP: {"schema": {"type": "string", "format": "binary"}}}}
}


def zip_response(task_id: str, version: int, content: bytes) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{task_id}-{version}.zip"'}
    return Response(content, headers=headers, media_type=_ZIP)
