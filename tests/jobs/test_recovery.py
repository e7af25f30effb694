"""The service recovers from an interrupted delete, and from a database that is lost or damaged."""

import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import event
from sqlalchemy.exc import OperationalError

from quadcal.errors import Unavailable
from quadcal.store.folder import FolderStore
from tests import data
from tests.servers import ASYNC, Holding, ended, problem, running_api, until

ROWS = data.rows([8, 8])
FIT = {"task_id": "t", "method": "bc", "examples": ROWS}
HELD = {"task_id": "t", "examples": ["hold", "y"], "labels": ["a", "b"], "method": "bc"}


def contents(folder):
    return sorted(path.name for path in (folder / "t").iterdir())


def counted(folder):
    with closing(sqlite3.connect(folder / "_jobs/jobs.sqlite")) as database:
        return database.execute("SELECT count(*) FROM quadcal_traffic").fetchone()[0]


def interrupted_delete(client, folder, monkeypatch):
    """Leave what a kill leaves just after a delete has written its marker."""
    client.post("/calibrators", json=FIT).raise_for_status()
    client.post("/calibrators/t/feedback", json={"examples": data.rows([2, 2], seed=1)}).raise_for_status()
    client.post("/predict", json={"task_id": "t", "inputs": ROWS}).raise_for_status()
    until(lambda: counted(folder))
    (folder / "t/pool").mkdir()
    (folder / "t/pool/texts").write_text("private")
    with monkeypatch.context() as patch:
        patch.setattr(FolderStore, "_erase", lambda *_: None)
        FolderStore(folder).delete("t")
    assert (contents(folder), client.get("/calibrators/t").status_code) == (
        ["1", "deleted-1", "pool", "rows-0"],
        404,
    )


def test_a_new_task_inherits_nothing_from_an_interrupted_delete(tmp_path, monkeypatch):
    with running_api(tmp_path) as client:
        interrupted_delete(client, tmp_path, monkeypatch)
        assert client.post("/calibrators", json=FIT).json()["version"] == 2
        assert client.get("/calibrators/t/feedback").json()["received"] == 0
        assert contents(tmp_path) == ["2", "deleted-1", "rows-1"]
        client.delete("/calibrators/t").raise_for_status()
        assert counted(tmp_path) == 0


def test_a_restart_finishes_an_interrupted_delete_and_leaves_other_folders(tmp_path, monkeypatch):
    (tmp_path / "notes/2024").mkdir(parents=True)
    with running_api(tmp_path) as client:
        interrupted_delete(client, tmp_path, monkeypatch)
        assert client.delete("/calibrators/notes").status_code == 404
    with running_api(tmp_path):
        until(lambda: contents(tmp_path) == ["deleted-1"] and not counted(tmp_path))
    assert [path.name for path in (tmp_path / "notes").iterdir()] == ["2024"]


def test_a_removed_database_is_made_again_and_a_running_fit_goes_on(tmp_path, scorer):
    model = Holding(scorer)
    with running_api(tmp_path, model) as client:
        accepted = client.post("/calibrators", json=HELD, headers=ASYNC)
        until(lambda: model.callers)
        (tmp_path / "_jobs/jobs.sqlite").unlink()
        assert client.post("/calibrators", json=FIT | {"task_id": "u"}).status_code == 201
        model.release.set()
        assert ended(client, accepted)["version"] == 1


def test_with_a_damaged_database_drift_answers_and_a_delete_stays_done(tmp_path, scorer):
    model, database = Holding(scorer), tmp_path / "_jobs/jobs.sqlite"
    with running_api(tmp_path, model) as client:
        client.post("/calibrators", json=FIT).raise_for_status()
        accepted = client.post("/calibrators", json=HELD, headers=ASYNC)
        until(lambda: model.callers)
        database.write_bytes(b"not a database" * 1000)
        assert "remove it" in problem(client.post("/calibrators", json=FIT), 503)
        client.post("/predict", json={"task_id": "t", "inputs": ROWS}).raise_for_status()
        drift = client.get("/calibrators/t/drift").json()
        assert (drift["n_predictions"], drift["warnings"][0]["code"]) == (len(ROWS), "drift_incomplete")
        assert client.delete("/calibrators/t").status_code == 204
        database.unlink()
        model.release.set()
        until(lambda: not client.jobs.runner.runs)  # Asking for the job sooner would itself restore its row.
        assert ended(client, accepted)["error"]["code"] == "upload_lost"
        assert contents(tmp_path) == ["deleted-1"]


def test_when_the_database_cannot_be_written_a_published_job_succeeds_and_drift_counts(tmp_path):
    def fail_once_published(_):
        if FolderStore(tmp_path).versions("t"):
            raise OperationalError("COMMIT", {}, Unavailable("store_failed", "disk full"))

    with running_api(tmp_path) as client:
        event.listen(client.jobs._database._engine, "commit", fail_once_published)
        assert client.post("/calibrators", json=FIT).json()["version"] == 1
        client.post("/predict", json={"task_id": "t", "inputs": ROWS}).raise_for_status()
        drift = client.get("/calibrators/t/drift").json()
        assert (drift["n_predictions"], drift["warnings"]) == (len(ROWS), [])


@pytest.mark.parametrize("cleared", [{"priors": None}, {"options": {}}])
def test_a_refit_that_clears_a_setting_is_another_request(tmp_path, cleared):
    with running_api(tmp_path) as client:
        client.post("/calibrators", json=FIT).raise_for_status()
        key = {"Idempotency-Key": "k"}
        assert {
            client.post("/calibrators/t/refit", json={}, headers=key).json()["version"] for _ in "12"
        } == {2}
        refused = client.post("/calibrators/t/refit", json=cleared, headers=key)
        assert "idempotency_key_reused" in problem(refused, 422)
