"""Reads a cell that holds a list of labels, as JSON, Python, NumPy and annotation tools write one."""

import ast
import re
from contextlib import suppress
from typing import Any

from quadcal.errors import InvalidInput, quoted
from quadcal.files.annotations import label_value
from quadcal.task.values import parse_json, repaired, scalar_to_text

MAX_CELL_CHARS = 2**16

_LITERAL = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
# NumPy puts no commas between the items, so Python itself would join them into one.
_LITERALS = re.compile(rf"(?:[\[({{]|c\()(?:[\s,]|u?(?:{_LITERAL})|np\.str_\((?:{_LITERAL})\))*+[\])}}]")
_NUMBERS = re.compile(r"\[[\d\s.,-]*+\]")
# Java and Spark write a list without quotes, and PostgreSQL writes one in braces.
_BARE = re.compile(r"""\[[^\[\]{}'"]*+\]|\{[^\[\]{}'":]*+\}""")
_OPENS_LIST = re.compile(r"""[\[{]\s*+["'{]|\[\s*+\[""")


def listed_labels(cell: Any, place: str) -> list[str] | str | None:
    """Return the labels that a cell lists, its text if it is not a list, or None if it says nothing."""
    if isinstance(cell, str):
        if len(cell) > MAX_CELL_CHARS:
            detail = f"The labels of {place} have {len(cell):,} characters; the limit is {MAX_CELL_CHARS:,}."
            raise InvalidInput("over_limit", detail)
        cell = _parsed(cell.strip(), place)
    if isinstance(cell, dict) and all(isinstance(own, int | float) for own in cell.values()):
        return _marked(cell, place)
    value = scalar_to_text(label_value(cell))
    if value is None or (isinstance(value, str) and not isinstance(cell, dict)):
        return value
    names = [scalar_to_text(own) for own in (value if isinstance(value, list) else [value])]
    if not all(own is None or isinstance(own, str) for own in names):
        raise InvalidInput("invalid_row", f"{place}: labels must be a list of names, not {quoted(cell)}.")
    return [own.strip() for own in names if own and own.strip()]


def _parsed(text: str, place: str) -> Any:
    """Return the list or the object that a text spells, or else the text."""
    if text == "set()":
        return []
    if _NUMBERS.fullmatch(text):
        return re.findall(r"[^\s,\[\]]+", text)
    if _BARE.fullmatch(text):
        return text[1:-1].split(",")
    if opens_list := _OPENS_LIST.match(text):
        with suppress(InvalidInput):
            return parse_json(text, place)
    with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        if _LITERALS.fullmatch(text):
            literals = re.findall(_LITERAL, text)
            return [repaired(ast.literal_eval(own)) if "\\" in own else own[1:-1] for own in literals]
        if opens_list:
            return repaired(ast.literal_eval(text))
    if opens_list:
        detail = f"{place}: {quoted(text)} begins like a list of labels, but is not one."
        raise InvalidInput("invalid_row", detail, hint="Close its quotes and brackets.")
    return text


def _marked(scores: dict[Any, Any], place: str) -> list[str]:
    """Return the labels that are true in a map from each label to 0 or 1, such as spaCy's `cats`."""
    for name, score in scores.items():
        if score not in (0, 1):
            detail = f"{place}: the label {quoted(name)} has {quoted(score)}, which is neither 0 nor 1."
            raise InvalidInput("invalid_row", detail)
    return [str(name) for name, score in scores.items() if score == 1]
