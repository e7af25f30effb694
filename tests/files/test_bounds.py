"""A small file cannot cause much work, and one that is cut short is never read in part."""

import bz2
import gzip
import io
import lzma
import random
import tarfile
import zipfile
import zlib

import pytest
import zstandard

from quadcal.caller import Caller, run_as
from quadcal.errors import InvalidInput, TooLarge
from quadcal.failures import Abandoned
from quadcal.files import delimited
from quadcal.files import workbook as sheets
from quadcal.files.archives import decompress
from quadcal.limits import DEFAULT_LIMITS, Limits
from tests.files.saving import read, table, workbook, zipped

LINES = [["text", "label"], *([random.Random(n).randbytes(9).hex(), "ab"[n % 2]] for n in range(40))]
CONTENT = table(LINES).encode()
PACKERS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}


def repacked(content, change):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return zipped(**change({name: archive.read(name) for name in archive.namelist()}))


@pytest.mark.parametrize("encoding", PACKERS)
def test_a_body_is_whole_or_refused(encoding):
    member = PACKERS[encoding](CONTENT)
    assert decompress(member * 2, encoding, DEFAULT_LIMITS) == CONTENT * 2
    for end in set(range(1, 2 * len(member))) - {len(member)}:
        with pytest.raises(InvalidInput, match="cannot be decompressed"):
            decompress((member * 2)[:end], encoding, DEFAULT_LIMITS)
    for bomb in (PACKERS[encoding](bytes(2**21)), PACKERS[encoding](b"") * 3000):
        with pytest.raises(TooLarge):
            decompress(bomb, encoding, Limits(max_body_mb=1))


@pytest.mark.parametrize(
    "content", [gzip.compress(CONTENT), zipped(rows=CONTENT), workbook(Rows=LINES)], ids=["gz", "zip", "xlsx"]
)
def test_a_file_that_is_cut_short_is_refused(content):
    for end in range(len(content) - 1, 4, -7):
        with pytest.raises(InvalidInput, match=r"ends too soon|cut short"):
            read(content[:end])


def test_other_packings_are_named_and_not_read():
    with tarfile.open(fileobj=(tar := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("rows.csv"))
    others = [pack(CONTENT) for pack in (zstandard.compress, bz2.compress, lzma.compress)]
    for content in (*others, tar.getvalue(), gzip.compress(tar.getvalue()), gzip.compress(others[0])):
        with pytest.raises(InvalidInput, match="Unpack it"):
            read(content)


def test_a_file_of_too_many_blank_lines_is_refused_before_it_is_parsed(monkeypatch):
    monkeypatch.setattr(delimited, "_rows", None)
    with pytest.raises(TooLarge):
        read(gzip.compress(b"a" * 600_000 + b"\n" * 70_000), limits=Limits(max_body_mb=1))


def test_a_table_is_not_read_far_past_the_limit_on_rows():
    with pytest.raises(InvalidInput, match="--max-rows"):
        read("text,label\n" + "a,b\n" * 2000 + '"never closed', limits=Limits(max_rows=10))


def test_blank_rows_do_not_count_as_cells():
    assert len(read(CONTENT + b",\n" * 40_000, limits=Limits(max_body_mb=1))[0]) == 40


def test_the_limit_covers_all_the_sheets():
    def book(count):
        return workbook(Rows=LINES, **{f"Extra {n}": [{"XFD": 1}] for n in range(count)})

    assert len(read(book(3), limits=Limits(max_body_mb=1))[0]) == 40
    with pytest.raises(TooLarge):
        read(book(4), limits=Limits(max_body_mb=1))


def test_a_cell_in_the_last_row_of_another_sheet_is_not_looked_for():
    def moved(parts):
        name = "xl/worksheets/sheet2.xml"
        return parts | {name: parts[name].replace(b'r="1"', b'r="1048576"').replace(b"A1", b"A1048576")}

    content = repacked(workbook(Rows=LINES, Extra=[["x"]]), moved)
    assert len(read(content, limits=Limits(max_body_mb=1))[0]) == 40
    with pytest.raises(TooLarge):
        read(content, limits=Limits(max_body_mb=1), sheet="Extra")


def test_sheets_are_counted_and_each_has_its_own_part(monkeypatch):
    content, name = workbook(Rows=LINES, Extra=[["x"]]), "xl/_rels/workbook.xml.rels"
    for target in (b"sheet1.xml", b"sheet9.xml"):
        changed = repacked(content, lambda p, new=target: p | {name: p[name].replace(b"sheet2.xml", new)})
        with pytest.raises(InvalidInput, match="missing or repeated"):
            read(changed)
    monkeypatch.setattr(sheets, "_MAX_SHEETS", 1)
    with pytest.raises(InvalidInput, match="has 2 sheets; the limit is 1"):
        read(content)


@pytest.mark.parametrize(
    "content", [CONTENT, workbook(Rows=LINES), '[{"text": "a"}]'], ids=["csv", "xlsx", "json"]
)
def test_reading_stops_once_nobody_waits(content):
    (caller := Caller()).cancelled.set_result(None)
    with pytest.raises(Abandoned):
        run_as(caller, lambda: read(content))
