"""Reads the labels of a multilabel task's rows, each of which may have any number of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from quadcal.errors import InvalidInput, quoted
from quadcal.task.rows import RawRow, as_object
from quadcal.task.values import scalar_to_text

_KEYS = ("labels", "label")


def with_label_tuples(rows: Sequence[RawRow], name: str) -> list[dict[str, Any]]:
    """Move each row's list of labels to `label`, as the sorted tuple that `read_rows` takes.

    Messages call the rows `name`. A row with no such list is unlabelled, which differs from an empty list.
    """
    return [
        _without_labels(row) | {"label": _labels(row, f"{name}[{index}]")}
        for index, row in enumerate(map(as_object, rows))
    ]


def without_labels(rows: Sequence[RawRow]) -> list[dict[str, Any]]:
    return [_without_labels(as_object(row)) for row in rows]


def _without_labels(row: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in row.items() if key not in _KEYS}


def _labels(row: Mapping[str, Any], where: str) -> tuple[str, ...] | None:
    where = f"line {row['_line']}" if type(row.get("_line")) is int else where
    given = next((value for key in _KEYS if (value := scalar_to_text(row.get(key))) is not None), None)
    if given is None:
        return None
    if isinstance(given, str) and any(separator in given for separator in ",;|"):
        detail = f"{where}: {quoted(given)} could be one label or several."
        raise InvalidInput("ambiguous_labels", detail, hint="Send labels as a list.")
    names = [scalar_to_text(own) for own in given] if isinstance(given, list | tuple) else [given]
    if not all(isinstance(own, str) for own in names):
        raise InvalidInput("invalid_row", f"{where}: labels must be a list of names, not {quoted(given)}.")
    return tuple(sorted({own for own in names if own.strip()}))
