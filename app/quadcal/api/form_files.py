"""Opens a form's file as a table, in the way that the form's other parts and the task call for."""

import io
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal, TypeVar

from fastapi import Request
from pydantic import TypeAdapter, ValidationError

from quadcal.api.forms import REPEATABLE, Parts
from quadcal.errors import InvalidInput, explain
from quadcal.files.columns import parse_names, parse_text_columns
from quadcal.files.reader import open_table
from quadcal.files.reading import ReadOptions, Record, Tagging
from quadcal.files.table import Table
from quadcal.files.tag_separators import parse_separator
from quadcal.pipeline.kinds import KINDS
from quadcal.pipeline.specs import DeclaredLabels, PromptRequest
from quadcal.schemas.requests import Version
from quadcal.service import tasks
from quadcal.service.service import Service
from quadcal.service.truth import LABEL_KEYS, has_inputs
from quadcal.task.features import MAX_FEATURES
from quadcal.task.free_text import MAX_COLUMNS
from quadcal.task.label_ids import former_names
from quadcal.task.rows import fold
from quadcal.task.slots import braced, slots
from quadcal.task.task import Kind, Task
from quadcal.task.values import parse_object, scalar_to_text

Value = TypeVar("Value")

_VERSION: TypeAdapter[int | None] = TypeAdapter(Version)
_KIND: TypeAdapter[Kind] = TypeAdapter(Kind)
_NAMES: TypeAdapter[list[str] | None] = TypeAdapter(list[str] | None)
_BOOLEAN = TypeAdapter(bool)
_LABELS: TypeAdapter[Iterable[str]] = TypeAdapter(DeclaredLabels)


def read_upload(
    request: Request, parts: Parts, key: Literal["examples", "inputs"] = "examples"
) -> tuple[dict[str, Any], Table, list[Record]]:
    """Return the form's other keys, its file as a table, and the file's rows, which stand for `key`."""
    service: Service = request.app.state.service
    config = parts.get("config", [b""])[0]
    payload = parse_object(config, "config", service.limits) if config.strip() else {}
    if key in payload:
        detail = f"config holds {key}, but so does the file."
        raise InvalidInput("invalid_request", detail, hint="Send one or the other.")
    texts = {
        name: [value.decode(errors="replace") for value in values]
        for name, values in parts.items()
        if name not in ("file", "config")
    }
    text_columns = parse_text_columns(texts.pop("text_column", []))
    label_columns, out_of_scope = texts.pop("label_column", []), texts.pop("out_of_scope", [])
    features = parse_names(texts.pop("feature_column", []), "feature_column names {} columns", MAX_FEATURES)
    given: dict[str, Any] = {name: value for name, [value] in texts.items()}
    separator, sheet, encoding = (given.pop(name, None) for name in ("label_separator", "sheet", "encoding"))
    labelled = _validated(_BOOLEAN, given.pop("labelled", True), "labelled")
    skips = _validated(_BOOLEAN, given.pop("skip_untagged", False), "skip_untagged")
    if label_columns and not labelled:
        detail = "labelled is false, but label_column is given."
        raise InvalidInput("invalid_request", detail, hint="Leave one out.")
    if out_of_scope:
        limit = REPEATABLE["out_of_scope"]
        given["out_of_scope"] = parse_names(out_of_scope, "out_of_scope names {} labels", limit)
    if "kind" in given:
        _validated(_KIND, given["kind"], "kind")
    payload |= given
    task = _task(request, payload)
    by = payload.get("by") if isinstance(payload.get("by"), str) else None
    options = _with_fields(
        ReadOptions(text_columns, sheet=sheet, encoding=encoding, by=by, whole=True), task, payload
    )
    is_feedback = request.url.path.endswith("/feedback")
    history = service.registry.history(request.path_params["task_id"]) if is_feedback else None
    options = replace(options, may_be_ids=bool(history and history.logging.number))
    kind = KINDS.get(task.kind if task else str(payload.get("kind")))
    if not (kind and "tags" in kind.supports):
        options = replace(options, label_column=_only_label_column(label_columns, separator))
    elif key == "examples" and labelled:
        tagging = _tagging(label_columns, separator, request, task, payload)
        options = replace(options, tagging=replace(tagging, skips_untagged=skips))
    if task is None and key == "examples":
        options = replace(options, feature_columns=_feature_columns(features, payload))
    is_labelled = labelled and key == "examples"
    if is_labelled and task is None and starts_from_names(payload) and not label_columns:
        options = replace(options, known_labels=_declared_names(payload))
    # Only its name tells a table with an unknown header from a file with a text on each line.
    is_table = re.search(r"\.[ct]sv\b", request.state.file_name, re.IGNORECASE)
    may_be_lines = (options.known_labels or not is_labelled) and options.fields in (None, ["text"])
    options = replace(options, labelled=is_labelled, plain_lines=bool(may_be_lines and not is_table))
    table = open_table(io.BytesIO(parts["file"][0]), options, service.limits)
    rows = table.examples()
    if task and history and options.may_be_ids and "id" in table.chosen:
        guess = table.chosen["text"] if table.is_text_guessed else None
        if not has_inputs(service, history, task, rows, guess):
            rows = [{key: own for key, own in row.items() if key in LABEL_KEYS} for row in rows]
            table.forget_text()
    if not labelled or (options.known_labels and not table.info.label_columns):
        rows = [
            {name: value for name, value in row.items() if name not in ("label", "labels")} for row in rows
        ]
    return payload | ({"by": table.by_key} if by else {}), table, rows


