"""Reads an XLSX sheet as lines of cells, each as a spreadsheet shows it."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from itertools import islice
from typing import IO, Any

from quadcal.errors import InvalidInput, Notice, QuadCalError, listed, quoted
from quadcal.files.archives import BLOCK_BYTES
from quadcal.files.lines import HEAD_ROWS, Line, non_blank
from quadcal.files.reading import Reading
from quadcal.limits import Limits

# It warns of styles and extensions that it would not write back.
warnings.filterwarnings("ignore", module="openpyxl")

_MERGE = re.compile(
    rb"""<(?:\w{1,20}:)?mergeCell\s{1,9}ref=["']([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})["']"""
)


def read_workbook(file: IO[bytes], reading: Reading) -> Iterator[Line]:
    """Yield the lines of the sheet that holds the examples, leaving out blank ones."""
    import openpyxl

    reading.info.format = "xlsx"
    try:
        # This mode streams the cells. Only the workbook's table of distinct strings is held in memory.
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            if sheet := _choose_sheet(book.worksheets, reading):
                reading.info.sheet = sheet.title
                yield from non_blank(_unmerged(sheet, reading.limits), reading.limits)
    except QuadCalError:
        raise
    except Exception as error:  # A damaged file can fail in any way.
        detail = f"The file is not a workbook that can be read ({type(error).__name__})."
        raise InvalidInput("invalid_file", detail + " Save it as XLSX or CSV.") from None


def _choose_sheet(sheets: list[Any], reading: Reading) -> Any:
    """Return the named sheet, or the visible one that has the best header, or None if all are empty."""
    by_name = {sheet.title: sheet for sheet in sheets}
    reading.info.sheets = list(by_name)
    if name := reading.options.sheet:
        if name not in by_name:
            detail = f"sheet is {quoted(name)}, but the sheets are {listed(map(quoted, by_name))}."
            raise InvalidInput("invalid_file", detail)
        return by_name[name]
    fitness = {}
    for sheet in sheets:
        head = islice(non_blank(_lines(sheet), reading.limits), HEAD_ROWS * (sheet.sheet_state == "visible"))
        if counts := [line.count_names(reading.options) for line in head]:
            fitness[sheet.title] = min(max(counts), 2)
    best = [name for name in fitness if fitness[name] == max(fitness.values())]
    if len(best) > 1:
        detail = f"The sheets {listed(map(quoted, best))} could each hold the examples. Name one with sheet."
        raise InvalidInput("invalid_file", detail)
    if others := listed(quoted(name) for name in fitness if name not in best):
        detail = f"Read the sheet {quoted(best[0])}, and not {others}. To choose, give sheet."
        reading.warn(Notice("sheets_skipped", detail))
    return by_name[best[0]] if best else None


def _unmerged(sheet: Any, limits: Limits) -> Iterator[Line]:
    """Yield the lines, with a merged cell's value in each row that it spans and that holds something else."""
    starts = _merges(sheet, limits)
    spans: dict[int, tuple[int, str]] = {}  # This maps a column to the last row and the value of its merge.
    for line in _lines(sheet):
        if spans and line.filled:
            spans = {column: span for column, span in spans.items() if span[0] >= line.number}
            for column, (_, value) in spans.items():
                line.cells.extend([""] * (column + 1 - len(line.cells)))
                line.cells[column] = value
        for column, last in starts.pop(line.number, ()):
            spans |= {column: (last, value)} if (value := line.cell(column)) else {}
        yield line


def _merges(sheet: Any, limits: Limits) -> dict[int, set[tuple[int, int]]]:
    """Return the column and last row of each merged range, by its first row."""
    from openpyxl.utils import column_index_from_string

    # The ranges follow the cells in the sheet's XML, and openpyxl does not list them when it streams.
    starts, tail, count = defaultdict(set), b"", 0
    with sheet._get_source() as source:
        while block := source.read(BLOCK_BYTES):
            for letters, first, last in _MERGE.findall(tail + block) if b"mergeCell" in tail + block else []:
                limits.check_values(count := count + 4, "The file")
                starts[int(first)].add((column_index_from_string(letters.decode()) - 1, int(last)))
            tail = block[-100:]
    return starts


def _lines(sheet: Any) -> Iterator[Line]:
    sheet.reset_dimensions()  # Some programs declare too few rows, and the rest would be lost.
    for number, cells in enumerate(sheet.iter_rows(), start=1):
        yield Line(number, [_shown(cell) for cell in cells])


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, str):
        # Control characters are written as _x000D_.
        return re.sub(r"_x(00[01][0-9A-Fa-f])_", lambda found: chr(int(found[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if digits := re.fullmatch(r"(0+)(?:\.(0+))?", cell.number_format or ""):
            padded = f"{value:0{len(digits[0])}.{len(digits[2] or '')}f}"
            if float(padded) == value:
                return padded
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    return str(value.date() if isinstance(value, datetime) and value.time() == time() else value)
