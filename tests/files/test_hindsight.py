"""Columns that were written after the label was known are not shown to the model."""

import pytest

from quadcal.errors import InvalidInput
from quadcal.files.reading import Tagging
from quadcal.task.defaults import default_fields
from tests.files.saving import opened, table
from tests.tiny import TICKETS

VALUES = {
    "ask": [row["text"] for row in TICKETS[:24]],
    "subject": [" ".join(row["text"].split()[:3]) for row in TICKETS[:24]],
    "note": [f"Passed it to the {row['label']} desk on day {n}" for n, row in enumerate(TICKETS[:24])],
    "topic": [row["label"] for row in TICKETS[:24]],
    "grade": ["correct", "incorrect", "partially_correct"] * 8,
    "bit": ["0", "1"] * 12,
}


def export(**columns):
    return table([list(columns), *zip(*(VALUES[kind] for kind in columns.values()))])


def rows(**columns):
    return [dict(zip(columns, cells)) for cells in zip(*(VALUES[kind] for kind in columns.values()))]


@pytest.mark.parametrize(
    "name", ["close_notes", "Work notes", "Resolution", "rootCause", "Agent reply", "Lösung", "rationale"]
)
def test_an_outcome_is_left_out_wherever_it_stands_unless_it_is_named(name):
    for columns in (
        {"description": "ask", "label": "topic", name: "note"},
        {name: "note", "description": "ask", "label": "topic"},
    ):
        for tagging in (None, Tagging()):
            found = opened(export(**columns), tagging=tagging)
            assert found.info.text_columns == ["description"]
            assert repr(name) in {own.code: str(own) for own in found.notices()}["columns_left_out"]
        assert default_fields(rows(**columns)) == ["description"]
        assert opened(export(**columns), text_columns=["description", name]).fields == ["description", name]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"description": "ask", "label": "topic", "answer": "note"}, ["description"]),
        ({"subject": "subject", "label": "topic", "reply": "note"}, ["subject"]),
        ({"body": "ask", "label": "bit", "comments": "note"}, ["body"]),
        ({"question": "ask", "answer": "note", "label": "grade"}, ["question", "answer"]),
        ({"label": "bit", "prompt": "ask", "response": "note"}, ["prompt", "response"]),
        ({"subject": "subject", "label": "topic", "body": "ask"}, ["subject", "body"]),
        ({"title": "subject", "label": "topic", "notes": "ask"}, ["title", "notes"]),
        ({"first": "ask", "label": "bit", "second": "note"}, ["first", "second"]),
        ({"answer": "ask", "label": "topic"}, ["answer"]),
        ({"resolution": "ask", "label": "topic"}, ["resolution"]),
    ],
)
def test_a_reply_is_an_input_only_where_the_label_grades_it(columns, expected):
    assert opened(export(**columns)).info.text_columns == default_fields(rows(**columns)) == expected


@pytest.mark.parametrize(
    "columns",
    [
        {"question": "ask", "answer": "note", "label": "topic"},
        {"question": "ask", "label": "grade", "answer": "note"},
        {"description": "ask", "response": "note", "label": "bit"},
        {"post": "ask", "comment": "note", "label": "bit"},
        {"description": "ask", "label": "topic", "bearbeitung": "note"},
    ],
)
def test_a_column_that_could_be_either_is_asked_about(columns):
    first, second = (name for name in columns if name != "label")
    found = opened(export(**columns))
    assert (found.fields, found.doubt.detail.startswith(f"'{second}' may have been written")) == ([], True)
    assert f"name only '{first}'" in found.doubt.hint
    with pytest.raises(InvalidInput, match=f"With prompt.slots, name only '{first}'"):
        default_fields(rows(**columns))
    for names in ([first], [first, second]):
        found = opened(export(**columns), text_columns=names)
        assert (found.info.text_columns, found.doubt) == (names, None)
