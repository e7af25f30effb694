"""Reads a form with a file into the same payload as a JSON request."""

from dataclasses import replace
from typing import Any, cast

from fastapi import Request

from quadcal.api.form_files import declares_labels, read_upload, starts_from_names
from quadcal.api.forms import Parts
from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.files.reading import FileInfo, Record, is_unnamed
from quadcal.files.table import Table
from quadcal.methods.registry import METHODS
from quadcal.pipeline.kinds import KINDS
from quadcal.task.columns import Columns
from quadcal.task.labels import joined_label
from quadcal.task.rows import field_names, label_text
from quadcal.task.slots import is_identifier
from quadcal.task.task import Kind


def file_info(request: Request) -> tuple[FileInfo | None, list[Notice]]:
    """Return how the request's file was read, if it had one, and the warnings about it."""
    return getattr(request.state, "file_info", (None, []))


def file_columns(request: Request) -> Columns | None:
    """Return the layout of the request's file, if a version has to remember it."""
    return getattr(request.state, "file_columns", None)


def form_payload(request: Request, parts: Parts) -> dict[str, Any]:
    """Return the JSON request that a form stands for, and keep what is known of its file with the request."""
    if "history" not in parts:
        return _examples_payload(request, parts)
    others = {name: values for name, values in parts.items() if name != "history"}
    try:
        payload = _examples_payload(request, others | {"file": parts["history"], "labelled": [b"true"]})
    except InvalidInput as error:
        raise InvalidInput(
            error.code,
            f"In history: {error.detail}",
            hint=error.hint,
            params={**error.params, "part": "history"},
        ) from None
    history, (info, notices) = payload.pop("examples"), file_info(request)
    notices = [replace(own, detail=f"In history: {own.detail}") for own in notices]
    if "file" in parts:
        payload = _examples_payload(request, others)
        info, notices = file_info(request)[0], file_info(request)[1] + notices
    request.state.file_info = info, notices
    return payload | {"history": history}


def _examples_payload(request: Request, parts: Parts) -> dict[str, Any]:
    payload, table, rows = read_upload(request, parts)
    is_fit = "task_id" not in request.path_params
    _refuse_nested(table, rows)
    if is_fit and "kind" not in payload and not declares_labels(payload):
        _refuse_joined_labels(rows)
    if table.has_tags:
        labelled = sum(row.get("labels") is not None for row in rows)
    else:
        labelled = sum(label_text(row.get("label")) is not None for row in rows)
    has_text = table.fields or any("text" in row or "log_probs" in row for row in rows)
    if isinstance(prompt := payload.get("prompt", {}), dict) and is_fit:
        if "text_column" in parts or table.features:
            has_text, payload["features"] = has_text or bool(table.features), list(table.features)
        if table.features and prompt.get("template") is None:
            payload["prompt"] = prompt = {"slots": table.fields} | prompt
        has_text = has_text or prompt.get("template") is not None
        if prompt.get("slots") is None and _needs_slots(table, rows, prompt, "text_column" in parts):
            payload["prompt"] = prompt | {"slots": table.fields}
    # Without labels in the file, a classifier can still be fitted on declared ones.
    has_classes = payload.get("kind", "classification") == "classification" and not declares_labels(payload)
    if not labelled and (has_classes or (table.has_tags and not starts_from_names(payload)) or not is_fit):
        # Naming a column would not help a file that is over a limit, so that is reported first.
        request.app.state.service.limits.check_payload({"examples": rows})
        raise _no_labels(table, is_fit, asks_for_text=is_fit and not has_text)
    if table.doubt:
        raise table.doubt
    if is_fit and not has_text:
        detail = (
            f"No column is clearly the text. The columns are {listed(map(quoted, table.info.columns), 30)}."
        )
        hint = "Name one or more with text_column (--text-column), or numbers with feature_column."
        raise InvalidInput(
            "missing_field", detail, hint=hint, params={"option": "text_column", "unchosen": True}
        )
    if 0 < labelled < len(rows) and not (is_fit and _uses_unlabelled(payload, rows)):
        payload.setdefault("skip_unlabelled", True)
    request.state.file_info, request.state.file_columns = (table.info, table.notices()), table.layout()
    return payload | {"examples": rows}


