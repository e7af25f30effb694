"""Parquet files give the rows that the same table gives as CSV."""

import datetime
import decimal
import gzip
import io
import json
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from quadcal.errors import QuadCalError
from quadcal.limits import DEFAULT_LIMITS
from tests.files.saving import opened, read, zipped
from tests.tiny import TICKETS

ROWS = TICKETS[:24]
TEXTS, NAMES = [row["text"] for row in ROWS], [row["label"] for row in ROWS]


def parquet(columns, metadata=None, **options):
    pq.write_table(pa.table(columns, metadata=metadata), file := io.BytesIO(), **options)
    return file.getvalue()


PLAIN = {"text": TEXTS, "label": NAMES}


@pytest.mark.parametrize(
    "content",
    [
        parquet(PLAIN),
        parquet(PLAIN, row_group_size=5, compression="zstd", use_dictionary=False),
        parquet(PLAIN, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY", data_page_version="2.0"),
        parquet({"text": pa.array(TEXTS, pa.large_string()), "label": pa.array(NAMES).dictionary_encode()}),
        parquet({"text": [text.encode() for text in TEXTS], "label": NAMES, "__index_level_0__": range(24)}),
        gzip.compress(parquet(PLAIN)),
        zipped(rows=parquet(PLAIN)),
    ],
    ids=range(7),
)
def test_however_it_was_written_it_gives_the_same_rows(content):
    assert read(content) == (ROWS, [])


def test_class_numbers_from_hugging_face_are_read_as_their_names():
    names = sorted(set(NAMES))
    info = {"info": {"features": {"label": {"_type": "ClassLabel", "names": names}}}}
    content = parquet(
        {"text": [*TEXTS, "New"], "label": [*map(names.index, NAMES), -1]}, {"huggingface": json.dumps(info)}
    )
    assert read(content)[0] == [*ROWS, {"text": "New", "label": None}]


def test_other_types_become_what_json_would_hold():
    others = {
        "at": pa.array([1_700_000_000_123_456_789] * 24, pa.timestamp("ns", "UTC")),
        "day": [datetime.date(2025, 3, 1)] * 24,
        "price": [decimal.Decimal("1.50")] * 24,
        "score": [float("nan")] * 24,
        "image": [b"\xff\xd8"] * 24,
        "wait": [datetime.timedelta(seconds=1)] * 24,
    }
    row = read(parquet(PLAIN | others), text_columns=["text"])[0][0]
    assert json.loads(json.dumps(row)) == row
    expected = ["2023-11-14 22:13:20.123456789Z", "2025-03-01", "1.50", None, None]
    assert [row[name] for name in list(others)[:5]] == expected


@pytest.mark.parametrize("kind", [None, pa.map_(pa.string(), pa.float64())])
def test_scores_may_be_a_struct_or_a_map(kind):
    scores = [{"a": -0.5, "b": -1.5}] * 4
    rows, _ = read(parquet({"log_probs": pa.array(scores, kind), "label": list("abab")}))
    assert [row["log_probs"] for row in rows] == scores


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (parquet(PLAIN)[:-20], "not Parquet that can be read"),
        (parquet({"text": pa.array([], pa.string())}), "no rows"),
        (parquet({"text": ["a" * 50_000] * 100, "label": ["a"] * 100}), "over the limit of 1 MB"),
        (parquet({"text": ["a"], "label": [["a" * 50_000] * 100]}), "over the limit of 1 MB"),
        (parquet({"text": pa.nulls(100_000, pa.string())}), "values, which is the limit"),
    ],
    ids=range(5),
)
def test_a_damaged_or_swelling_file_is_refused(content, message):
    with pytest.raises(QuadCalError, match=message):
        opened(content, replace(DEFAULT_LIMITS, max_body_mb=1)).examples()


def test_a_date_that_python_cannot_hold_is_text():
    pq.write_table(pa.table({"text": ["a"], "due": pa.array([3_000_000], pa.date32())}), file := io.BytesIO())
    assert read(file.getvalue())[0][0]["text"] == "a"


def test_a_table_whose_first_column_is_called_like_the_signature_is_a_table():
    assert read("PAR1,text,label\n1,Hello,a\n")[0][0]["text"] == "Hello"
