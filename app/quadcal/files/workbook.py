"""Reads an XLSX sheet as lines of cells, each as a spreadsheet shows it."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from itertools import islice
from typing import IO, Any, cast

from quadcal.caller import CALLER
from quadcal.errors import InvalidInput, Notice, QuadCalError, listed, quoted
from quadcal.files.archives import BLOCK_BYTES
from quadcal.files.lines import HEAD_ROWS, Line, non_blank
from quadcal.files.reading import Reading

# It warns of styles and extensions that it would not write back.
warnings.filterwarnings("ignore", module="openpyxl")

_MAX_SHEETS = 1000
# Sheets are compared by what they hold in this many rows.
_SEARCHED_ROWS = 1000
_MERGE = re.compile(
    rb"""<(?:\w{1,20}:)?mergeCell\s{1,9}ref=["']([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})["']"""
)


class _Watched:
    """Passes reads on for as long as the caller waits, since openpyxl has no other place to be stopped."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        CALLER.get().check_waiting()
        return getattr(self._file, name)


def read_workbook(file: IO[bytes], reading: Reading) -> Iterator[Line]:
    """Yield the lines of the sheet that holds the examples, leaving out blank ones."""
    reading.info.format = "xlsx"
    try:
        with closing(_opened(file)) as book:
            if sheet := _choose_sheet(book.worksheets, reading):
                reading.info.sheet = sheet.title
                yield from _unmerged(sheet, reading)
    except QuadCalError:
        raise
    except Exception as error:  # A damaged file can fail in any way.
        detail = f"The file is not a workbook that can be read ({type(error).__name__})."
        raise InvalidInput("invalid_file", detail, hint="Save it as XLSX or CSV.") from None


def _opened(file: IO[bytes]) -> Any:
    from openpyxl.reader.excel import ExcelReader

    # This mode streams the cells. Only the workbook's table of distinct strings is held in memory.
    reader = ExcelReader(cast(Any, _Watched(file)), read_only=True, data_only=True, keep_links=False)
    reader.read_manifest()
    reader.read_workbook()
    parts = [relation.target for _, relation in reader.parser.find_sheets()]
    if len(parts) > _MAX_SHEETS:
        detail = f"The workbook has {len(parts):,} sheets; the limit is {_MAX_SHEETS:,}."
        raise InvalidInput("over_limit", detail, hint="Save one as CSV.")
    # A missing sheet would be passed over silently, and a repeated one would escape the limit on the size.
    if len(set(parts).intersection(reader.valid_files)) < len(parts):
        detail = "A sheet of the workbook is missing or repeated."
        raise InvalidInput("invalid_file", detail, hint="Save it again.")
    reader.read()
    return reader.wb


def _choose_sheet(sheets: list[Any], reading: Reading) -> Any:
    """Return the named sheet, or else the visible one that has the best header."""
    by_name = {sheet.title: sheet for sheet in sheets}
    reading.info.sheets = list(by_name)
    if name := reading.options.sheet:
        if name not in by_name:
            detail = f"sheet is {quoted(name)}, but the sheets are {listed(map(quoted, by_name))}."
            raise InvalidInput("invalid_file", detail)
        return by_name[name]
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    fitness = {}
    for sheet in visible:
        head = islice(non_blank(_rows(sheet, reading, _SEARCHED_ROWS), reading), HEAD_ROWS)
        if counts := [line.count_names(reading.options) for line in head]:
            fitness[sheet.title] = min(max(counts), 2)
    best = [name for name in fitness if fitness[name] == max(fitness.values())]
    if len(best) > 1:
        detail = f"The sheets {listed(map(quoted, best))} could each hold the examples."
        params = {"option": "sheet", "candidates": best}
        raise InvalidInput("invalid_file", detail, hint="Name one with sheet.", params=params)
    if others := listed(quoted(name) for name in fitness if name not in best):
        detail = f"Read the sheet {quoted(best[0])}, and not {others}."
        reading.warn(Notice("sheets_skipped", detail, "To choose, give sheet."))
    return by_name[best[0]] if best else next(iter(visible), None)


def _unmerged(sheet: Any, reading: Reading) -> Iterator[Line]:
    """Yield the lines, with a merged cell's value in each row that it spans and that holds something else."""
    starts = _merges(sheet, reading)
    spans: dict[int, tuple[int, str]] = {}  # This maps a column to the last row and the value of its merge.
    for line in non_blank(_rows(sheet, reading), reading):
        if spans:
            spans = {column: span for column, span in spans.items() if span[0] >= line.number}
            for column, (_, value) in spans.items():
                line.cells.extend([""] * (column + 1 - len(line.cells)))
                line.cells[column] = value
        for column, last in starts.pop(line.number, ()):
            spans |= {column: (last, value)} if (value := line.cell(column)) else {}
        yield line


def _merges(sheet: Any, reading: Reading) -> dict[int, set[tuple[int, int]]]:
    """Return the column and last row of each merged range, by its first row."""
    from openpyxl.utils import column_index_from_string

    # The ranges follow the cells in the sheet's XML, and openpyxl does not list them when it streams.
    starts, tail, count = defaultdict(set), b"", 0
    with sheet._get_source() as source:
        while block := source.read(BLOCK_BYTES):
            for letters, first, last in _MERGE.findall(tail + block) if b"mergeCell" in tail + block else []:
                reading.check_values(count := count + 4)
                starts[int(first)].add((column_index_from_string(letters.decode()) - 1, int(last)))
            tail = block[-100:]
    return starts


def _rows(sheet: Any, reading: Reading, last: int | None = None) -> Iterator[tuple[int, list[str]]]:
    """Yield the numbered rows. Those of every sheet count towards one limit, even if they are blank."""
    sheet.reset_dimensions()  # Some programs declare too few rows, and the rest would be lost.
    for number, cells in enumerate(sheet.iter_rows(max_row=last), start=1):
        reading.sheet_cells += len(cells) or 1
        if cells or number % _SEARCHED_ROWS == 0:
            reading.check_values(reading.sheet_cells)
        yield number, list(map(_shown, cells))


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
