"""Jobs, against real servers."""

import errno
import json
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import NullPool, create_engine, event
from sqlalchemy.exc import OperationalError

from quadcal.database.connection import Database, upgrade
from quadcal.database.schema import METADATA, REVISION
from quadcal.errors import InvalidInput
from quadcal.failures import WorkerUnreachable
from quadcal.jobs import queue
from quadcal.limits import Limits
from tests import data
from tests.servers import ASYNC, Holding, ended, problem, running_api, until
from tests.tiny import TICKETS

QUICK = {"task_id": "t", "examples": data.rows([5, 5]), "method": "bc"}
HELD = {"task_id": "t", "examples": ["hold", "y"], "labels": ["a", "b"], "method": "bc"}


@pytest.fixture
def model(scorer):
    return Holding(scorer)


@pytest.fixture
def client(tmp_path, model):
    with running_api(tmp_path, model, Limits(max_queue=6)) as client:
        yield client
        model.release.set()


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def sql(folder, statement):
    with closing(sqlite3.connect(folder / "_jobs/jobs.sqlite", timeout=30)) as connection, connection:
        connection.execute(statement)


@pytest.mark.parametrize("revision", range(int(REVISION) + 1))
def test_a_database_of_any_age_gets_the_schema(tmp_path, revision):
    if revision:
        with create_engine(f"sqlite:///{tmp_path}/jobs.sqlite", poolclass=NullPool).begin() as connection:
            upgrade(connection, str(revision))
    with closing(Database(tmp_path / "jobs.sqlite")) as database, database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "quadcal_schema"})
        assert (context.get_current_revision(), compare_metadata(context, METADATA)) == (REVISION, [])


def test_a_job_shows_progress_and_then_its_result(client, model, tmp_path):
    rows = [*TICKETS[:99], {"text": "hold", "label": "billing", "email": "private"}]
    accepted = client.post(
        "/calibrators", json={"examples": rows, "prompt": {"shots": 0}, "seed": 1}, headers=ASYNC
    )
    location = accepted.headers["Location"]
    until(lambda: model.callers)
    done = model.callers[0].progress.done
    until(lambda: client.get(location).json()["progress"] == {"stage": "scoring", "done": done, "total": 100})
    assert (0 < done < 100, client.get(location).json()["status"]) == (True, "running")
    assert b"private" not in stored_bytes(tmp_path)
    model.release.set()
    job = ended(client, accepted)
    assert (job["status"], job["progress"]) == ("succeeded", {"stage": "done", "done": 100, "total": 100})
    assert job["result"] == client.get(f"/calibrators/{accepted.json()['task_id']}").json()
    assert client.get("/jobs").json() == {"items": [job | {"result": None}], "next": None}
    until(lambda: [path.name for path in (tmp_path / "_jobs").iterdir()] == ["jobs.sqlite"])
    assert "job_ended" in problem(client.delete(location), 409)
    assert "unknown_job" in problem(client.get("/jobs/none"), 404)


def test_wait_answers_with_the_result_or_the_job(client):
    assert (
        client.post("/calibrators", json=QUICK, headers={"Prefer": "respond-async, wait=60"}).status_code
        == 201
    )
    assert client.post("/calibrators", json=HELD, headers={"Prefer": "wait=1"}).status_code == 202
    assert (
        ended(client, client.post("/calibrators/t/refit", json={"method": "none"}, headers=ASYNC))["version"]
        == 2
    )


def test_bad_input_is_refused_at_once_and_a_later_failure_has_its_reason(client):
    assert "unknown_label" in problem(
        client.post("/calibrators", json=QUICK | {"labels": ["x", "y"]}, headers=ASYNC), 422
    )
    assert "unknown_task" in problem(client.post("/calibrators/t/refit", json={}, headers=ASYNC), 404)
    assert client.get("/jobs").json()["items"] == []
    body = {"labels": ["a b", "a c"], "method": "cc", "scoring": "first_token"}
    job = ended(client, client.post("/calibrators", json=body, headers=ASYNC))
    assert (job["status"], job["error"]["status"], job["error"]["code"]) == (
        "failed",
        422,
        "indistinct_labels",
    )


