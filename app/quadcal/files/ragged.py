"""Reads tables in which a row ends with as many cells as it has labels."""

import json
from collections import Counter

from quadcal.files.lines import HEAD_CELLS, HEAD_ROWS, Line
from quadcal.files.reading import ReadOptions
from quadcal.task.column_names import names_label_list
from quadcal.task.free_text import count_words, is_code
from quadcal.task.rows import fold


def ragged_start(header: list[str], body: list[Line], options: ReadOptions) -> int | None:
    """Return the column from which every cell is a label, or None if the table is not of that kind."""
    start = _last_column(header, body, options)
    if start is None or all(len(line.cells) <= start + 1 for line in body):
        return None
    tails = [[cell for cell in line.cells[start:] if cell.strip()] for line in body]
    long = [tail for tail in tails if len(tail) > 1]
    if not long or any(len(set(tail)) < len(tail) for tail in long) or len(set(map(len, tails))) == 1:
        return None
    known = set(map(fold, options.tagging.known if options.tagging else ()))
    counts = Counter(fold(cell) for tail in tails for cell in tail)
    # An unquoted comma in a text adds a cell too, but that one is a phrase or the rest of a number.
    sure = known.union(fold(tail[0]) for tail in tails if len(tail) == 1)
    for first in {tail[0] for tail in long if fold(tail[0]) not in sure}:
        if counts[fold(first)] == 1 or first.startswith(" ") or is_code(first):
            return None
    # A further column of something else, such as a priority, shares no value with the labels.
    labels = sure.union(fold(tail[0]) for tail in long)
    return start if any(fold(cell) in labels for tail in long for cell in tail[1:]) else None


def with_label_list(start: int, line: Line) -> Line:
    """Return the line with its labels in one cell, as a list."""
    labels = [cell for cell in line.cells[start:] if cell.strip()]
    return line._replace(
        cells=[*line.cells[:start], *[json.dumps(labels, ensure_ascii=False)] * bool(labels)]
    )


def _last_column(header: list[str], body: list[Line], options: ReadOptions) -> int | None:
    """Return the last named column if it is for labels. With no header, return the one after the text."""
    if named := [place for place, name in enumerate(header) if name]:
        last = header[named[-1]]
        return named[-1] if names_label_list(last) or last in options.label_columns else None
    places = range(min(len(header), HEAD_CELLS))
    return 1 + max(places, key=lambda place: sum(count_words(own.cell(place)) for own in body[:HEAD_ROWS]))
