"""Reads JSON and JSON Lines as records, in the shapes that common tools export."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from quadcal.bare_scores import are_bare_scores
from quadcal.errors import InvalidInput, listed, quoted
from quadcal.files.decoding import split_lines
from quadcal.files.grid import to_records
from quadcal.files.json_scanner import JsonScanner
from quadcal.files.lines import non_blank
from quadcal.files.reading import Reading, ReadOptions, Record
from quadcal.task.values import check_json, count_values, parse_json, parse_scored, scalar_to_text

# A list of rows under a key is streamed once it is this long. A shorter one may be part of a single row.
_MAX_HELD_ROWS = 1000
_SCORED_LINES, _SHORT_LINE_CHARS = 127, 10_000


def is_json(head: str) -> bool:
    """Return whether a text begins like JSON, even after a comment, which the parser then reports."""
    return bool(re.match(r'(?:\s*+(?://|#).*+)*+\s*+(\[\s*[\[\]{"]|\{\s*["}])', head))


def read_json(head: str, pieces: Iterator[str], reading: Reading) -> Iterator[Record]:
    """Yield the records of a JSON document or of JSON Lines. `head` is the start of the text."""
    if re.match(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\S", head):
        reading.info.format = "jsonl"
        yield from _json_lines(split_lines(pieces), reading)
        return
    reading.info.format = "json"
    items = _items(JsonScanner(pieces, reading.limits), reading.options)
    for first in items:
        if isinstance(first, list):
            lines = ((n, _cells(row, n)) for n, row in enumerate(chain([first], items), start=1))
            yield from to_records(non_blank(lines, reading), reading)
        else:
            yield from (_as_record(item, index) for index, item in enumerate(chain([first], items)))


def _json_lines(lines: Iterable[str], reading: Reading) -> Iterator[Record]:
    values, numbered = 0, ((number, line) for number, line in enumerate(lines, start=1) if not line.isspace())
    for first in numbered:
        # Short lines of scores are parsed many at a time.
        is_scored = '"log_probs"' in first[1] and len(first[1]) < _SHORT_LINE_CHARS
        some = [first, *islice(numbered, _SCORED_LINES * is_scored)]
        quick = [parse_scored(line, reading.limits) for _, line in some] if is_scored else []
        if are_bare_scores(quick):
            reading.check_values(values := values + sum(len(own) + len(own["log_probs"]) for own in quick))
            yield from (record | {"_line": number} for (number, _), record in zip(some, quick))
            continue
        for number, line in some:
            subject = f"Line {number} of the file"
            check_json(line, subject, reading.limits)
            reading.check_values(values := values + count_values(line))
            record = parse_json(line.lstrip("\ufeff").rstrip(), subject)
            if not isinstance(record, dict):
                raise InvalidInput("invalid_file", f"{subject} is not an object.")
            yield record | {"_line": number}


def _items(scanner: JsonScanner, options: ReadOptions) -> Iterator[Any]:
    """Yield the rows of an array, of an object that wraps them, or of objects that follow each other."""
    if scanner.peek() == "[":
        yield from scanner.items()
        if scanner.peek():
            raise scanner.error("More follows the end of the array")
    while scanner.peek():
        yield from _object_items(scanner, options)


def _object_items(scanner: JsonScanner, options: ReadOptions) -> Iterator[Any]:
    parts: dict[str, Any] = {}
    streamed = False
    for _ in scanner.members("{}"):
        if scanner.peek() != '"':
            scanner.expect('"')
        key = scanner.value()
        scanner.expect(":")
        if not re.match(r"\[\s*\{", scanner.peek(100)):
            parts[key] = scanner.value()
            continue
        items, parts[key] = scanner.items(), []
        for item in items:
            parts[key].append(item)
            if len(parts[key]) == _MAX_HELD_ROWS and key != "log_probs" and _table_key(parts) == key:
                yield from chain(parts[key], items)
                streamed = True
    if streamed:
        _table_key(parts)  # This refuses a second list of rows.
    else:
        yield from [parts] if _is_row(parts, options) else _unwrapped(parts, options)


def _table_key(parts: dict[str, Any]) -> str | None:
    """Return the one key that holds a list of objects."""
    keys = [
        key for key, part in parts.items() if isinstance(part, list) and part and isinstance(part[0], dict)
    ]
    if len(keys) > 1:
        detail = f"The file has rows under each of {listed(map(quoted, keys))}."
        raise InvalidInput("invalid_file", detail, hint="Send one of the lists.")
    return next(iter(keys), None)


def _is_row(parts: dict[str, Any], options: ReadOptions) -> bool:
    """Return whether an object is a single row, although it may hold lists and objects."""
    if (scores := parts.get("log_probs")) is not None:
        # As a column of a table, it would hold one map of scores for each row.
        cells = list(scores.values()) if isinstance(scores, dict) else scores
        is_column = isinstance(cells, list) and all(
            isinstance(own, dict) and "token" not in own for own in cells
        )
        return not is_column
    is_annotated = isinstance(parts.get("data"), dict) and "annotations" in parts
    return is_annotated or any(isinstance(part, str) and options.expects(key) for key, part in parts.items())


def _unwrapped(value: dict[str, Any], options: ReadOptions) -> list[Any]:
    """Return the rows in an object: a list under one key, or one of the layouts of pandas."""
    parts = list(value.values())
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        return [value["columns"], *value["data"]]
    if "text" not in value and (key := _table_key(value)) is not None:
        return value[key]
    if parts and all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        return [dict(zip(value, cells)) for cells in zip(*parts)]
    if parts and all(isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts):
        if all(map(str.isdecimal, parts[0])) or any(map(options.recognises, value)):
            return [{name: part[key] for name, part in value.items()} for key in parts[0]]
        return parts
    return [value]


def _as_record(item: Any, index: int) -> Record:
    if not isinstance(item, dict | str):
        raise InvalidInput("invalid_file", f"Item {index} of the file is not an object.")
    return {"text": item} if isinstance(item, str) else item


def _cells(row: Any, number: int) -> list[str]:
    if not isinstance(row, list) or any(isinstance(cell, list | dict) for cell in row):
        detail = f"Row {number} is {quoted(row)}, and not a list of cells."
        raise InvalidInput("invalid_file", detail, hint="Write rows as objects.")
    return [scalar_to_text(cell) or "" for cell in row]