def test_a_failure_keeps_its_hint_and_params_until_its_task_is_deleted(client, model, tmp_path, monkeypatch):
    def refuse(query):
        raise InvalidInput(
            "invalid_labels", "It is wrong.", hint="Avoid marlin.", params={"word": "marlin\0"}
        )

    client.post("/calibrators", json=QUICK).raise_for_status()
    monkeypatch.setattr(model, "score", refuse)
    job = ended(client, client.post("/calibrators", json=HELD, headers=ASYNC))
    for error in (job["error"], client.post("/calibrators", json=HELD).json()):
        assert (error["detail"], error["hint"]) == ("It is wrong.", "Avoid marlin.")
        assert error["params"] == {"word": "marlin\0"}
    client.delete("/calibrators/t")
    erased = client.get(f"/jobs/{job['id']}").json()["error"]
    assert (erased["hint"], erased["params"], b"marlin" in stored_bytes(tmp_path)) == ("", {}, False)


def test_cancelled_jobs_make_no_version_and_free_the_queue(client, model, tmp_path):
    accepted = [client.post("/calibrators", json=HELD, headers=ASYNC) for _ in range(6)]
    until(lambda: len(model.callers) == 4)
    assert "queue_full" in problem(client.post("/calibrators", json=HELD, headers=ASYNC), 429)
    page = client.get("/jobs?limit=2").json()
    assert [job["status"] for job in page["items"]] == ["queued"] * 2
    assert len(client.get("/jobs", params={"cursor": page["next"]}).json()["items"]) == 4
    with running_api(tmp_path) as other:  # any server on the database can cancel
        for each in accepted * 2:
            assert other.delete(each.headers["Location"]).json()["status"] == "cancelled"
    until(lambda: all(caller.cancelled.done() for caller in model.callers))
    model.release.set()
    until(lambda: not client.jobs.runner.runs)
    assert client.post("/calibrators", json=QUICK).json()["version"] == 1


def test_delete_cancels_jobs_and_leaves_no_text(client, model, tmp_path):
    rows = [{"text": f"swordfish {n}", "label": "ab"[n % 2]} for n in range(30)]
    client.post("/calibrators", json={"task_id": "t", "examples": rows}).raise_for_status()
    failing = {
        "task_id": "t",
        "labels": ["swordfish b", "swordfish c"],
        "method": "cc",
        "scoring": "first_token",
    }
    assert "swordfish" in problem(client.post("/calibrators", json=failing), 422)
    (tmp_path / ".staging-t~left-by-a-crash").mkdir()
    (tmp_path / ".staging-t~left-by-a-crash/examples.jsonl").write_text("swordfish")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(client.post, "/calibrators", json=HELD | {"examples": ["hold", "swordfish"]})
        until(lambda: model.callers)
        assert client.delete("/calibrators/t").status_code == 204
        assert b"swordfish" not in stored_bytes(tmp_path)
        assert "job_cancelled" in problem(waiting.result(), 409)
    model.release.set()
    until(lambda: not client.jobs.runner.runs)
    assert (client.get("/calibrators/t").status_code, b"swordfish" in stored_bytes(tmp_path)) == (404, False)


def test_an_idempotency_key_makes_one_version(client, model, tmp_path):
    key, body = {"Idempotency-Key": "k"}, {name: value for name, value in HELD.items() if name != "task_id"}
    with running_api(tmp_path, model) as other, ThreadPoolExecutor(8) as pool:
        waiting = [
            pool.submit((client, other)[n % 2].post, "/calibrators", json=body, headers=key) for n in range(8)
        ]
        until(lambda: model.callers)
        assert client.post("/calibrators", json=body, headers=key | ASYNC).status_code == 202
        model.release.set()
        answers = [each.result() for each in waiting] + [other.post("/calibrators", json=body, headers=key)]
    assert len({(answer.status_code, answer.text) for answer in answers}) == len(model.callers) == 1
    assert "idempotency_key_reused" in problem(client.post("/calibrators", json=QUICK, headers=key), 422)
    client.delete(answers[0].headers["Location"])
    assert "deleted" in problem(client.post("/calibrators", json=body, headers=key), 404)