def inputs_payload(request: Request, parts: Parts) -> dict[str, Any]:
    """Return the JSON request that a form of unlabelled texts stands for."""
    payload, table, rows = read_upload(request, parts, "inputs")
    request.state.file_info = table.info, table.notices()
    return payload | {"inputs": rows}


def batch_payload(request: Request, parts: Parts) -> dict[str, Any]:
    """Return the JSON request that a form stands for, with a batch in `file` and perhaps `examples` of it."""
    others = {name: values for name, values in parts.items() if name != "examples"}
    of_labels = "label_column", "label_separator", "skip_untagged"
    payload = inputs_payload(request, {name: own for name, own in others.items() if name not in of_labels})
    if "examples" in parts:
        info, notices = file_info(request)
        payload["examples"] = _examples_payload(request, others | {"file": parts["examples"]})["examples"]
        request.state.file_info = info, notices + file_info(request)[1]
    return payload


def _needs_slots(table: Table, rows: list[Record], prompt: dict[str, Any], named: bool) -> bool:
    """Return whether the default template must be told the fields, since it would choose others."""
    if prompt.get("template") is not None or table.fields in ([], ["text"]):
        return False
    return named or table.fields != field_names(rows) or not all(map(is_identifier, table.fields))


def _refuse_nested(table: Table, rows: list[Record]) -> None:
    """Refuse a chosen column whose cells are objects, and name the paths into it."""
    for field, column in table.chosen.items():
        inside = [name for name in table.info.columns if name.startswith(f"{column}.")]
        if inside and any(isinstance(row.get(field), dict) for row in rows):
            option = "label_column" if field == "label" else "text_column"
            hint = f"With {option} (--{option.replace('_', '-')}), name one of {listed(map(quoted, inside))}."
            params = {"option": option, "candidates": inside}
            raise InvalidInput("invalid_row", f"{quoted(column)} holds objects.", hint=hint, params=params)


def _refuse_joined_labels(rows: list[Record]) -> None:
    names = {name for row in rows if isinstance(name := label_text(row.get("label")), str)}
    if joined := joined_label(names):
        detail = f"{quoted(joined)} could be one label or several, because each part also occurs elsewhere."
        hint = (
            "If a row may have several, give kind=multilabel (--kind multilabel). To keep each cell as one"
            " label, give kind=classification."
        )
        raise InvalidInput("ambiguous_labels", detail, hint=hint, params={"may_be_multilabel": True})


def _uses_unlabelled(payload: dict[str, Any], rows: list[Record]) -> bool:
    """Return whether a fit's method learns from rows that have no label.

    A few blanks in a labelled file are left out of `auto`, but a file that is mostly blank is a pool.
    """
    if starts_from_names(payload):
        return bool(payload.get("descriptions")) or 2 * sum(
            label_text(row.get("label")) is None for row in rows
        ) > len(rows)
    kind = KINDS.get(cast(Kind, str(payload.get("kind", "classification"))))
    method = kind and METHODS.get(str(payload.get("method") or kind.default_method))
    return bool(method and method.needs != "labels")


def _no_labels(table: Table, is_fit: bool, asks_for_text: bool) -> InvalidInput:
    empty, candidates = table.info.label_column, table.label_candidates()
    flags = table.flag_candidates() if is_fit and not (empty or table.has_tags) else []
    detail = f"No row has a label in {quoted(empty)}." if empty else "No column is clearly the label."
    detail += f" The columns are {listed(map(quoted, table.info.columns), 30)}."
    hint = "Name the label's column with label_column (--label-column)"
    hint += f", which could be {listed(map(quoted, candidates), 30)}." if candidates else "."
    if table.has_tags:
        hint += " For a 0/1 column for each label, repeat label_column."
    if several := len(flags) > 1:
        hint += f" The columns {listed(map(quoted, flags))} hold yes and no. If each is a label, so that a"
        hint += " row may have several, use kind multilabel (--kind multilabel)."
    hint += " Name the text's with text_column (--text-column)." * asks_for_text
    if not any(map(is_unnamed, table.info.columns)):
        hint += " If the first line is not a header, they are called column_1, column_2 and so on."
    params = {
        "option": "label_column",
        "candidates": candidates,
        "unchosen": not empty,
        "may_be_multilabel": several,
    }
    if is_fit:
        return InvalidInput("too_few_labels", detail, hint=hint, params=params)
    return InvalidInput("missing_label", detail, hint=hint, params=params)
