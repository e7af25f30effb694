"""Turns a file's bytes into text, a block at a time. chardet names the encoding."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain

import chardet

from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.files.reading import Reading

# These are what spreadsheets and exports write. Among all that exist, an exotic one often fits as well.
_ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *(f"cp{page}" for page in (*range(1250, 1258), 874, 932, 949, 950)),
    *("gb18030", "mac_roman", "ascii"),
]
_QUOTED_LETTERS = 40
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+")


def decode(blocks: Iterator[bytes], reading: Reading) -> Iterator[str]:
    """Return the text in pieces, and record its encoding."""
    head = reading.look_ahead(blocks)
    encoding = reading.info.encoding = reading.options.encoding or _detect(b"".join(head), reading)
    return _decoded(chain(iter(head), blocks), encoding)


def split_lines(pieces: Iterable[str]) -> Iterator[str]:
    """Yield lines with their endings, which are LF, CRLF or CR and none of Unicode's other separators."""
    pending: list[str] = []
    for piece in pieces:
        # A final CR may be the first half of a CRLF.
        if end := max(piece.rfind("\n"), piece.rfind("\r", 0, -1)) + 1:
            yield from _LINE.findall("".join([*pending, piece[:end]]))
            pending = []
        pending.append(piece[end:])
    yield from _LINE.findall("".join(pending))


def _detect(head: bytes, reading: Reading) -> str:
    found = chardet.detect(head, max_bytes=len(head) or 1, include_encodings=_ENCODINGS, compat_names=False)
    if found["encoding"] is None and b"\0" in head.rstrip(b"\0"):
        detail = "The file is not text."
        raise InvalidInput("invalid_file", detail, hint="Send CSV, TSV, JSON, JSON Lines or XLSX.")
    # chardet names no encoding for a text with many control characters, such as a log in colour.
    encoding = (found["encoding"] or "utf-8").replace("ascii", "utf-8")
    if not encoding.startswith("utf") and (words := _telling_words(head.decode(encoding, errors="replace"))):
        detail = f"The file is not UTF-8, and was read as {encoding}, as in {listed(words, _QUOTED_LETTERS)}."
        reading.warn(Notice("encoding_guessed", detail, "If one of these is wrong, give its encoding."))
    return encoding


def _telling_words(text: str) -> list[str]:
    """Return a word for each distinct character outside ASCII, since a wrong guess may spoil only one."""
    words: list[str] = []
    shown, start = "", 0
    while len(words) < _QUOTED_LETTERS and (new := re.compile(rf"[^\0-\x7f{shown}]").search(text, start)):
        before, start = text[max(new.start() - 20, 0) : new.start()], new.end()
        word = re.split(r"\W", before)[-1] + new[0] + re.split(r"\W", text[start : start + 20])[0]
        words.append(repr(word))
        shown += re.escape(word)
    return words


def _decoded(blocks: Iterable[bytes], encoding: str) -> Iterator[str]:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)  # This refuses codecs that are not for text, such as zlib.
        decoder = codecs.getincrementaldecoder(encoding)()
    except (LookupError, ValueError):
        detail = f"encoding is {quoted(encoding)}, which is unknown."
        raise InvalidInput("invalid_request", detail, params={"option": "encoding"}) from None
    line = 1
    for block in chain(filter(None, blocks), [b""]):
        try:
            text = decoder.decode(block, final=not block)
            text.encode()  # Some codecs let half a character through.
        except ValueError as error:
            line += block.count(b"\n", 0, getattr(error, "start", 0))
            detail = f"Line {line} of the file is not valid {encoding}."
            hint = "Save it as UTF-8, or give its encoding."
            raise InvalidInput("invalid_file", detail, hint=hint, params={"option": "encoding"}) from None
        line += text.count("\n")
        yield text
