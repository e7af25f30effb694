"""Turns a caller's rows, data frames and files into the bodies of requests."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sized
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, cast

from ..errors import InvalidInput, quoted
from .codec import dumps
from .frames import frame_to_json, is_frame
from .settings import FileSettings

Row: TypeAlias = Mapping[str, Any] | str
# These are rows, a data frame, or a single row.
Inputs: TypeAlias = Iterable[Row] | Row
# This is a file's path, or the file opened as bytes.
File: TypeAlias = str | os.PathLike[str] | BinaryIO
# These are rows, a data frame, or a file in any format that the server reads.
Examples: TypeAlias = Iterable[Row] | File
# These are the arguments of httpx that hold a body.
Body: TypeAlias = dict[str, Any]

_COLUMN_KEYS = ("text_column", "feature_column", "label_column")


def as_rows(inputs: object) -> list[Any]:
    # Iterating over a data frame would give its column names.
    if is_frame(inputs):
        return json.loads(frame_to_json(inputs))
    if not isinstance(inputs, Iterable):
        detail = f"The rows must be texts or mappings in a list, or a data frame, not {quoted(inputs)}."
        raise InvalidInput("invalid_request", detail)
    return [inputs] if isinstance(inputs, str | Mapping) else list(inputs)


def json_body(keys: Mapping[str, Any]) -> Body:
    return {"content": dumps(keys), "headers": {"Content-Type": "application/json"}}


def is_file(examples: Examples | None) -> bool:
    return isinstance(examples, str | os.PathLike) or (hasattr(examples, "read") and not is_frame(examples))


def needs_form(examples: Examples, settings: Mapping[str, Any]) -> bool:
    """Return whether the examples must go through the server's reader of files."""
    named = (
        settings.get(key) is not None
        for key in (*_COLUMN_KEYS, "label_separator", "skip_untagged", "labelled")
    )
    return is_file(examples) or is_frame(examples) or any(named)


def examples_body(examples: Examples, settings: Mapping[str, Any]) -> Body:
    if needs_form(examples, settings):
        return form_body(examples, settings)
    return json_body(request_keys(settings) | {"examples": as_rows(examples)})


def fetched(examples: Examples | None) -> Examples | None:
    """Return rows as a list, and leave a file or a data frame as it is."""
    return examples if examples is None or is_file(examples) or is_frame(examples) else as_rows(examples)


def training_body(examples: Examples | None, history: Examples | None, settings: Mapping[str, Any]) -> Body:
    """Return the body of a fit or a refit, from `fetched` rows. If one set needs a form, both go in it."""
    sets = {key: own for key, own in (("examples", examples), ("history", history)) if own is not None}
    if not any(needs_form(own, settings) for own in sets.values()):
        return json_body(request_keys(settings) | sets)
    # A file must have rows, so an empty set is left out if there is another.
    filled = {key: own for key, own in sets.items() if is_file(own) or len(cast(Sized, own))} or sets
    return _form({"file" if key == "examples" else key: own for key, own in filled.items()}, settings)


def request_keys(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings as keys of a JSON request, without the file settings that were left unset."""
    unset = {key for key in FileSettings.__annotations__ if settings.get(key) is None}
    keys = {key: value for key, value in settings.items() if key not in unset}
    return keys | {"out_of_scope": [label]} if isinstance(label := keys.get("out_of_scope"), str) else keys


def form_body(examples: Examples, settings: Mapping[str, Any]) -> Body:
    """Return a form that holds the examples as a file, and the request's other keys as its `config`."""
    return _form({"file": examples}, settings)


def batch_form(batch: Examples, examples: Examples | None, settings: Mapping[str, Any]) -> Body:
    return _form({"file": batch} | ({} if examples is None else {"examples": examples}), settings)


def _form(files: Mapping[str, Examples], settings: Mapping[str, Any]) -> Body:
    config = request_keys(settings)
    parts = {key: config.pop(key) for key in FileSettings.__annotations__ if key in config}
    for key in _COLUMN_KEYS:
        if not isinstance(names := parts.get(key, ""), str):
            parts[key] = list(map(str, names if isinstance(names, Iterable) else [names]))
    return {
        "files": {name: _file(own) for name, own in files.items()},
        "data": parts | {"config": dumps(config)},
    }


def read(file: File) -> bytes:
    try:
        return Path(file).read_bytes() if isinstance(file, str | os.PathLike) else file.read()
    except OSError as error:
        raise InvalidInput(
            "invalid_file", f"Cannot read {quoted(_name(file), 200)}: {error.strerror}."
        ) from None


def _file(examples: Any) -> tuple[str, bytes]:
    """Return the name and the content of the file that stands for the examples."""
    if is_frame(examples):
        return "upload", frame_to_json(examples).encode()
    if not is_file(examples):
        return "upload", dumps(as_rows(examples)).encode()
    # The server may need a file's extension, but never the rest of its name.
    return "upload" + "".join(re.findall(r"\.[ct]sv\b", _name(examples).lower())[-1:]), read(examples)


def _name(file: File) -> str:
    return str(file if isinstance(file, str | os.PathLike) else getattr(file, "name", ""))
