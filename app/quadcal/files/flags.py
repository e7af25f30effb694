"""Reads columns that say, for one label each, whether a row has it."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from quadcal.errors import InvalidInput, Notice, quoted
from quadcal.files.reading import Reading, Record, is_placeholder, place_of
from quadcal.task.column_names import names_index, names_own_labels, plain
from quadcal.task.rows import is_reserved
from quadcal.task.values import scalar_to_text

# A spreadsheet writes its booleans in the language of its menus.
_YES = "1 true t yes y x ✓ ✔ ☑ checked wahr vrai verdadero vero verdadeiro waar ja oui sí sim"
_NO = "0 false f no n ☐ unchecked falsch faux falso onwaar nein nee non não"
_FLAGS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)
_BLANK = None, "", "-"
_DECIMAL = re.compile(r"([01])[.,]0*")


@dataclass
class Tally:
    """Counts a column's cells that are not blank."""

    yes: int = 0
    no: int = 0
    other: int = 0

    def holds_flags(self, n_rows: int) -> bool:
        """Return whether the column is one of yes and no. A few other cells are mistakes to be reported."""
        return self.yes + self.no >= max(self.other, 1) and self.other <= max(n_rows / 4, 1)


def flag_value(cell: Any, column: str | None = None) -> bool | None:
    """Return whether a cell says yes, or None if it says neither yes nor no. A blank one says no."""
    if (text := _spelling(cell)) in _BLANK:
        return False
    if not isinstance(text, str):
        return None
    if (flag := _FLAGS.get(text)) is not None:
        return flag
    if number := _DECIMAL.fullmatch(text):
        return number[1] == "1"
    # A survey tool writes a ticked option's own name under it.
    return True if column is not None and text == _spelling(column) else None


def tallies(records: Sequence[Record]) -> Mapping[str, Tally]:
    counts: defaultdict[str, Counter[bool | None]] = defaultdict(Counter)
    for record in records:
        for column, cell in record.items():
            if _spelling(cell) not in _BLANK:
                counts[column][flag_value(cell, column)] += 1
    return defaultdict(Tally, {name: Tally(own[True], own[False], own[None]) for name, own in counts.items()})


def flag_columns(columns: Sequence[str], counts: Mapping[str, Tally], n_rows: int) -> list[str]:
    """Return the columns that could each be a label, to judge by their cells."""
    return [
        name
        for name in columns
        if counts[name].holds_flags(n_rows)
        and not (names_own_labels(name) or names_index(name) or is_placeholder(name) or plain(name) == "id")
        and not (name.startswith("_") or (is_reserved(name) and counts[name].yes == n_rows))
    ]


def read_flags(
    records: Sequence[Record], labels: Mapping[str, str], reading: Reading
) -> list[list[str] | None]:
    """Return each record's labels, or None if nobody has labelled it. `labels` maps columns to names."""
    rows: list[list[str]] = []
    widths = []
    for index, record in enumerate(records):
        cells = [own for own in record.items() if own[0] in labels and _spelling(own[1]) not in _BLANK]
        rows.append([])
        widths.append(len(cells))
        for column, cell in cells:
            if (flag := flag_value(cell, column)) is None:
                detail = f"{place_of(record, index)}: the column {quoted(column)} holds {quoted(cell)}, which"
                detail += " is neither yes nor no. Write 1 or 0. If the column is not a label, name those"
                raise InvalidInput("invalid_row", detail + " that are with label_column (--label-column).")
            rows[-1] += [labels[column]] * flag
    if reading.options.tagging and not reading.options.tagging.is_closed:
        used = {name for row in rows for name in row}.union(reading.options.tagging.known)
        detail = "No row has a yes in these columns, so they do not become labels: {}."
        for column in (column for column, name in labels.items() if name not in used):
            reading.warn(Notice("label_columns_skipped", detail), quoted(column))
    # Where every other row spells out each no, a row of blanks is one that nobody has reached yet.
    spells_no = sum(map(len, rows)) < sum(widths) and len(set(widths) - {0}) == 1
    return [None if spells_no and not width else row for row, width in zip(rows, widths)]


def _spelling(cell: Any) -> Any:
    text = cell if isinstance(cell, str) else scalar_to_text(cell)
    return text[:400].strip().casefold() if isinstance(text, str) else text
