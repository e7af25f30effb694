"""Reads the labels of a multilabel file from columns whose cells name them."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from quadcal.errors import InvalidInput, quoted
from quadcal.files.reading import Reading, Record, Tagging, place_of
from quadcal.files.tag_lists import listed_labels
from quadcal.files.tag_separators import Cell, split_cells

_BITS = {"0", "1", "0.", "1.", "0.0", "1.0", "true", "false", "True", "False"}


def read_tags(
    records: Sequence[Record], columns: Collection[str], tagging: Tagging, reading: Reading
) -> list[list[str] | None]:
    """Return each record's labels, or None for one that nobody has labelled."""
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
    _refuse_vectors(lists, columns)
    counts = Counter(value for row in rows for value in row if isinstance(value, str))
    # The parts are counted before they are made, as the cells of a table are.
    n_parts = sum(count * sum(map(text.count, _marks(tagging))) for text, count in counts.items())
    reading.limits.check_values(n_parts + sum(map(len, lists)), "The file")
    cells = {text: Cell(places[text], count) for text, count in counts.items()}
    split = split_cells(cells, {name for own in lists for name in own}, tagging, reading)
    given = ([split[own] if isinstance(own, str) else own for own in row if own is not None] for row in rows)
    return [list(dict.fromkeys(name for own in row for name in own)) if row else None for row in given]


def _marks(tagging: Tagging) -> Sequence[str]:
    return ",;|\n " if tagging.separators is None else tagging.separators


def _refuse_vectors(lists: Sequence[list[str]], columns: Collection[str]) -> None:
    """Refuse lists with a 0 or a 1 for each label, which would be read as the labels 0 and 1."""
    repeating = next((own for own in lists if len(set(own)) < len(own)), None)
    if repeating and all(len(own) == len(repeating) and _BITS.issuperset(own) for own in lists):
        detail = (
            f"The column {quoted(next(iter(columns)))} holds lists such as {quoted(', '.join(repeating))},"
            " which do not say which label each place stands for. List the labels' names, or give each"
            " label a column."
        )
        raise InvalidInput("ambiguous_labels", detail)
