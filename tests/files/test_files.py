import csv
import gzip
import io
import json
import random
from collections import Counter
from contextlib import suppress
from datetime import datetime

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quadcal.errors import InvalidInput, QuadCalError, TooLarge
from quadcal.files.reader import read_examples
from quadcal.limits import Limits
from tests.files.saving import opened, read, table, texts, workbook, zipped
from tests.tiny import TICKETS

PAIRS = [
    ['Café, "closed"\nagain', "N/A"],
    ["It costs £5; why?", "01"],
    ["Where is my parcel", "N/A"],
    ["The app | the site", "01"],
]
ROWS = [{"text": text, "label": label} for text, label in PAIRS]
HEADER = ["text", "label"]


CLEAN = table([HEADER, *PAIRS])
NUMBERED = [[number, *pair] for number, pair in enumerate(PAIRS)]
COLUMNS = {name: [row[name] for row in ROWS] for name in HEADER}
SAME = {
    **{
        name: CLEAN.encode(name)
        for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
    },
    **{f"separator {each}": table([HEADER, *PAIRS], delimiter=each) for each in ";\t|"},
    "separator named": "sep=~\n" + table([HEADER, *PAIRS], delimiter="~"),
    "old Mac lines": table([HEADER, *PAIRS], lineterminator="\r", quoting=csv.QUOTE_ALL),
    "backslash quotes": table([HEADER, *PAIRS], doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL),
    "capitals and blanks": table([[], [" Text ", "LABEL", ""], *PAIRS[:2], ["", ""], *PAIRS[2:], []]),
    "spaces after commas": "text, label\n" + "".join(table([[t]]).strip() + f", {y}\n" for t, y in PAIRS),
    "label first": table([line[::-1] for line in [HEADER, *PAIRS]]),
    "index": table([["", *HEADER], *NUMBERED]),
    "index read back": table([["Unnamed: 0", *HEADER], *NUMBERED]),
    "index of R": table([HEADER, *NUMBERED]),
    "fenced": f"```csv\n{CLEAN}```\n",
    "gzip": gzip.compress(CLEAN.encode()[:20]) + gzip.compress(CLEAN.encode()[20:]),
    "zip": zipped(**{"rows.csv": CLEAN, "__MACOSX/._rows.csv": "x"}),
    "padded with NULs": CLEAN + "\n" * 999 + "\0" * 5,
    "final Ctrl-Z": CLEAN + "\x1a",
    "fenced json lines": "```jsonl\n" + "\n".join(map(json.dumps, ROWS)) + "\n```",
    "json objects in a row": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "zipped workbook": zipped(**{"rows.xlsx": workbook(Rows=[HEADER, *PAIRS])}),
    "json": json.dumps(ROWS, indent=1),
    "json lines": "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS),
    "json wrapped": json.dumps({"count": 4, "examples": ROWS}),
    "json lists": json.dumps([HEADER, *PAIRS]),
    "json of columns": json.dumps(COLUMNS),
    "pandas split": json.dumps({"columns": HEADER, "index": [0, 1, 2, 3], "data": PAIRS}),
    "pandas columns": json.dumps({name: dict(enumerate(own)) for name, own in COLUMNS.items()}),
    "pandas columns, named rows": json.dumps({name: dict(zip("wxyz", own)) for name, own in COLUMNS.items()}),
    "pandas index": json.dumps(dict(enumerate(ROWS))),
    "xlsx": workbook(Empty=[], Rows=[[], *([None, *line] for line in [HEADER, *PAIRS])]),
}
WARNED = {
    "cp1252": (CLEAN.encode("cp1252"), "encoding_guessed"),
    "title": (table([["Tickets, March"], ["Exported", "2025-03-01"], [], HEADER, *PAIRS]), "lines_skipped"),
    "title like a column": (table([["Review"], HEADER, *PAIRS], delimiter=";"), "lines_skipped"),
    "two exports joined": (table([HEADER, *PAIRS[:2], ["\ufefftext", "label"], *PAIRS[2:]]), "lines_skipped"),
    "total": (table([HEADER, *PAIRS, ["Total", "1,204"]]), "lines_skipped"),
    "a preamble of usual names": (
        table([["Team", "Support"], ["Date", "2025"], [], HEADER, *PAIRS]),
        "lines_skipped",
    ),
    "a preamble, one usual name": (
        table([["Exported:", "2025"], [], ["Texto", "Category"], *PAIRS]),
        "lines_skipped",
    ),
    "a rule": (table([HEADER, ["---", ":---"], *PAIRS]), "lines_skipped"),
    "usual names": (table([["Sentence", "category"], *PAIRS]), "columns_guessed"),
    "the only prose": (table([["Beschreibung", "label"], *PAIRS]), "columns_guessed"),
    "no header": (table(PAIRS), "no_header"),
    "no header, label first": (table([pair[::-1] for pair in PAIRS], delimiter="\t"), "no_header"),
    "a sheet of notes": (workbook(Notes=[["Read me"]], Rows=[HEADER, *PAIRS]), "sheets_skipped"),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_rows_however_they_were_saved(name):
    assert read(SAME[name]) == (ROWS, [])
    assert list(texts(SAME[name])) == COLUMNS["text"]


@pytest.mark.parametrize("name", WARNED)
def test_a_guess_gives_the_same_rows_and_a_warning(name):
    content, code = WARNED[name]
    rows, codes = read(content)
    assert (rows, codes[0]) == (ROWS, code)
    assert list(texts(content)) == COLUMNS["text"]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Größe ändern – déjà vu"),  # noqa: RUF001
        ("cp1252", "Il a dit «\xa0été\xa0» à Noël"),
        ("cp1250", "Zásilka stále nedorazila, můžete mi prosím říct, kde teď je?"),
        ("cp1254", "Kargom hâlâ gelmedi, siparişimin nerede olduğunu öğrenmek istiyorum"),
        ("mac_roman", "It doesn’t open and shows “access denied” — can’t you fix it?"),  # noqa: RUF001
        ("gb18030", "我的包裹还没有到，请帮我查一下物流信息"),  # noqa: RUF001
        ("cp949", "주문한 상품이 아직 도착하지 않았습니다. 배송 상태를 확인해 주세요"),
        ("cp1251", "Приложение закрывается после обновления, помогите пожалуйста"),
        ("cp932", "アプリが起動しません。請求書を送ってください。よろしくお願いします"),
    ],
)
def test_other_code_pages(encoding, text):
    assert read(table([HEADER, [text, "a"], [text, "b"]]).encode(encoding))[0][0]["text"] == text


