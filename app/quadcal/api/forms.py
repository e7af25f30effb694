"""Describes and parses the multipart forms that carry a file."""

from typing import Any, TypeAlias

from fastapi import Request
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser

from quadcal.errors import InvalidInput, listed, quoted
from quadcal.limits import MB, Limits
from quadcal.task.features import MAX_FEATURES
from quadcal.task.slots import MAX_SLOTS

# This maps each part's name to its values. Only those in `REPEATABLE` may have several.
Parts: TypeAlias = dict[str, list[bytes]]

MULTIPART = "multipart/form-data"
# These parts may be repeated, to give up to this many names.
REPEATABLE = {
    "text_column": MAX_SLOTS,
    "feature_column": MAX_FEATURES,
    "label_column": 1000,
    "out_of_scope": 1000,
}

_FILE_OPTIONS = {
    "text_column": f"The text's column. To name up to {MAX_SLOTS}, repeat it or give a JSON list. "
    "Default: the task's own columns, or those that hold free text.",
    "label_column": "The column that holds the label. Default: label, or another usual name. "
    "For a multilabel task, repeat it or give a JSON list to name a 0/1 column for each label.",
    "label_separator": "For a multilabel task, what separates the labels in a cell: a string, or comma, "
    "semicolon, pipe, newline, space, tab, any or none. Default: detected from the file.",
    "skip_untagged": "For a multilabel task, true if a row that names no label has not been labelled yet.",
    "sheet": "The workbook's sheet to read. Default: the one that holds examples.",
    "encoding": "The file's encoding, such as cp1251. Default: detected from the file.",
    "config": "A JSON object with any other keys of the JSON request.",
}


def upload_form(has_history: bool = False, **fields: str) -> dict[str, Any]:
    """Return the `openapi_extra` of a route that also takes its examples as a file, with these fields."""
    properties = {
        "file": {"type": "string", "format": "binary", "description": "CSV, TSV, JSON, XLSX or Parquet."},
        **{
            name: {"type": "string", "default": "", "description": text}
            for name, text in (fields | _FILE_OPTIONS).items()
        },
    }
    if has_history:
        description = "A file of rows whose labels may be wrong. It is read as `file` is, and may replace it."
        properties["history"] = properties["file"] | {"description": description}
    if "examples" in properties:
        properties["examples"] = properties["file"] | {"description": fields["examples"]}
    schema = {"type": "object", "required": [] if has_history else ["file"], "properties": properties}
    return {"requestBody": {"content": {MULTIPART: {"schema": schema}}}}


def part_names(openapi_extra: dict[str, Any] | None) -> list[str]:
    """Return the names of the parts of a route's form, or none if the route takes no file."""
    form = (openapi_extra or {}).get("requestBody", {}).get("content", {}).get(MULTIPART)
    return list(form["schema"]["properties"]) if form else []


async def read_form(request: Request, known: list[str], limits: Limits) -> Parts:
    if not request.headers.get("content-type", "").lower().startswith(MULTIPART):
        raise InvalidInput("wrong_content_type", f"Content-Type must be {MULTIPART} (curl -F file=@…).")
    parser = MultiPartParser(
        request.headers,
        request.stream(),
        max_files=16,
        max_fields=16 + sum(REPEATABLE.values()),
        max_part_size=limits.max_body_mb * MB,
    )
    parser.spool_max_size = 0  # Never spool: the body is in memory, and texts must stay off the disk.
    try:
        form = await parser.parse()
    except (HTTPException, MultiPartException, ValueError) as error:
        raise InvalidInput(
            "invalid_request", f"The form cannot be read: {getattr(error, 'message', error)}"
        ) from None
    parts: Parts = {}
    try:
        for name, value in form.multi_items():
            if name not in known or (name in parts and name not in REPEATABLE):
                detail = f"The form's part {quoted(name)} is unknown or repeated. It takes {listed(known)}."
                raise InvalidInput("invalid_request", detail)
            is_file = name == "file" or (name in ("history", "examples") and value)
            if is_file and not isinstance(value, UploadFile) and "\n" not in value:
                raise InvalidInput(
                    "invalid_request", f"The part {name} must be a file: curl -F {name}=@name.csv."
                )
            if name == "file" or (is_file and "file" not in parts):
                request.state.file_name = getattr(value, "filename", None) or ""
            content = value.file.read() if isinstance(value, UploadFile) else value.encode(errors="replace")
            # Browsers send a field that was left blank as an empty string.
            if content or name == "file":
                parts.setdefault(name, []).append(content)
    finally:
        await form.close()
    if parts.keys().isdisjoint(("file", "history")):
        raise InvalidInput("invalid_request", "The form has no part named file.")
    return parts
