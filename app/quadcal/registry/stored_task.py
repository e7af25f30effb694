"""Converts a task and its rows to the plain data that is stored, and back."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from pydantic import TypeAdapter

from quadcal.task.columns import Columns
from quadcal.task.features import Feature
from quadcal.task.focus import Focus
from quadcal.task.prompt import Prompt
from quadcal.task.rows import INPUT_KEYS, Batch, Row, place_of
from quadcal.task.task import LabelHistory, Task

Data: TypeAlias = Mapping[str, Any]

_TASK = "kind", "labels", "scoring", "max_tokens", "score_rules", "out_of_scope", "descriptions"
_PROMPT = "instruction", "template", "separator", "demonstrations", "chat", "trim", "clean", "slots"
_FOCUS = "limit", "n_rows", "anchors", "searched", "names"
_FEATURE = "name", "read_as", "categories", "steps", "decimal_comma", "n_missing", "n_other"
_COLUMNS = "names", "ignored", "positions"

_HISTORY = "ids", "former", "borrowed", "family", "aliases", "inherited"
_BATCH = "id", "route", "labels", "scope", "out_of_scope", "version", "listed", "restates", "request", "by"
_ROW = "key", "where", *INPUT_KEYS, "label", "labels", "id", "group", "sampling", "said_at"

# These also turn lists back into tuples.
_AS_HISTORY, _AS_BATCH, _AS_ROW = TypeAdapter(LabelHistory), TypeAdapter(Batch), TypeAdapter(Row)


def dump_task(task: Task) -> dict[str, Any]:
    return {key: getattr(task, key) for key in _TASK} | {
        "history": {key: getattr(task.history, key) for key in _HISTORY},
        "prompt": task.prompt and {key: getattr(task.prompt, key) for key in _PROMPT},
        "columns": task.columns and {key: getattr(task.columns, key) for key in _COLUMNS},
        "focus": task.focus and {key: getattr(task.focus, key) for key in _FOCUS},
        "features": [{key: getattr(own, key) for key in _FEATURE} for own in task.features],
    }


def load_task(data: Data) -> Task:
    data = {**data, "out_of_scope": tuple(data["out_of_scope"])}
    return Task(
        history=_AS_HISTORY.validate_python(data["history"]),
        prompt=data["prompt"] and Prompt(**data["prompt"]),
        columns=data["columns"] and Columns(**data["columns"]),
        features=tuple(Feature(**own) for own in data["features"]),
        focus=data["focus"] and Focus(**data["focus"]),
        **{key: data[key] for key in _TASK},
    )


def dump_batch(batch: Batch) -> dict[str, Any]:
    return {key: value for key in _BATCH if (value := getattr(batch, key))}


def load_batch(data: Data) -> Batch:
    return _AS_BATCH.validate_python(data)


def dump_rows(rows: Iterable[Row]) -> bytes:
    """Write rows as JSON Lines, leaving out the values that they do not have."""
    objects = ({key: value for key in _ROW if (value := getattr(row, key)) is not None} for row in rows)
    return "".join(json.dumps(each) + "\n" for each in objects).encode()


def load_rows(content: bytes, batches: Mapping[str, Batch]) -> list[Row]:
    objects = ({key: own[key] for key in _ROW if key in own} for own in map(json.loads, content.splitlines()))
    return [_AS_ROW.validate_python(own | {"batch": batches[place_of(own["key"])[0]]}) for own in objects]
