"""Reads columns that say, for one label each, whether a row has it."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import countOf
from typing import Any, Literal, TypeAlias

from quadcal.errors import InvalidInput, Notice, quoted
from quadcal.files.reading import Reading, Record, Tagging, is_unnamed, place_of
from quadcal.task.column_names import names_index, names_own_labels, plain
from quadcal.task.values import scalar_to_text

# A spreadsheet writes its booleans in the language of its menus.
_YES = "1 true t yes y x ✓ ✔ ☑ checked wahr vrai verdadero vero verdadeiro waar ja oui sí sim"
_NO = "0 false f no n ☐ unchecked falsch faux falso onwaar nein nee non não"
_Answer: TypeAlias = Literal["yes", "no", "blank", "other"]
_SPELLINGS: dict[_Answer, list[str]] = {"yes": _YES.split(), "no": _NO.split(), "blank": ["", "-"]}
_ANSWERS = {spelling: answer for answer, spellings in _SPELLINGS.items() for spelling in spellings}
# From this many rows on, a column that says yes in all of them is taken for something other than a label.
_MIN_CONSTANT_ROWS = 10
_DECIMAL = re.compile(r"([01])(?:[.,]0*)?(?:e[+-]?0+)?")


@dataclass
class Tally:
    """Counts a column's cells that are not blank."""

    yes: int = 0
    no: int = 0
    other: int = 0

    @property
    def is_mostly_flags(self) -> bool:
        return self.yes + self.no >= max(self.other, 1)

    def holds_flags(self, n_rows: int) -> bool:
        """Return whether the column could be a label's. A few other cells are mistakes to be reported."""
        is_constant = self.yes == n_rows >= _MIN_CONSTANT_ROWS
        return self.is_mostly_flags and self.other <= max(n_rows / 4, 1) and not is_constant


def _answer(cell: Any, column: str) -> _Answer:
    text = cell if isinstance(cell, str) else scalar_to_text(cell)
    if not isinstance(text, str):
        return "blank" if text is None else "other"
    if answer := _ANSWERS.get(text) or _ANSWERS.get(text := text[:400].strip().casefold()):
        return answer
    if number := _DECIMAL.fullmatch(text):
        return _ANSWERS[number[1]]
    # A survey tool writes a ticked option's own name under it.
    return "yes" if text == column.casefold() else "other"


def tallies(records: Sequence[Record]) -> Mapping[str, Tally]:
    counts = Counter((column, _answer(cell, column)) for record in records for column, cell in record.items())
    found = {
        name: Tally(counts[name, "yes"], counts[name, "no"], counts[name, "other"]) for name, _ in counts
    }
    return defaultdict(Tally, found)


def flag_columns(columns: Sequence[str], counts: Mapping[str, Tally], n_rows: int) -> list[str]:
    """Return the columns that could each be a label, to judge by their cells."""
    return [
        name
        for name in columns
        if counts[name].holds_flags(n_rows)
        and not (names_own_labels(name) or names_index(name) or is_unnamed(name) or plain(name) == "id")
        and not name.startswith("_")
    ]


def read_flags(
    records: Sequence[Record], labels: Mapping[str, str], tagging: Tagging, reading: Reading
) -> list[list[str] | None]:
    """Return each record's labels, or None if nobody has labelled it. `labels` maps columns to names."""
    rows: list[list[str]] = []
    widths = []
    for index, record in enumerate(records):
        answers = {column: _answer(cell, column) for column, cell in record.items() if column in labels}
        if (column := next((own for own, answer in answers.items() if answer == "other"), None)) is not None:
            detail = (
                f"{place_of(record, index)}: the column {quoted(column)} holds {quoted(record[column])},"
                " which is neither yes nor no."
            )
            hint = "Write 1 or 0. If the column is not a label, name those that are with label_column"
            hint += " (--label-column)."
            raise InvalidInput(
                "invalid_row", detail, hint=hint, params={"option": "label_column", "column": column}
            )
        rows.append([labels[own] for own, answer in answers.items() if answer == "yes"])
        widths.append(len(answers) - countOf(answers.values(), "blank"))
    if not tagging.is_closed:
        used = {name for row in rows for name in row}.union(tagging.known)
        detail = "No row has a yes in these columns, so they do not become labels: {}."
        for column in (column for column, name in labels.items() if name not in used):
            reading.warn(Notice("label_columns_skipped", detail), quoted(column))
    # Where every other row spells out each no, a row of blanks is one that nobody has reached yet.
    spells_no = sum(map(len, rows)) < sum(widths) and len(set(widths) - {0}) == 1
    return [None if spells_no and not width else row for row, width in zip(rows, widths)]
