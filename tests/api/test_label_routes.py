"""The routes that change labels, download examples, and list and remove feedback."""

import json
from datetime import UTC, datetime

import pytest

from quadcal.limits import Limits
from tests import data
from tests.servers import problem, running_api
from tests.tiny import TICKETS

ROWS = data.rows([6, 6, 6])


def fit(client, task_id="t", **body):
    return (
        client.post("/calibrators", json={"task_id": task_id, "method": "bc"} | body)
        .raise_for_status()
        .json()
    )


@pytest.fixture
def client(tmp_path, scorer):
    with running_api(tmp_path, scorer, Limits(max_answer_mb=1)) as client:
        yield client


def test_a_bad_change_makes_no_job(client):
    fit(client, examples=ROWS)
    fit(client, "open", kind="generation", method=None, prompt={"template": "{text}: {label}"})
    for task_id, body, code in (
        ("t", {"relabel": {"z": "a"}}, "unknown_label"),
        ("t", {"relabel": {"a": None, "b": None}}, "too_few_labels"),
        ("t", {"examples": [{"log_probs": {"a": "high"}, "label": "a"}]}, "invalid_scores"),
        ("t", {"pool": True}, "scores_required"),
        ("open", {"relabel": {"a": "b"}}, "invalid_request"),
        ("open", {"examples": TICKETS[:1]}, "invalid_request"),
    ):
        assert problem(client.post(f"/calibrators/{task_id}/refit", json=body), 422).startswith(code)
    assert len(client.get("/jobs").json()["items"]) == 2


def test_a_refit_reads_rows_in_the_layout_of_the_first_file_and_stores_no_other_values(client, monkeypatch):
    def table(rows):
        lines = (f"{row['text'].replace(',', '')},{row['label']},private\n" for row in rows)
        return "Body,Team,Email\n" + "".join(lines).replace('"', "")

    form = {"task_id": "t", "method": "bc", "text_column": "Body", "label_column": "Team"}
    client.post("/calibrators", files={"file": table(TICKETS[:12])}, data=form).raise_for_status()
    uploads, store = [], client.jobs._store
    put = store.put_upload
    monkeypatch.setattr(store, "put_upload", lambda *given: uploads.append(given[2]) or put(*given))
    config = {"config": json.dumps({"relabel": {"billing": "money"}})}
    new = [{"text": "Where is the shop?", "label": "stores"}]
    client.post("/calibrators/t/refit", files={"file": table(new)}, data=config).raise_for_status()
    row = {"Body": "Two charges", "Team": "money", "Email": "private", "id": 7}
    client.post("/calibrators/t/refit", json={"examples": [row]}).raise_for_status()
    assert [b"private" in upload for upload in uploads] == [False, False]
    items = client.get("/calibrators/t/examples?flat=true").json()["items"]
    assert len(items) == 14
    assert new[0] in items
    assert {"text": "Two charges", "label": "money", "id": 7} in items


def test_flat_examples_are_all_there_and_can_be_fitted_again(client):
    rows = [row | {"id": n, "group": str(n // 2)} for n, row in enumerate(data.rows([60, 60]))]
    fit(client, examples=rows)
    page = client.get("/calibrators/t/examples?flat=true").json()
    assert (sorted(page["items"], key=lambda row: row["id"]), page["next"]) == (rows, None)
    assert client.get("/calibrators/t/examples").json()["next"] == "100"
    limited = client.get("/calibrators/t/examples?flat=true&limit=5&cursor=5").json()
    assert limited == {"items": page["items"][5:10], "next": "10"}

    first = fit(client, "text", examples=TICKETS[:48])
    items = client.get("/calibrators/text/examples?flat=true").json()["items"]
    assert (len(items), first["n_examples"] < 48) == (48, True)
    assert fit(client, "again", examples=items)["report"]["accuracy"] == first["report"]["accuracy"]


def test_pages_keep_within_the_size_of_an_answer(client):
    rows = [row | {"id": str(n) * 400_000} for n, row in enumerate(ROWS[:4])]
    fit(client, examples=rows, labels=["a", "b", "c"])
    client.post("/calibrators/t/feedback", json={"examples": rows}).raise_for_status()
    for path in ("/calibrators/t/examples?flat=true&", "/calibrators/t/feedback/rows?"):
        first = client.get(path).json()
        second = client.get(f"{path}cursor={first['next']}").json()
        assert (len(first["items"]), len(second["items"]), second["next"]) == (2, 2, None)


def test_feedback_rows_are_listed_and_erased_one_by_one(client, tmp_path):
    fit(client, examples=TICKETS[:12])
    path = "/calibrators/t/feedback"
    rows = [{"text": f"secret {n}", "label": "billing", "id": n} for n in range(13)]
    client.post(path, json={"examples": rows[:12], "sampling": "random"}).raise_for_status()
    client.post(path, json={"examples": rows[12:]}).raise_for_status()
    client.post("/calibrators/t/refit", json={"relabel": {"billing": "money"}}).raise_for_status()
    page = client.get(f"{path}/rows?limit=3").json()
    item = dict(page["items"][2])
    assert abs(datetime.now(UTC) - datetime.fromisoformat(item.pop("received_at"))).total_seconds() < 600
    expected = {"id": 2, "fields": {"text": "secret 2"}, "label": "billing", "current_label": "money"}
    assert item == expected | {"row": page["next"], "sampling": "random"}

    rest = client.get(f"{path}/rows?cursor={page['next']}").json()["items"]
    assert [row["id"] for row in rest] == list(range(3, 13))
    for row in (item, rest[-1]):
        assert client.delete(f"{path}/rows/{row['row']}").status_code == 204
        assert problem(client.delete(f"{path}/rows/{row['row']}"), 404).startswith("unknown_row")
    kept = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert [n for n in range(13) if f'secret {n}"'.encode() not in kept] == [2, 12]
    with running_api(tmp_path) as restarted:
        assert restarted.get(f"{path}/rows?cursor={page['next']}").json() == {
            "items": rest[:-1],
            "next": None,
        }
    assert client.get(path).json()["received"] == 11
    assert (
        client.delete(f"{path}/rows/2").status_code == client.get(f"{path}/rows?cursor=2").status_code == 422
    )