def _feature_columns(named: list[str], payload: dict[str, Any]) -> list[str] | None:
    """Return the columns that a new fit names as features, or None if it must not have any."""
    given = _validated(_NAMES, payload.get("features"), "features")
    if named or given:
        return named or given
    is_usual = payload.get("kind", "classification") == "classification" and payload.get("method") in (
        None,
        "auto",
    )
    return [] if is_usual and given is None else None


def _validated(adapter: TypeAdapter[Value], value: Any, name: str) -> Value:
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        raise InvalidInput("invalid_request", explain(error.errors(), name) + ".") from None


def _task(request: Request, payload: dict[str, Any]) -> Task | None:
    """Return the task that the rows are for, or None if they are for a new one."""
    if not (task_id := request.path_params.get("task_id")):
        return None
    version = _validated(_VERSION, payload.get("version"), "version")
    return tasks.load(request.app.state.service, task_id, version)[2].task


def _only_label_column(columns: list[str], separator: str | None) -> str | None:
    if len(columns) > 1 or separator is not None:
        cause = "label_column is repeated" if len(columns) > 1 else "label_separator is given"
        detail = f"{cause}, but this kind of task has one label for each row."
        hint = "For several, use kind multilabel."
        raise InvalidInput("invalid_request", detail, hint=hint, params={"may_be_multilabel": True})
    return next(iter(columns), None)


def _tagging(
    columns: list[str], separator: str | None, request: Request, task: Task | None, payload: dict[str, Any]
) -> Tagging:
    """Return what the request and the task say about the labels of a multilabel file."""

    def names(key: str) -> list[str]:
        return list(_validated(_LABELS, payload.get(key) or [], key))

    relabel = payload["relabel"] if isinstance(payload.get("relabel"), dict) else {}
    renamed = [name for name in (*relabel, *relabel.values()) if isinstance(name, str)]
    renamed += former_names(task) if task and request.url.path.endswith("/feedback") else []
    labels = [name for name in task.labels if name not in relabel] if task else names("labels")
    return Tagging(
        parse_names(columns, "label_column names {} columns", REPEATABLE["label_column"]),
        None if separator is None else parse_separator(separator),
        labels,
        other_labels=[*names("out_of_scope"), *(task.out_of_scope if task else ()), *renamed],
        is_closed=bool(labels) and not request.url.path.endswith("/refit"),
        positions=(task.columns.positions if task.columns else ()) if task else labels,
    )


def _with_fields(options: ReadOptions, task: Task | None, payload: dict[str, Any]) -> ReadOptions:
    """Add the fields that the rows are for. A prompt that is not valid is refused later."""
    if task:
        return replace(options, fields=task.fields, remembered=task.columns)
    try:
        prompt = PromptRequest.model_validate(payload.get("prompt", {}))
    except ValidationError:
        return options
    if prompt.template is None:
        return replace(options, fields=prompt.slots or None)
    optional = braced(prompt.template)[:MAX_COLUMNS] if prompt.slots is None else []
    return replace(options, fields=slots(prompt.template, prompt.slots or []), optional_fields=optional)


def declares_labels(payload: dict[str, Any]) -> bool:
    return payload.get("labels") is not None or bool(payload.get("descriptions"))


def starts_from_names(payload: dict[str, Any]) -> bool:
    """Return whether a fit can do without labelled rows."""
    is_auto = payload.get("method") in (None, "auto")
    has_labels = payload.get("kind", "classification") in ("classification", "multilabel")
    return is_auto and has_labels and declares_labels(payload)


def _declared_names(payload: dict[str, Any]) -> set[str]:
    given = (payload.get(key) for key in ("labels", "descriptions", "out_of_scope"))
    return {fold(str(scalar_to_text(name))) for own in given if isinstance(own, list | dict) for name in own}
