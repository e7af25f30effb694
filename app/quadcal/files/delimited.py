"""Reads CSV and TSV as lines of cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, TypeAlias

from quadcal.errors import InvalidInput, Notice, quoted
from quadcal.files.decoding import split_lines
from quadcal.files.lines import HEAD_CELLS, HEAD_ROWS, Line, non_blank
from quadcal.files.reading import MAX_ITEM_CHARS, Reading, ReadOptions
from quadcal.task.column_names import names_companion, names_metadata
from quadcal.task.rows import fold

csv.field_size_limit(MAX_ITEM_CHARS)

Dialect: TypeAlias = dict[str, Any]

_SAMPLED_CHARS = 2**17
# Excel takes the separator from a first line like this.
_SEPARATOR_LINE = re.compile(r'"?sep=([^\r\n"])"?(?=[\r\n])')


def read_delimited(head: str, pieces: Iterator[str], reading: Reading) -> Iterator[Line]:
    """Yield the rows that are not blank. `head` is the start of the text, which decides the separator."""
    start = reading.look_ahead(pieces)
    if declared := _SEPARATOR_LINE.match(head):
        head, start[0] = head[declared.end() :], start[0][declared.end() :]
    separator = reading.info.separator = declared[1] if declared else _separator(head, reading.options)
    dialect = _dialect(head, start, separator, reading)
    pieces, start = chain(iter(start), pieces), []  # The head is freed once it has been read.
    for line in non_blank(_rows(pieces, dialect, reading), reading):
        cells = line.cells
        if len(cells) > 1 and any(_holds_rows(cell, separator, len(cells)) for cell in cells if "\n" in cell):
            detail = "A quoted text seems to hold other rows, from {}."
            hint = "Look for a stray quote there."
            reading.warn(Notice("rows_in_quotes", detail, hint), f"line {line.number}")
        yield line


def is_table(head: str, reading: Reading) -> bool:
    """Return whether a text is a table, and not a text on each line, whose commas precede a space."""
    options = reading.options
    rows = _first_rows(head, _separator(head, options))
    if _SEPARATOR_LINE.match(head) or len(rows) < 2:
        return len(rows) >= 2
    if any(_is_sure_header(line, options) for line in rows[:5]):
        return True
    first = rows[0]
    if len(first.cells) == 1:
        return options.expects(first.cells[0])
    if sum(fold(cell) in options.known_labels for line in rows for cell in line.cells) > len(rows) / 2:
        return True
    even, named = all(len(line.cells) == len(first.cells) for line in rows), first.count_names(options) > 0
    if not _is_spaced(first):
        return even or named
    if even and named:
        detail = f"Read each line as one text, from {quoted(','.join(first.cells))} on."
        hint = "If that is the header of a table, name the text's column with text_column."
        reading.warn(Notice("no_header", detail, hint))
    return False


def _is_spaced(line: Line) -> bool:
    return any(cell.startswith(" ") for cell in line.cells[1:])


def _is_sure_header(line: Line, options: ReadOptions) -> bool:
    """Return whether a line names columns, and could not be a sentence such as "Message, please"."""
    if not _is_spaced(line):
        return line.count_names(options) >= 2
    others = [cell for cell in line.filled[:HEAD_CELLS] if not options.recognises(cell)]
    are_names = all(names_metadata(cell) or names_companion(cell) for cell in others)
    return any(map(options.expects, line.cells[:HEAD_CELLS])) or (
        are_names and len(others) < len(line.filled)
    )


def _rows(pieces: Iterable[str], dialect: Dialect, reading: Reading) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's cells after the number of its first line."""
    number, separators, separator, limit = 1, 0, dialect["delimiter"], reading.limits.max_values

    def counted() -> Iterator[str]:
        nonlocal separators
        for line in split_lines(pieces):
            # The csv module builds a whole row before its cells can be counted.
            if (separators := separators + line.count(separator)) > limit:
                reading.check_values(separators)
            yield line

    reader = csv.reader(counted(), **dialect)
    try:
        for cells in reader:
            yield number, cells
            number, separators = reader.line_num + 1, 0
    except csv.Error as error:
        detail = f"The row that starts on line {number} has a stray or unclosed quote ({error})."
        hint = "Put the text in quotes, and double those inside it."
        raise InvalidInput("invalid_file", detail, hint=hint) from None


def _dialect(head: str, start: list[str], separator: str, reading: Reading) -> Dialect:
    """Return the way of quoting that reads the most rows of `start`. It holds for the whole file."""
    rows = _first_rows(head, separator)
    header = max(rows, key=lambda line: line.count_names(reading.options), default=Line(1, []))
    padded = len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.filled[1:])
    # Parsing is strict, because an unclosed quote would otherwise swallow the rows after it.
    usual: Dialect = {"delimiter": separator, "skipinitialspace": padded, "strict": True}
    escaped, unquoted = usual | {"escapechar": "\\"}, usual | {"quoting": csv.QUOTE_NONE}
    if not any('"' in piece for piece in start):
        return usual
    widths, failed = _widths(start, usual, reading)
    # Many TSV files quote nothing, and then a quotation mark is just a character.
    bare = _widths(start, unquoted, reading)[0] if separator == "\t" else Counter()
    # A long table may have a title, and a stream's head may end in the middle of a row.
    uneven = bare.total() // 1000 if failed else 0
    if bare.total() > widths.total() and bare.total() - max(bare.values()) <= uneven:
        return unquoted
    return escaped if failed and _widths(start, escaped, reading)[0].total() > widths.total() else usual


def _widths(start: list[str], dialect: Dialect, reading: Reading) -> tuple[Counter[int], bool]:
    """Count the rows of each width that a dialect reads, and return whether it then fails."""
    widths: Counter[int] = Counter()
    try:
        for line in non_blank(_rows(start, dialect, reading), reading):
            widths[len(line.cells)] += 1
    except InvalidInput:
        return widths, True
    return widths, False


def _first_rows(head: str, separator: str) -> list[Line]:
    rows: list[Line] = []
    with suppress(csv.Error):
        reader = csv.reader(split_lines([head[:_SAMPLED_CHARS]]), delimiter=separator)
        rows += islice((line for cells in reader if (line := Line(0, cells)).filled), HEAD_ROWS)
    return rows


def _separator(head: str, options: ReadOptions) -> str:
    """Return the separator that reveals a header, or else the one that gives the most rows one width."""

    def fitness(separator: str) -> tuple[int, int, int]:
        rows = _first_rows(head, separator)
        split = [line for line in rows if len(line.cells) > 1]
        names = max((line.count_names(options) for line in split), default=0)
        # In a file of one column, a separator that never occurs is the best.
        if names < 2 and rows and len(rows[0].cells) == 1 and rows[0].count_names(options):
            return 0, -len(split), 0
        widths = Counter(len(line.cells) for line in split)
        return names if names > 1 else 0, max(widths.values(), default=0), names

    return max(",\t;|", key=fitness)


def _holds_rows(cell: str, separator: str, width: int) -> bool:
    """Return whether two stray quotes seem to have made one cell of the rows between them.

    In running text a separator has a space after it, ends a line, or stands inside a number such as 1,200.
    """
    inner = [text.strip() for text in cell.split("\n") if text.strip()]
    tight = re.compile(rf"(?!(?<=\d),\d{{3}}\b){re.escape(separator)}[^ ]")
    rows = sum(len(tight.findall(text)) >= width - 1 for text in inner)
    return len(inner) > 1 and rows >= len(inner) / 2
