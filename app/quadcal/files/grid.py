"""Turns a table's lines into records, leaving out the lines that are not data."""

import math
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice

from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.files.header import distinct_names, find_header, folded, repeats, skip
from quadcal.files.lines import HEAD_ROWS, Line
from quadcal.files.ragged import ragged_start, with_label_list
from quadcal.files.reading import Item, Reading, Record
from quadcal.task.free_text import SAMPLED_ROWS
from quadcal.task.rows import fold

_SAMPLED_CHARS = 2**22
_MAX_FOOTER_LINES = 10
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|count:?")


def take_sample(items: Iterator[Item], size: Callable[[Item], int], reading: Reading) -> list[Item]:
    """Take the rows from which guesses are made: all of a file that is held whole, or a stream's first."""
    # A rare label may first occur in the last row, so a multilabel file is always judged whole.
    if reading.options.whole or reading.options.tagging:
        return list(islice(items, reading.limits.max_rows + SAMPLED_ROWS))  # Any more are refused.
    sample, chars = [], 0
    for item in items:
        sample.append(item)
        chars += size(item)
        if len(sample) >= (HEAD_ROWS if chars > _SAMPLED_CHARS else SAMPLED_ROWS):
            break
    return sample


def spread(records: Sequence[Record]) -> list[Record]:
    """Return a sample from all over the records, which is the same in whatever order they come."""

    def rank(record: Record) -> int:
        return zlib.crc32(repr([value for key, value in record.items() if key != "_line"]).encode())

    return sorted(records, key=rank)[:: math.ceil(len(records) / SAMPLED_ROWS) or 1]


def to_records(lines: Iterator[Line], reading: Reading) -> Iterator[Record]:
    """Yield a record for each row. `lines` are the table's lines that are not blank."""
    if not (sample := take_sample(lines, lambda line: sum(map(len, line.cells)) + len(line.cells), reading)):
        return
    header, body = find_header(sample, reading)
    options, rows = reading.options, _without_repeats(chain(body, lines), header, reading)
    # A stream's later rows could not be checked, so an unquoted comma there would cut a text.
    start = ragged_start(header, body, options) if options.labelled else None
    if start is not None and options.tagging:
        header, rows = [*header, ""][: start + 1], map(partial(with_label_list, start), rows)
    names = reading.header = distinct_names(header, options)
    for line in _without_footer(rows, len(header), reading):
        if len(line.cells) != len(header):
            _check_extra_cells(line, header, has_labels=start is not None)
        record: Record = dict(zip(names, line.cells + [""] * (len(names) - len(line.cells))))
        record["_line"] = line.number
        yield record


def _without_repeats(lines: Iterable[Line], header: list[str], reading: Reading) -> Iterator[Line]:
    same = folded(header)
    for line in lines:
        if same and repeats(line, same):
            skip(line, "that repeat the header", reading)
        else:
            yield line


def _without_footer(lines: Iterable[Line], width: int, reading: Reading) -> Iterator[Line]:
    """Hold back lines that would be a total or a report's footer if no row came after them."""
    held: list[Line] = []
    count, has_short_rows = 0, False
    for line in lines:
        short = width > 1 and bool(line.cells[0].strip()) and not any(map(str.strip, line.cells[1:]))
        # A footer follows a blank line or a total, and fills only the first cell, as no row before it does.
        is_note = short and not has_short_rows and (len(line.cells) < width or width > 2)
        is_total = count > 1 and _is_total(line)
        if len(held) < _MAX_FOOTER_LINES and (is_total or (count and is_note and (held or line.after_gap))):
            held.append(line)
            continue
        yield from held
        yield line
        count, has_short_rows, held = count + 1, has_short_rows or short, []
    for line in held:
        if _is_total(line):
            skip(line, "as a total", reading)
        elif reading.options.labelled:
            detail = "Left out a footer below the table, which has no label: {}."
            reading.warn(Notice("unlabelled_rows", detail), f"line {line.number}")
        else:
            skip(line, "below the table", reading)


def _is_total(line: Line) -> bool:
    first = next(cell for cell in line.cells if cell.strip())
    if len(first) > 20 or not _TOTAL.fullmatch(fold(first)):
        return False
    return all(
        re.fullmatch(r"[\d.,\s]{2,}" if len(line.cells) < 3 else r"[\d.,\s]+", own) for own in line.filled[1:]
    )


def _check_extra_cells(line: Line, header: list[str], has_labels: bool) -> None:
    if any(cell.strip() for cell in line.cells[len(header) :]):
        names = f": {listed(map(quoted, header))}" if any(header) else ""
        detail = (
            f"Line {line.number} has {len(line.cells)} cells, but the table has {len(header)} columns{names}."
        )
        hint = "Name every column, and put a text with separators in quotes."
        if has_labels:
            hint += " If the last cells are a row's several labels, use kind multilabel (--kind multilabel)."
        raise InvalidInput("invalid_file", detail, hint=hint, params={"may_be_multilabel": has_labels})
