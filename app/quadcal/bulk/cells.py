"""Formats values as the cells of a CSV or TSV file, which a spreadsheet shows as text."""

import re
from collections.abc import Iterable
from typing import Any

from pydantic_core import to_json

from quadcal.task.values import scalar_to_text

# This matches what a spreadsheet would take for a formula. A number with a sign is only a number.
_FORMULA = re.compile(r"(?![-+]\d+([.,]\d+)?([eE][-+]?\d+)?\Z)(\s*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\r])")


def as_text(value: Any) -> str:
    """Return a cell's text. A list is written as JSON, which the reader of files takes back as a list."""
    if type(value) is str:
        return value
    if isinstance(value, list | dict):
        return to_json(value).decode()
    return scalar_to_text(value) or ""


def is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text))


def as_cells(values: Iterable[Any]) -> list[str]:
    """Quote each text, which keeps it whole in spreadsheets that would also split it at a semicolon."""
    texts = ("'" + text if _FORMULA.match(text) else text for text in map(as_text, values))
    return ['"' + text.replace('"', '""') + '"' for text in texts]


def delimited(rows: Iterable[Iterable[str]], separator: str) -> bytes:
    """Return the lines of a file, given the rows' `as_cells`."""
    return "\n".join([*map(separator.join, rows), ""]).encode()