def test_the_warning_shows_every_letter_that_a_wrong_guess_could_spoil():
    content = "text\nle numéro du reçu\nun thé très fort\noù est le café".encode("cp1252")
    found = opened(content)
    [detail] = [str(own) for own in found.notices()]
    words = [word.encode("cp1252").decode(found.info.encoding) for word in ("numéro", "reçu", "très", "où")]
    assert f"as in {', '.join(map(repr, words))}. If" in detail


@pytest.mark.parametrize(
    "text", ["BMW stalls", "ID3 tags", "MZ 250", "\x1b[31mred\x1b[0m", '<meta charset="utf-16">', "GIF89a is"]
)
def test_plain_text_is_not_taken_for_another_format(text):
    assert list(texts(f"{text}\nand more", plain_lines=True)) == [text, "and more"]


@pytest.mark.parametrize("order", [list, reversed, lambda rows: random.Random(0).sample(rows, len(rows))])
def test_an_upload_is_read_alike_in_any_order(order):
    pairs = [(f"The parcel of order {n} is late", "ab"[n > 1100]) for n in range(1300)]
    assert sorted((row["text"], row["label"]) for row in read(table(order(pairs)))[0]) == sorted(pairs)
    rows = [
        {"subject": text} | ({"body": text, "team": "xy"[len(text) % 2]} if y == "b" else {})
        for text, y in pairs
    ]
    found = opened("\n".join(map(json.dumps, order(rows))))
    assert (found.info.text_columns, found.info.label_column) == (["subject", "body"], "team")


