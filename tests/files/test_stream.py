import gzip
import json
import tracemalloc

import pytest

from quadcal.errors import InvalidInput
from quadcal.files import archives, grid, reader, reading
from tests.files.saving import opened, read, table, texts, zipped

HEADER = ["text", "label"]
MANY = [[f'Row {number},\n"é" ' + "x" * (number % 100), "a"] for number in range(10_000)]
LONG = {
    "csv": table([HEADER, *MANY]).encode(),
    "utf-16 tsv": table([HEADER, *MANY], delimiter="\t").encode("utf-16"),
    "gzip": gzip.compress(table([HEADER, *MANY]).encode("cp1252")),
    "json": json.dumps([dict(zip(HEADER, row)) for row in MANY]).encode(),
    "zip": zipped(rows=table([HEADER, *MANY])),
    "wrapped json": json.dumps(
        {"count": 1, "rows": [dict(zip(HEADER, row)) for row in MANY], "next": None}
    ).encode(),
    "json lines": "\n".join(json.dumps(dict(zip(HEADER, row))) for row in MANY).encode(),
}


@pytest.mark.parametrize("name", LONG)
def test_a_long_file_takes_no_more_memory_than_its_start(name, monkeypatch):
    monkeypatch.setattr(archives, "BLOCK_BYTES", 2**13)
    monkeypatch.setattr(reader, "HEAD_CHARS", 2**13)
    monkeypatch.setattr(reading, "_HEAD_BLOCKS", 4)
    monkeypatch.setattr(grid, "SAMPLED_ROWS", 100)
    next(texts(LONG[name]))  # so that imports are not counted
    tracemalloc.start()
    same = all(text == row[0] for text, row in zip(texts(LONG[name]), MANY, strict=True))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (same, peak < 10**6) == (True, True), peak


PLEADING = ["Message, please", "Hello, again"], ["Hi, you", "Question, comment, anything", "No"]


def test_plain_lines_are_texts_unless_a_column_is_recognised():
    lines = ['Hello, "there', "", "message", "a;b"]
    assert list(texts("\n".join(lines), plain_lines=True)) == lines
    for lines in (["Question"], ["Wrong category", "Hi"], ["Well, no", "Yes, please"], *PLEADING):
        assert list(texts("\n".join(lines), plain_lines=True)) == lines
    for table_text in ("id,message\n1,hi there\n", "text\nhi there\n", "id, message\n1, hi there"):
        assert list(texts(table_text, plain_lines=True)) == ["hi there"]
    assert opened("n,Texto\n1,hola\n", plain_lines=True).columns == [
        "n",
        "Texto",
    ]


def test_rows_between_stray_quotes_are_pointed_out_however_far_down():
    found = opened(b"id,text\n" + b"1,a b\n" * 60_000 + b'2,"Great\n3,middle\n4,it is 5"\n')
    assert (len(list(found.records)), "line 60002" in found.notices()[0].detail) == (60_001, True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LONG["csv"] + b"a,b,c\n", "has 3 cells"),
        (LONG["csv"] + b"caf\xe9,b\n", "Line 20002 of the file is not valid utf-8"),
        (LONG["json"][:-1], "ends early"),
        (LONG["json"][:-1] + b",1]", "Item 10000"),
        (LONG["json"] * 2, "More follows"),
        (LONG["gzip"][:-20], "decompressed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_far_down_is_named(content, message, monkeypatch):
    monkeypatch.setattr(reading, "_HEAD_BLOCKS", 1)
    with pytest.raises(InvalidInput, match=message):
        list(texts(content))


FILLER = "I was charged twice for the same order last week"


@pytest.mark.parametrize(
    ("separator", "last_line", "encoding", "text"),
    [
        (",", "Le café a été facturé deux fois,b", "cp1252", "Le café a été facturé deux fois"),
        (",", "Le café a été facturé deux fois,b", "utf-8", "Le café a été facturé deux fois"),
        (",", r'"It says \"no\" to me",b', "utf-8", 'It says "no" to me'),
        ("\t", '"Great" film\tb', "utf-8", '"Great" film'),
    ],
)
def test_what_first_appears_far_down_is_read_as_at_the_top(separator, last_line, encoding, text):
    content = (table([HEADER, *[[FILLER, "a"]] * 12_000], delimiter=separator) + last_line).encode(encoding)
    rows, _ = read(content)
    assert (len(rows), rows[-1]["text"], list(texts(content))[-1]) == (12_001, text, text)


def test_one_way_of_quoting_holds_for_the_whole_file():
    content = table([HEADER, ["C:\\\\temp", "a"], *[[FILLER, "a"]] * 12_000]) + r'"It says \"no\"",b'
    rows, _ = read(content)
    assert (rows[0]["text"], rows[-1]["text"]) == ("C:\\temp", 'It says "no"')


@pytest.mark.parametrize("block_bytes", [17, 64])
def test_the_size_of_a_block_changes_nothing(block_bytes, monkeypatch):
    monkeypatch.setattr(archives, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(reader, "HEAD_CHARS", 100)
    monkeypatch.setattr(reader, "_TAIL_CHARS", 3)
    rows = [{"text": text, "label": 1234.5} for text, _ in MANY[:60]]
    for content in (json.dumps(rows, indent=1), "\r\n".join(map(json.dumps, rows))):
        assert read(content, encoding="utf-8")[0] == rows
    found = opened(table([HEADER, *MANY[:60]]), encoding="utf-8").examples()
    assert found == [{"text": text, "label": y, "_line": 2 * n + 2} for n, (text, y) in enumerate(MANY[:60])]
