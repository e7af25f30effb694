"""Reads the labels of a multilabel file from columns whose cells name them."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import compress
from typing import Any

from quadcal.errors import InvalidInput, quoted
from quadcal.files.reading import Reading, Record, Tagging, place_of
from quadcal.files.tag_lists import MAX_CELL_CHARS, listed_labels
from quadcal.files.tag_separators import Cell, split_cells

_BIT = r"(?:[01](?:\.0*+)?|true|false)"
_VECTOR = re.compile(rf"(?i)[\s\[({{]*+(?:{_BIT}(?:[\s,;|]++{_BIT})++|[01]{{3,}}+)[\s\])}}]*+")


def read_tags(
    records: Sequence[Record], columns: Collection[str], tagging: Tagging, reading: Reading
) -> list[list[str] | None]:
    """Return each record's labels, or None for one that nobody has labelled."""
    if len(columns) == 1 and (found := vectors(records, column := next(iter(columns)), tagging)):
        return _by_position(found, column, tagging, reading)
    # A known label is itself, even if it looks like a list.
    parsed: dict[str, list[str] | str | None] = {name: [name] for name in tagging.known}
    places: dict[str, str] = {}

    def read(cell: Any, place: str) -> list[str] | str | None:
        if not isinstance(cell, str):
            value = listed_labels(cell, place)
        elif (value := parsed.get(cell)) is None:
            value = parsed[cell] = listed_labels(cell, place)
        if isinstance(value, str):
            places.setdefault(value, place)
        return value

    wanted = set(columns)
    rows = [
        [read(cell, place_of(record, index)) for column, cell in record.items() if column in wanted]
        for index, record in enumerate(records)
    ]
    lists = [value for row in rows for value in row if isinstance(value, list)]
    counts = Counter(value for row in rows for value in row if isinstance(value, str))
    # The parts are counted before they are made, as the cells of a table are.
    n_parts = sum(count * sum(map(text.count, _marks(tagging))) for text, count in counts.items())
    reading.check_values(n_parts + sum(map(len, lists)))
    cells = {text: Cell(places[text], count) for text, count in counts.items()}
    split = split_cells(cells, {name for own in lists for name in own}, tagging, reading)
    given = ([split[own] if isinstance(own, str) else own for own in row if own is not None] for row in rows)
    return [list(dict.fromkeys(name for own in row for name in own)) if row else None for row in given]


def _marks(tagging: Tagging) -> Sequence[str]:
    return ",;|\n " if tagging.separators is None else tagging.separators


def vectors(records: Sequence[Record], column: str, tagging: Tagging) -> list[list[bool] | None]:
    """Return a column's lists of zeros and ones, with None for a blank. For any other column, return none."""
    rows: list[list[bool] | None] = []
    for cell in (record.get(column) for record in records):
        text = " ".join(map(str, cell)) if isinstance(cell, list) else cell or ""
        if not isinstance(text, str) or len(text) > MAX_CELL_CHARS or (text and not _VECTOR.fullmatch(text)):
            return []
        rows.append([bit[0] in "1tT" for bit in re.findall(_BIT, text, re.IGNORECASE)] or None)
    # The labels themselves may be codes such as 101, or numbers that include 0 and 1.
    are_codes = tagging.separators == () or any(map(_VECTOR.fullmatch, tagging.known))
    are_numbers = {"0", "1"} <= set(tagging.known) and all(
        sorted(row) == [False, True] for row in rows if row
    )
    return rows if any(rows) and not (are_codes or are_numbers) else []


def _by_position(
    rows: Sequence[list[bool] | None], column: str, tagging: Tagging, reading: Reading
) -> list[list[str] | None]:
    widths = sorted({len(row) for row in rows if row})
    if widths != [len(tagging.positions)]:
        first = ", ".join(str(int(bit)) for bit in next(filter(None, rows)))
        detail = (
            f"The column {quoted(column)} holds lists such as {quoted(first)}, which do not say which label"
            " each place stands for."
        )
        hint = "List the labels' names, or give each label a column."
        if len(widths) > 1:
            detail += f" The lists differ in length, from {widths[0]} to {widths[-1]}."
        elif not reading.options.remembered and list(tagging.positions) == list(tagging.labels):
            hint += f' Or declare the {widths[0]} labels in that order, as "labels" in config (--config).'
        raise InvalidInput("ambiguous_labels", detail, hint=hint)
    reading.positions = list(tagging.positions)
    return [None if row is None else list(compress(tagging.positions, row)) for row in rows]
