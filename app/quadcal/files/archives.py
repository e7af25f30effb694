"""Opens gzip and zip archives, within the limit on their size."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import IO, NamedTuple

import zstandard

from quadcal.errors import InvalidInput, listed, quoted
from quadcal.limits import Limits

BLOCK_BYTES = 2**18
# Zstandard can make 16 MB of this much. A member counts as at least this size, since an empty one takes time.
_PIECE_BYTES = 512
_MAX_MEMBERS = 10_000

_ZIP, _GZIP = b"PK\x03\x04", b"\x1f\x8b"
# A page or the footer follows the signature, so a table whose first column is PAR1 does not match.
_PARQUET = re.compile(rb"PAR1[\x00-\x08\x15\x16\x18\x19]")
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook",
    b"%PDF-": "a PDF",
    b"SQLite format": "a database",
    b"{\\rtf": "rich text",
}
# These are the signatures of gzip, Zstandard, xz, bzip2, 7-Zip, RAR and tar.
_PACKED = re.compile(
    rb"(?s)\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY|7z\xbc\xaf|Rar!\x1a|.{257}ustar[ \0]{1,2}[0\0]"
)


class WorkbookFile(NamedTuple):
    file: IO[bytes]


class ParquetFile(NamedTuple):
    file: IO[bytes]


class _Rejoined(io.RawIOBase):
    """Reads the block that was taken from a pipe to look at it, and then the rest."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def read(self, size: int = -1) -> bytes:
        return self._head.read(size) or self._rest.read(size)


def decompress(content: bytes, encoding: str, limits: Limits) -> bytes:
    """Decompress a request's body, and stop as soon as it passes the limit."""
    # HTTP allows a window of 8 MB (RFC 9659). A larger one would take memory before any output.
    zstd = zstandard.ZstdDecompressor(max_window_size=2**23)
    source, body, members = io.BytesIO(content), bytearray(), 0
    try:
        # Each format allows several members in a row.
        while source.tell() < len(content):
            stream = zstd.decompressobj() if encoding == "zstd" else zlib.decompressobj(32 + zlib.MAX_WBITS)
            members += 1
            while not stream.eof:
                if not (piece := source.read(_PIECE_BYTES)):
                    raise EOFError("it ends too soon")
                body += stream.decompress(piece)
                limits.check_bytes(max(len(body), members * _PIECE_BYTES), "The body, decompressed,")
            source.seek(-len(stream.unused_data), io.SEEK_CUR)
    except (EOFError, zlib.error, zstandard.ZstdError) as error:
        raise InvalidInput("invalid_compression", f"The body cannot be decompressed: {error}.") from None
    return bytes(body)


def unpack(file: IO[bytes], limits: Limits) -> Iterator[bytes] | WorkbookFile | ParquetFile:
    """Return a workbook or Parquet as a seekable file, and anything else as blocks, out of any archive."""
    head = file.read(BLOCK_BYTES)
    if _PARQUET.match(head) and file.seekable():
        return ParquetFile(file)
    if head.startswith(_GZIP):
        blocks = _decompressed(gzip.GzipFile(fileobj=_Rejoined(head, file)), limits)
    elif head.startswith(_ZIP):
        # A zip's index is at its end, so one that comes through a pipe is held in memory.
        file = file if file.seekable() else io.BytesIO(head + file.read())
        archive = _open_zip(file, limits)
        if "[Content_Types].xml" in archive.namelist():
            return WorkbookFile(file)
        blocks = _decompressed(_only_member(archive), limits)
    else:
        blocks = chain([head], iter(partial(file.read, BLOCK_BYTES), b""))
    head = next(blocks, b"")
    if _PARQUET.match(head):  # Its index is at its end, so it is held in memory.
        return ParquetFile(io.BytesIO(b"".join([head, *blocks])))
    for start, name in _OTHER_FORMATS.items():
        if head.startswith(start):
            detail = f"The file is {name}."
            raise InvalidInput("invalid_file", detail, hint="Save it as XLSX or as CSV UTF-8.")
    if _PACKED.match(head):
        hint = "Unpack it, or send a gzip or zip of one file."
        raise InvalidInput("invalid_compression", "The file is packed in a form that is not read.", hint=hint)
    return _inner_workbook(chain([head], blocks), limits) if head.startswith(_ZIP) else chain([head], blocks)


def _decompressed(member: IO[bytes] | gzip.GzipFile, limits: Limits) -> Iterator[bytes]:
    size = 0
    try:
        while block := member.read(BLOCK_BYTES):
            limits.check_bytes(size := size + len(block), "The file, decompressed,")
            yield block
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        reason = "it ends too soon" if isinstance(error, EOFError) else error
        raise InvalidInput("invalid_compression", f"The file cannot be decompressed: {reason}.") from None


def _open_zip(file: IO[bytes], limits: Limits) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        detail = "The file starts like a workbook or a zip archive, but is cut short or damaged."
        raise InvalidInput("invalid_file", detail, hint="Save it again.") from None
    if len(archive.infolist()) > _MAX_MEMBERS:
        detail = f"The archive or workbook has over {_MAX_MEMBERS:,} parts, which is the limit."
        raise InvalidInput("over_limit", detail, hint="Send a CSV file.")
    # zipfile never reads past a declared size, but only for these two methods is each step bounded.
    limits.check_bytes(sum(member.file_size for member in archive.infolist()), "The file, unzipped,")
    if {member.compress_type for member in archive.infolist()} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        detail = "The archive uses an unusual compression."
        raise InvalidInput("invalid_file", detail, hint="Send the file unzipped.")
    return archive


def _only_member(archive: zipfile.ZipFile) -> IO[bytes]:
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
    if len(names) != 1:
        found = "an OpenDocument file" if "mimetype" in names else f"a zip of {listed(map(quoted, names))}"
        raise InvalidInput("invalid_file", f"The file is {found}.", hint="Send one CSV, JSON or XLSX file.")
    try:
        return archive.open(names[0])
    except Exception as error:  # A damaged or encrypted member can fail in any way.
        raise InvalidInput("invalid_file", f"The archive cannot be opened: {error}.") from None


def _inner_workbook(blocks: Iterable[bytes], limits: Limits) -> WorkbookFile:
    file = io.BytesIO(b"".join(blocks))
    if "[Content_Types].xml" not in _open_zip(file, limits).namelist():
        detail = "The archive holds another."
        raise InvalidInput("invalid_file", detail, hint="Send one CSV, JSON or XLSX file.")
    return WorkbookFile(file)