def test_a_fit_waits_for_a_worker_that_comes_back(client, model, monkeypatch):
    faults = [WorkerUnreachable("Away.", 0.01)] * 3
    score = model.score

    def flaky(query):
        if faults:
            raise faults.pop()
        return score(query)

    monkeypatch.setattr(model, "score", flaky)
    assert client.post("/calibrators", json=HELD | {"examples": ["x", "y"]}).status_code == 201


def test_a_job_that_another_server_has_taken_over_is_published_once(
    client, model, scorer, tmp_path, monkeypatch
):
    monkeypatch.setattr(queue.Queue, "renew", lambda *_: set())  # as if the first server had frozen
    accepted = client.post("/calibrators", json=HELD, headers=ASYNC)
    until(lambda: model.callers)
    sql(tmp_path, "UPDATE quadcal_jobs SET lease_until = 0")
    with running_api(tmp_path, scorer) as other:
        assert ended(other, accepted)["attempts"] == 2
    model.release.set()
    until(lambda: not client.jobs.runner.runs)
    assert [item["version"] for item in client.get("/calibrators/t/versions").json()["items"]] == [1]


@pytest.mark.parametrize("then", ["resume", "cancel"])
def test_a_crash_just_after_publishing_is_a_success(client, tmp_path, then):
    accepted = client.post("/calibrators", json=QUICK, headers=ASYNC)
    ended(client, accepted)
    until(lambda: not client.jobs.runner.runs)
    lease = 0 if then == "resume" else 1e12
    sql(
        tmp_path,
        f"UPDATE quadcal_jobs SET status = 'running', version = NULL, owner = 'dead', lease_until = {lease}",
    )
    if then == "cancel":
        assert "already succeeded" in problem(client.delete(accepted.headers["Location"]), 409)
    assert ended(client, accepted)["version"] == client.get("/calibrators/t").json()["version"] == 1


def test_a_job_that_keeps_killing_the_server_fails(client, model, scorer, tmp_path, monkeypatch):
    monkeypatch.setattr(queue.Queue, "renew", lambda *_: set())
    accepted = client.post("/calibrators", json=HELD, headers=ASYNC)
    until(lambda: model.callers)
    sql(tmp_path, "UPDATE quadcal_jobs SET lease_until = 0, attempts = 5")
    with running_api(tmp_path, scorer) as other:
        assert ended(other, accepted)["error"]["code"] == "interrupted"


def test_a_full_disk_is_a_503_and_a_retry_works(client, model, monkeypatch):
    client.post("/calibrators", json=QUICK)
    key = {"Idempotency-Key": "k"}

    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def no_commit(_):
        raise OperationalError(None, None, Exception("database or disk is full"))

    engine = client.jobs._database._engine
    with ThreadPoolExecutor(1) as pool, monkeypatch.context() as patch:
        waiting = pool.submit(client.post, "/calibrators", json=HELD, headers=key)
        until(lambda: model.callers)
        patch.setattr(os, "fsync", no_space)
        event.listen(engine, "commit", no_commit)
        model.release.set()
        for response in (waiting.result(), client.post("/calibrators", json=QUICK)):
            assert "No space left on device. Nothing stored is lost" in problem(response, 503)
        assert (
            client.post("/predict", json={"task_id": "t", "inputs": data.rows([1, 1])}).json()["version"] == 1
        )
        event.remove(engine, "commit", no_commit)
    until(lambda: not client.jobs.runner.runs)
    assert client.post("/calibrators", json=HELD, headers=key).json()["version"] == 2


def test_predictions_need_no_database_and_losing_it_loses_no_version(tmp_path):
    with running_api(tmp_path) as client:
        client.post("/calibrators", json=QUICK)
    (tmp_path / "_jobs/jobs.sqlite").write_text("damaged" * 999)
    with running_api(tmp_path) as client:
        assert client.post("/predict", json={"task_id": "t", "inputs": data.rows([1, 1])}).status_code == 200
        assert "database_failed" in problem(client.post("/calibrators", json=QUICK), 503)
    (tmp_path / "_jobs/jobs.sqlite").unlink()
    (orphan := tmp_path / f"_jobs/t~{'0' * 24}").write_text(json.dumps(QUICK))
    with running_api(tmp_path) as client:
        assert client.post("/calibrators", json=QUICK).json()["version"] == 2
        until(lambda: not orphan.exists())
