"""Signals, logs, metrics and the worker's token, with real processes."""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from quadcal import logs
from quadcal.backends import upstream
from quadcal.backends.remote import RemoteScorer
from quadcal.cli.launch import launch
from quadcal.errors import QuadCalError
from quadcal.schemas.requests import ScoreRequest
from quadcal.server.access import Access
from quadcal.server.running import warn_if_open
from quadcal.service.score import score_labels as score
from quadcal.settings import ServerSettings, WorkerSettings
from quadcal.worker.app import create_worker
from tests.servers import ASYNC, Holding, ended, problem, running_api, serving, until
from tests.tiny import TICKETS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")

HELD = {"task_id": "t", "examples": ["hold", "y"], "labels": ["a", "b"], "method": "bc"}


@pytest.fixture
def held(scorer, tmp_path):
    """A worker that can be held back, and the arguments of an API on it."""
    model = Holding(scorer)
    with serving(create_worker(model)) as url:
        yield model, ("serve", "--store", str(tmp_path), "--worker-url", url)
        model.release.set()


def samples(text):
    families = text_string_to_metric_families(text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_a_job_resumes_after_a_kill(held):
    model, arguments = held
    with launch(*arguments) as server:
        server.client.post("/calibrators", json=HELD | {"examples": ["x", "y"]}).raise_for_status()
        accepted = server.client.post("/calibrators", json=HELD, headers=ASYNC)
        until(lambda: model.callers)
        server.process.kill()
    with launch(*arguments) as server:
        assert server.client.post("/predict", json={"task_id": "t", "inputs": ["hi"]}).json()["version"] == 1
        model.release.set()
        job = ended(server.client, accepted)
        assert (job["status"], job["version"], job["attempts"]) == ("succeeded", 2, 2)


def test_sigterm_finishes_what_is_under_way(held):
    model, arguments = held
    with launch(*arguments) as server, ThreadPoolExecutor(2) as pool:
        server.client.post("/calibrators", json=HELD | {"examples": ["x", "y"]}).raise_for_status()
        calls = [
            pool.submit(server.client.post, "/calibrators", json=HELD),
            pool.submit(server.client.post, "/predict", json={"task_id": "t", "inputs": ["hold"]}),
        ]
        until(lambda: len(model.callers) == 2)
        server.process.terminate()
        until(lambda: "Shutting down" in server.log.read_text())
        model.release.set()
        assert ([call.result().status_code for call in calls], server.process.wait(60)) == ([201, 200], 0)


def test_sigterm_hands_back_what_cannot_finish(held):
    model, arguments = held
    with launch(*arguments, "--drain-seconds", "0.5") as server, ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(server.client.post, "/calibrators", json=HELD, headers={"Idempotency-Key": "k"})
        until(lambda: model.callers)
        server.process.terminate()
        assert ("will resume" in problem(waiting.result(), 503), server.process.wait(60)) == (True, 0)
    model.release.set()
    with launch(*arguments) as server:
        assert (
            server.client.post("/calibrators", json=HELD, headers={"Idempotency-Key": "k"}).json()["version"]
            == 1
        )
        assert [job["attempts"] for job in server.client.get("/jobs").json()["items"]] == [1]


def test_logs_metrics_and_a_frozen_worker(model_folder, tmp_path, monkeypatch):
    keys = {"QUADCAL_WORKER_TOKEN": "token-s3cret", "QUADCAL_API_KEY": "key-s3cret"}
    with (
        launch("worker", "--model", model_folder, "--encoder", "none", environment=keys) as worker,
        launch("serve", "--store", str(tmp_path), "--worker-url", worker.url, environment=keys) as api,
    ):
        client = api.client
        client.headers["Authorization"] = "Bearer key-s3cret"
        rows = [row | {"text": "s3cret " + row["text"]} for row in TICKETS[:16]]
        client.post(
            "/calibrators", json={"task_id": "t", "examples": rows}, headers={"X-Request-ID": "the-fit"}
        )
        body = {"task_id": "t", "inputs": ["s3cret", "other"]}
        for _ in range(2):
            answer = client.post("/predict", json=body, headers={"X-Request-ID": "the-call"})
        assert answer.headers["X-Request-ID"] == "the-call"
        assert (
            len(
                client.get("/s3cret?q=s3cret", headers={"X-Request-ID": "s3cret\t{}"}).headers["X-Request-ID"]
            )
            == 32
        )
        client.post("/predict", json=body | {"s3cret": 1})
        assert "unauthorized" in problem(worker.client.post("/score", json={}), 401)

        text = client.get("/metrics").text
        own, workers = (
            samples(text),
            samples(worker.client.get("/metrics", headers={"Authorization": "Bearer token-s3cret"}).text),
        )
        assert own["quadcal_requests_total", "POST", "/predict", "200"] == 2
        assert own["quadcal_request_duration_seconds_count", "POST", "/predict"] == 3
        assert sum(value for key, value in own.items() if key[0] == "quadcal_predictions_total") == 4
        assert own["quadcal_cache_lookups_total", "calibrator", "hit"] >= 1
        assert own["quadcal_jobs_total", "succeeded"] == 1
        assert own["quadcal_queue_length", "predictions"] == 0
        assert (
            min(workers["quadcal_batch_size_count",], workers["quadcal_cache_lookups_total", "prefix", "hit"])
            > 0
        )
        assert "s3cret" not in text

        for server in (api, worker):
            until(lambda server=server: server.log.read_text().count("the-call") >= 2)
            assert "s3cret" not in server.log.read_text()
            assert {"the-fit", "the-call"} <= {
                json.loads(line).get("request_id") for line in server.log.read_text().splitlines()
            }
        client.delete("/calibrators/t")
        assert 'task="t"' not in client.get("/metrics").text

        monkeypatch.setattr(upstream, "PROBE_S", 0.3)
        remote = RemoteScorer(WorkerSettings(worker.url, "token-s3cret"))
        with running_api(tmp_path, remote) as impatient:
            worker.process.send_signal(signal.SIGSTOP)
            for response in (
                impatient.get("/readyz"),
                impatient.post("/score", json={"labels": ["a"], "inputs": ["b"]}),
            ):
                assert "stopped answering" in problem(response, 503)
            worker.process.send_signal(signal.SIGCONT)
            until(lambda: impatient.get("/readyz").is_success)
        remote.close()


def test_a_wrong_token_and_a_slow_call_are_named(scorer):
    model = Holding(scorer)
    with serving(create_worker(model, access=Access.from_settings(ServerSettings(), "right"))) as url:
        for token, code in (("wrong", "worker_refused"), ("right", "worker_timeout")):
            remote = RemoteScorer(WorkerSettings(url, token, worker_timeout=0.3))
            with pytest.raises(QuadCalError) as raised:
                score(ScoreRequest(labels=["a"], inputs=["hold"]), remote)
            remote.close()
            assert raised.value.code == code
        model.release.set()


def test_a_fault_is_logged_without_its_message(tmp_path, scorer, monkeypatch, caplog):
    monkeypatch.setattr(scorer, "score", lambda query: int(query.inputs[0]["text"]))
    with running_api(tmp_path, scorer) as client:
        for path, body in (
            ("/score", {"inputs": ["s3cret"]}),
            ("/calibrators", {"examples": ["s3cret"], "method": "bc"}),
        ):
            assert "internal_error" in problem(client.post(path, json=body | {"labels": ["a", "b"]}), 500)
    lines = [logs._Formatter(as_json=True).format(record) for record in caplog.records if record.exc_info]
    assert [json.loads(line)["exception"] for line in lines] == ["ValueError"] * 2
    assert "s3cret" not in "".join(lines)


@pytest.mark.parametrize(
    ("host", "key", "warned"), [("0.0.0.0", None, True), ("0.0.0.0", "k", False), ("::1", None, False)]
)
def test_a_warning_when_exposed_with_no_key(host, key, warned, caplog):
    warn_if_open(Access.from_settings(ServerSettings(host=host), key), host, "QUADCAL_API_KEY")
    assert ("EXPOSED WITH NO KEY" in caplog.text) == warned
