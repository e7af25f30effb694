import csv
import io
import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from quadcal.datasets.files import read_examples
from quadcal.errors import InvalidInput
from tests.tiny import TICKETS

ROWS = [{"text": 'Café, "closed"\nagain', "label": "N/A"}, {"text": "a\u2028b", "label": "01"}]
CLEAN = 'text,label\n"Café, ""closed""\nagain",N/A\na\u2028b,01\n'


def read(content, *columns):
    return [{k: v for k, v in row.items() if k != "_line"} for row in read_examples(content, *columns)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("text,label", "\n Text ,LABEL,").encode() + b",\n\n",
        'text;label\r\n"Café, ""closed""\nagain";N/A\r\na\u2028b;01'.encode(),
        'text\tlabel\n"Café, ""closed""\nagain"\tN/A\na\u2028b\t01\n'.encode(),
        json.dumps(ROWS, indent=1).encode(),
        "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS).encode(),
    ],
)
def test_the_same_rows_however_they_were_saved(content):
    assert read(content) == ROWS


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1))
def test_any_text_survives_csv(texts):
    file = io.StringIO()
    csv.writer(file).writerows([["text", "label"], *([text, "x"] for text in texts)])
    assert [row["text"] for row in read(file.getvalue().encode())] == texts


def test_named_columns_become_text_and_label():
    assert read(b"subject,body,text,team\ns,b,t,x\n", "body", "Team") == [
        {"subject": "s", "text": "b", "label": "x"}
    ]
    with pytest.raises(InvalidInput, match="text_column is 'message', but the columns are 'a', 'b'"):
        read(b"a,b\n1,2\n", "message")


def test_rows_remember_their_lines():
    assert [row["_line"] for row in read_examples(CLEAN.encode())] == [2, 4]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no rows"),
        (b"text,label\n", "no rows"),
        (b"text,label\nok,a\nhello, world,b\n", "Line 3 has 3 cells"),
        (b'text,label\n"open,a\nnext,b\n', "line 2 has a stray or unclosed quote"),
        (b"text,text,label\na,b,c\n", "'text' more than once"),
        ("text,label\nok,a\ncafé,b\n".encode("cp1252"), "Line 3 of the file is not UTF-8"),
        (b'{"text": "a"}\n{"text": \n', "Line 2 of the file is not valid JSON"),
        (b'{"text": "a"}\n[1]\n', "Line 2 of the file is not an object"),
        ("text,label\nok,a\n".encode("utf-16-le"), "not UTF-8"),
        (b"PK\x03\x04", "workbook"),
    ],
)
def test_unreadable_files_name_the_cause(content, message):
    with pytest.raises(InvalidInput, match=message):
        read(content)


def test_the_sample_is_balanced_in_both_halves():
    assert len({row["text"] for row in TICKETS}) == 200
    for half in (TICKETS[:100], TICKETS[100:]):
        assert list(Counter(row["label"] for row in half).values()) == [25] * 4