def test_a_header_that_reads_like_a_row_is_pointed_out():
    content = table([["legal", "Please erase all that you hold on me"], *(pair[::-1] for pair in PAIRS)])
    assert "lines_skipped" in read(content, label_column="legal")[1]
    assert len(read(content, label_column="column_1")[0]) == 5


def test_an_encoding_can_be_named():
    assert read("text\nż".encode("cp1250"), encoding="cp1250") == ([{"text": "ż"}], [])
    with pytest.raises(InvalidInput, match="Line 3 of the file is not valid utf-8"):
        read(b"text\ntea\ncaf\xe9\n", encoding="utf-8")
    for name in ("klingon", "zlib", "a\0"):
        with pytest.raises(InvalidInput):
            read(CLEAN, encoding=name)


def test_labels_that_are_usual_column_names_do_not_make_a_header():
    pairs = [["How do I pay?", "question"], ["Nice work there", "comment"]] * 2
    pairs = [[f"{text} {number}", label] for number, (text, label) in enumerate(pairs)]
    assert read(table(pairs))[0] == [dict(zip(HEADER, pair)) for pair in pairs]


def test_a_tsv_that_quotes_nothing_keeps_its_quotation_marks():
    for cells in (['"Great" film', "dull"], ['"Opens here', "middle", 'closes here"']):
        assert list(texts("text\tlabel\n" + "".join(f"{text}\tx\n" for text in cells))) == cells


def test_rows_between_two_stray_quotes_are_pointed_out():
    assert read('text,label\nx,a\ny,a\n"opens,a\nmiddle,a\ncloses",a\n')[1] == ["rows_in_quotes"]


def test_cells_are_read_as_a_spreadsheet_shows_them():
    book, file = openpyxl.Workbook(), io.BytesIO()
    for line in [
        HEADER,
        ["a_x000D_b", 1],
        ["b", 1.0],
        ["c", 1],
        ["d", True],
        [datetime(2025, 3, 1), 0.1 + 0.2],
    ]:
        book.active.append(line)
    book.active["B4"].number_format = "00"
    book.save(file)
    cells = [cell for row in read(file.getvalue())[0] for cell in row.values()]
    assert cells == ["a\rb", "1", "b", "1", "c", "01", "d", "TRUE", "2025-03-01", "0.3"]


def test_one_of_several_sheets_must_be_named():
    content = workbook(Train=[HEADER, *PAIRS], Test=[HEADER, PAIRS[0]])
    with pytest.raises(InvalidInput, match="'Train', 'Test' could each"):
        read(content)
    assert read(content, sheet="Test")[0] == ROWS[:1]
    with pytest.raises(InvalidInput, match="the sheets are"):
        read(content, sheet="Dev")


def test_named_columns_become_text_and_label():
    assert read("subject,body,text,team\ns,b,t,x\n", text_columns=["body"], label_column="Team") == (
        [{"subject": "s", "text": "b", "label": "x"}],
        [],
    )
    with pytest.raises(InvalidInput, match="text_column is 'message', but the columns are 'a', 'b'"):
        read("a,b\n1,2\n", text_columns=["message"])
    assert read("x,one\ny,two\n", text_columns=["column_2"], label_column="column_1")[0][0] == {
        "text": "one",
        "label": "x",
    }


def test_columns_that_a_template_uses_keep_their_names():
    assert read("Sentence,label\nhi there,a\n", fields=["sentence"]) == (
        [{"sentence": "hi there", "label": "a"}],
        [],
    )
    assert list(read("subject,body,label\nno parcel,where is it,a\n")[0][0]) == ["subject", "body", "label"]


def test_codes_labels_and_repeats_are_not_taken_for_the_text():
    lines = [
        ["Ticket", "Merchant", "Tag", "Tag", "label_text", "label"],
        *([f"T-{n}", "Acme", "x", "y", "a b", "a"] for n in range(3)),
    ]
    [row, *_], _ = read(table(lines), text_columns=["Merchant"])
    assert (row["text"], row["Tag (2)"]) == ("Acme", "y")
    assert "text" not in read(table(lines))[0][0]


