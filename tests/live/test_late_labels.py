"""Feedback finds a logged input by its ID, in rows and in files."""

import csv
import io
import json

import pytest

from quadcal.errors import InvalidInput
from tests.live.traffic import TEXTS, TRUTH
from tests.servers import running_api, until
from tests.tiny import TICKETS

FILES = {
    "plain": "id,label\n{rows}",
    "named": "Ticket ID,Team\n{rows}",
    "bare": "ticket,label\n{rows}",
}


@pytest.mark.parametrize("layout", [*FILES, "export", "json"])
def test_a_file_of_ids_and_labels_reaches_the_rows_of_another_replica(texts, tmp_path, scorer, layout):
    with running_api(tmp_path, scorer) as other:
        other.post("/predict", json={"task_id": "t", "inputs": TEXTS}).raise_for_status()
        until(lambda: texts.logging("t")["n_rows"] == 40)
    lines = [f"{own['id']},{own['label']}" for own in [*TRUTH, {"id": "T-99", "label": "billing"}]]
    content = {
        "export": "ID,Category,Closed at,Resolution\n"
        + "\n".join(f"{own},2026-01-02,We sent number {n} a refund" for n, own in enumerate(lines)),
        "json": json.dumps([*TRUTH, {"id": "T-99", "label": "billing"}]),
    }.get(layout) or FILES[layout].format(rows="\n".join(lines))
    receipt = texts.feedback("t", io.BytesIO(content.encode()))
    assert (receipt["accepted"], receipt["unknown_ids"]) == (40, ["T-99"])
    assert [row["fields"]["text"] for row in texts.feedback_rows("t")] == [row["text"] for row in TEXTS]


def test_rows_with_texts_and_rows_with_ids_can_be_mixed_and_sent_again(texts):
    texts.predict("t", [{"id": 7, "text": "Old"}, {"id": 7, "text": "New"}])
    rows = [{"id": "7.0", "text": " ", "label": "billing"}, {"id": 8, "label": "billing"}, TICKETS[99]]
    first, again = (texts.feedback("t", rows, idempotency_key="k") for _ in range(2))
    assert [own["code"] for own in first["warnings"]] == ["unknown_ids", "ids_reused"]
    assert (first | {"warnings": []}, first["unknown_ids"]) == (again, [8])
    assert [row["fields"]["text"] for row in texts.feedback_rows("t")] == ["New", TICKETS[99]["text"]]
    with pytest.raises(InvalidInput, match="another request"):
        texts.feedback("t", rows, idempotency_key="k", sampling="selected")
    with pytest.raises(InvalidInput, match=r"examples\[1\] lacks"):
        texts.feedback("t", [rows[0], {"label": "billing"}])
    assert (
        texts.feedback("t", io.BytesIO(b"id,Message,label\n9,Where is my parcel?,billing"))["accepted"] == 1
    )


def table(header, rows):
    csv.writer(text := io.StringIO()).writerows([header.split(","), *rows])
    return io.BytesIO(text.getvalue().encode())


def test_the_logged_texts_show_whether_a_files_column_holds_the_inputs(texts):
    def stored(header, cells, **settings):
        texts.clear_feedback("t")
        file = table(header, [[own["id"], own["label"], cell] for own, cell in zip(TRUTH, cells)])
        codes = {own["code"] for own in texts.feedback("t", file, **settings)["warnings"]} - {
            "columns_guessed"
        }
        return (
            [row["fields"]["text"] for row in texts.feedback_rows("t")],
            texts.live("t")["n_labelled"],
            codes,
        )

    inputs, comments = (
        [own["text"] for own in TEXTS],
        [f"We phoned the customer {n} times" for n in range(40)],
    )
    with pytest.raises(InvalidInput, match="text_column"):
        stored("id,label,Subject", inputs)
    texts.predict("t", TEXTS[:30])
    assert stored("id,label,comment", comments) == (inputs[:30], 30, {"unknown_ids"})
    assert stored("id,label,Subject", inputs) == (inputs, 0, {"not_measured_live"})
    assert stored("Ticket ID,label,text", inputs, sampling="random") == (inputs, 30, set())
    texts.refit("t", feedback=True)
    texts.clear_feedback("t")
    assert texts.live("t")["n_labelled"] == 30
