"""Formats values as the cells of a CSV or TSV file, which a spreadsheet shows as text."""

import csv
import io
import json
import re
from collections.abc import Iterable
from typing import Any

from quadcal.task.values import scalar_to_text

# This matches what a spreadsheet would take for a formula. A number with a sign is only a number.
_FORMULA = re.compile(r"(?![-+]\d+([.,]\d+)?([eE][-+]?\d+)?\Z)(\s*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\r])")


def as_text(value: Any) -> str:
    """Return a cell's text. A list is written as JSON, which the reader of files takes back as a list."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return scalar_to_text(value) or ""


def is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text))


def delimited(rows: Iterable[Iterable[Any]], separator: str) -> bytes:
    file = io.StringIO()
    # Quotes on every cell keep a text whole in spreadsheets that would also split it at a semicolon.
    writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerows(["'" * is_formula(text) + text for text in map(as_text, row)] for row in rows)
    return file.getvalue().encode()