def test_rows_remember_their_lines():
    assert [row["_line"] for row in read_examples(CLEAN.encode())] == [2, 4, 5, 6]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no rows"),
        (b"text,label\n", "no rows"),
        (b"text,label\nok,a\nhello, world,b\n", "Line 3 has 3 cells"),
        (b'text,label\n"open,a\nnext,b\n', "line 2 has a stray or unclosed quote"),
        (b"text,text,label\na,b,c\n", "'text' more than once"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(99)), "The file is not text"),
        (b'[{"text": "a"},\n{"text": oops}]', "not valid JSON, on line 2"),
        (b'{"text": "a"}\n{"text": \n', "Line 2 of the file is not valid JSON"),
        (b'{"text": "a"}\n[1]\n', "Line 2 of the file is not an object"),
        (b'// exported\n[{"text": "a"}]', "not valid JSON"),
        (json.dumps({"train": ROWS, "test": ROWS}), "each of 'train', 'test'"),
        (b"text" + b",a" * 16_384, "16,385 columns; the limit"),
        (b"PK\x03\x04", "workbook"),
        (b"\xd0\xcf\x11\xe0", "old or password-protected"),
        (bytes(range(256)), "not "),
        (gzip.compress(b"text\na")[:-9], "ends too soon"),
        (zipped(a="1", b="2"), "a zip of 'a', 'b'"),
        (zipped(**{"[Content_Types].xml": "<"}), "not a workbook"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_unreadable_files_name_the_cause(content, message):
    with pytest.raises(InvalidInput, match=message):
        read(content)


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(b"a" * 2**21),
        zipped(rows="a" * 2**21),
        "," * 70_000,
        table([range(300), *[["x"]] * 300]),
        json.dumps([{}] * 70_000),
        workbook(Rows=[HEADER, *[{"XFD": 1}] * 9]),
    ],
    ids=["gzip", "zip", "one row", "sparse", "json", "wide sheet"],
)
def test_a_small_file_cannot_grow_past_the_limit(content):
    with pytest.raises(TooLarge):
        read(content, limits=Limits(max_body_mb=1))


TEXTS = st.lists(
    st.text(st.characters(codec="utf-8", min_codepoint=32) | st.sampled_from("\t\r\n")), min_size=1
)


@given(TEXTS, st.sampled_from(",;\t|"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
@settings(max_examples=300)
def test_any_text_survives_a_table(cells, separator, encoding):
    content = table([HEADER, *([text, "x"] for text in cells)], delimiter=separator).encode(encoding)
    assert [row["text"] for row in read(content)[0]] == cells


@given(TEXTS, st.booleans())
def test_any_text_survives_json(cells, as_lines):
    rows = [json.dumps({"text": text}, ensure_ascii=False) for text in cells]
    assert [row["text"] for row in read("\n".join(rows) if as_lines else f"[{','.join(rows)}]")[0]] == cells


@given(st.sampled_from(list(SAME.values())), st.integers(0, 3000), st.integers(0, 40), st.binary(max_size=6))
@settings(max_examples=500)
def test_a_damaged_file_is_read_or_refused(content, place, cut, inserted):
    content = content if isinstance(content, bytes) else content.encode()
    place %= len(content)
    with suppress(QuadCalError):
        assert read(content[:place] + inserted + content[place + cut :])[0]


@given(
    st.recursive(
        st.none() | st.integers() | st.text(max_size=3),
        lambda own: st.lists(own) | st.dictionaries(st.sampled_from(["text", "data", "columns", "0"]), own),
    )
)
@settings(max_examples=300)
def test_any_json_is_read_or_refused(value):
    with suppress(QuadCalError):
        assert read(json.dumps(value))[0]


def test_the_sample_is_balanced_in_both_halves():
    assert len({row["text"] for row in TICKETS}) == 200
    for half in (TICKETS[:100], TICKETS[100:]):
        assert list(Counter(row["label"] for row in half).values()) == [25] * 4
