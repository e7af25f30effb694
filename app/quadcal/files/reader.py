"""Opens a file of any size as a stream of rows. Its first part decides how it is read."""

import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import IO

from quadcal.files.annotations import flattened, is_fasttext, read_fasttext
from quadcal.files.archives import ParquetFile, WorkbookFile, unpack
from quadcal.files.decoding import decode, split_lines
from quadcal.files.delimited import is_table, read_delimited
from quadcal.files.grid import to_records
from quadcal.files.reading import Reading, ReadOptions, Record
from quadcal.files.structured import is_json, read_json
from quadcal.files.table import Table
from quadcal.files.workbook import read_workbook
from quadcal.limits import NO_LIMITS, Limits

HEAD_CHARS = 2**18
_TAIL_CHARS = 1024


def open_table(file: IO[bytes], options: ReadOptions, limits: Limits = NO_LIMITS) -> Table:
    """Start reading a file. Its format is told from its content, and never from its name."""
    reading = Reading(options, limits)
    content = unpack(file, limits)
    if isinstance(content, WorkbookFile):
        records = to_records(read_workbook(content.file, reading), reading)
    elif isinstance(content, ParquetFile):
        from quadcal.files.parquet import read_parquet  # pyarrow takes time and memory to import.

        return Table(flattened(read_parquet(content.file, reading), reading), reading, content.file)
    else:
        records = _text_records(decode(content, reading), reading)
    return Table(flattened(records, reading), reading)


def read_examples(content: bytes, options: ReadOptions | None = None) -> list[Record]:
    """Return the rows of a trusted file, under their fields' names."""
    return open_table(io.BytesIO(content), replace(options or ReadOptions(), whole=True)).examples()


def _text_records(pieces: Iterator[str], reading: Reading) -> Iterator[Record]:
    pieces = _counted(pieces, reading)
    # A file that is over a limit or cannot be decoded is refused before any of it is parsed.
    pieces = chain(iter(reading.look_ahead(pieces)), pieces)
    head = _read_head(pieces).lstrip("\ufeff")
    # A chat window puts a code fence around a file. The lines keep their numbers without it.
    fence = re.match(r"(\s*)```\w*(?=[\r\n])", head)
    head = fence[1] + head[fence.end() :] if fence else head
    pieces = _without_ending(chain([head], pieces), fenced=bool(fence))
    head = _read_head(pieces)
    pieces = chain([head], pieces)
    if is_json(head):
        return read_json(head, pieces, reading)
    lines, options = split_lines(pieces), reading.options
    if is_fasttext(head, options):
        return read_fasttext(lines, reading)
    if options.plain_lines and not options.text_columns and not is_table(head, reading):
        reading.info.format = "text"
        return ({"text": line.rstrip("\r\n"), "_line": number} for number, line in enumerate(lines, start=1))
    return to_records(read_delimited(head, pieces, reading), reading)


def _counted(pieces: Iterable[str], reading: Reading) -> Iterator[str]:
    """Count each line as a value, whether or not it is blank."""
    lines = 0
    for piece in pieces:
        reading.check_values(lines := lines + max(piece.count("\n"), piece.count("\r")))
        yield piece


def _read_head(pieces: Iterator[str]) -> str:
    head = ""
    while len(head) < HEAD_CHARS and (piece := next(pieces, None)) is not None:
        head += piece
    return head


def _without_ending(pieces: Iterable[str], fenced: bool) -> Iterator[str]:
    """Yield the text without a closing code fence, or the padding and Ctrl-Z that old programs add."""
    tail = ""
    for piece in pieces:
        text = tail + piece
        yield text[:-_TAIL_CHARS]
        tail = text[-_TAIL_CHARS:]
    tail = tail.rstrip("\0\x1a")
    yield tail.rstrip().removesuffix("```") if fenced else tail
