"""A request that is within the limits on its own size still cannot take the server's memory or its CPU."""

import json
import socket
import threading
import time

import httpx
import numpy as np
import pytest

from quadcal.files import workbook
from quadcal.limits import Limits
from quadcal.methods import PrototypicalCalibration
from quadcal.pipeline.predict import answer_bytes
from quadcal.pipeline.specs import PredictSpec
from quadcal.service import tasks
from tests import data
from tests.calls import fit, predict
from tests.files import saving
from tests.servers import ASYNC, problem, running_api, until
from tests.tiny import TICKETS

NAMES = [f"l{k}" for k in range(1000)]


def sparse_rows(count, labels):
    return [
        {"log_probs": {NAMES[n % labels]: -1 - n / 997, "other": -9}, "label": NAMES[n % labels]}
        for n in range(count)
    ]


@pytest.fixture
def client(tmp_path):
    with running_api(tmp_path) as client:
        yield client


def test_a_large_answer_is_refused_and_top_k_makes_it_small(client):
    client.post("/calibrators", json={"task_id": "t", "method": "none", "labels": NAMES}).raise_for_status()
    body = {"task_id": "t", "inputs": sparse_rows(1500, 1000)}
    refusal = problem(client.post("/predict", json=body), 422)
    assert ("--max-answer-mb" in refusal, "top_k" in refusal) == (True, True)
    assert "--max-answer-mb" in problem(client.post("/models/t", json={"inputs": body["inputs"]}), 422)
    predictions = client.post("/predict", json=body | {"top_k": 2}).json()["predictions"]
    assert [next(iter(each["probabilities"])) for each in predictions] == [r["label"] for r in body["inputs"]]
    assert {len(part["probabilities"]) for each in predictions for part in (each, each["raw"])} == {2}
    [suggested] = client.post("/calibrators/t/suggest", json={"inputs": body["inputs"], "count": 1}).json()[
        "items"
    ]
    assert len(suggested["prediction"]["probabilities"]) == 1000


def test_long_labels_count_towards_the_answer(client):
    labels = ["a" * 100_000, "b" * 100_000]
    client.post("/calibrators", json={"task_id": "t", "method": "none", "labels": labels}).raise_for_status()
    body = {"task_id": "t", "inputs": [{"log_probs": {"x": -1}}] * 6000, "top_k": 1}
    assert "--max-answer-mb" in problem(client.post("/predict", json=body), 422)
    body = {"labels": labels, "inputs": ["x"] * 6000}
    assert "--max-answer-mb" in problem(client.post("/score", json=body), 422)


@pytest.mark.parametrize("keys", [{}, {"top_k": 1}, {"coverage": 0.99, "max_error": 0.1, "top_k": 2}])
def test_the_estimate_bounds_the_answer_and_top_k_changes_nothing_else(service, keys):
    names = ["é" * 40, '"\n' * 30, "c", "\x01" * 20]
    rows = data.rows([8] * 4, names=names)
    fit(service, examples=rows, labels=names)
    keys = keys | {"target_recall": {names[0]: 0.8}}
    answer, whole = predict(service, rows, **keys), predict(service, rows, **keys | {"top_k": None})
    estimate = answer_bytes(tasks.load(service, "t", None)[2].task, len(rows), PredictSpec(**keys))
    assert estimate / 3 < sum(len(each.model_dump_json().encode()) for each in answer.predictions) <= estimate
    for cut, full in zip(answer.predictions, whole.predictions):
        likeliest = sorted(full.probabilities.items(), key=lambda pair: -pair[1])[: keys.get("top_k")]
        assert cut.probabilities == dict(likeliest)
        others = {"exclude": {"probabilities", "raw"}}
        assert cut.model_dump(**others) == full.model_dump(**others)


def test_a_fit_that_is_too_large_is_refused_before_it_is_a_job(client):
    body = {"task_id": "t", "method": "proca", "examples": sparse_rows(2000, 1000)}
    refusal = problem(client.post("/calibrators", json=body, headers=ASYNC), 422)
    assert ("--max-fit-mb" in refusal, "such as quadcal" in refusal) == (True, True)
    assert client.get("/jobs").json()["items"] == []


def test_refits_evaluations_and_the_width_of_the_model_count_too(tmp_path, scorer, monkeypatch):
    def wide(query):
        scored.append(len(query.inputs))
        scores = score(query)
        return type(scores)(**vars(scores) | {"states": np.zeros((len(query.inputs), 3, 2**14), np.float16)})

    scored, score = [], scorer.score
    with running_api(tmp_path, scorer, Limits(max_fit_mb=100)) as client:
        body = {
            "task_id": "t",
            "method": "none",
            "examples": [{"log_probs": r["log_probs"]} for r in sparse_rows(40, 20)],
        }
        client.post("/calibrators", json=body | {"labels": NAMES[:20]}).raise_for_status()
        many = {"examples": sparse_rows(30_000, 20)}
        assert "--max-fit-mb" in problem(client.post("/calibrators/t/evaluate", json=many), 422)
        monkeypatch.setattr(scorer, "score", wide)
        assert "--max-fit-mb" in problem(client.post("/calibrators", json={"examples": TICKETS}), 422)
        assert scored == [1]
    with running_api(tmp_path, scorer, Limits(max_fit_mb=24)) as client:
        assert "--max-fit-mb" in problem(client.post("/calibrators/t/refit", json={"method": "proca"}), 422)


@pytest.fixture
def endless(monkeypatch):
    """Makes a function of proca compute until it is interrupted, and notes when it starts and stops."""
    started, stopped, give_up = threading.Semaphore(0), [], threading.Event()

    def compute(*_):
        started.release()
        try:
            while not give_up.is_set():
                np.linalg.inv(np.eye(50))
        finally:
            stopped.append(not give_up.is_set())

    yield lambda name: monkeypatch.setattr(PrototypicalCalibration, name, compute) or (started, stopped)
    give_up.set()


def test_cancelled_fits_stop_computing_and_free_their_threads(client, endless):
    started, stopped = endless("_fit")
    body = {"method": "proca", "examples": data.rows([6, 6])}
    jobs = [client.post("/calibrators", json=body, headers=ASYNC).json()["id"] for _ in range(4)]
    assert all(started.acquire(timeout=60) for _ in jobs)
    assert {client.delete(f"/jobs/{job}").json()["status"] for job in jobs} == {"cancelled"}
    assert client.post("/calibrators", json=body | {"method": "bc"}).status_code == 201
    until(lambda: stopped == [True] * 4)


@pytest.mark.parametrize("path", ["/predict", "/calibrators/t/evaluate"])
def test_arithmetic_stops_when_the_client_hangs_up(client, endless, path):
    rows = data.rows([6, 6])
    body = {"task_id": "t", "method": "proca", "options": {"restarts": 1}, "examples": rows}
    client.post("/calibrators", json=body).raise_for_status()
    (started, stopped), many = endless("_logits"), rows * 500
    content = json.dumps({"task_id": "t", "inputs": many} if path == "/predict" else {"examples": many})
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall(f"{head}Content-Length: {len(content)}\r\n\r\n{content}".encode())
        assert started.acquire(timeout=60)
    until(lambda: stopped == [True])
    assert client.get("/calibrators/t").status_code == 200


@pytest.mark.parametrize("path", ["/calibrators", "/files"])
def test_a_file_is_not_read_on_after_the_client_hangs_up(client, monkeypatch, path):
    started, stopped = threading.Event(), threading.Event()

    def endless_sheet(*_):
        started.set()
        try:
            for _ in range(9000):
                yield 1, ["a"]
                time.sleep(0.01)
        finally:
            stopped.set()

    monkeypatch.setattr(workbook, "_rows", endless_sheet)
    form = httpx.Request("POST", "http://localhost", files={"file": saving.workbook(Rows=[["a"]])})
    head = f"POST {path} HTTP/1.1\r\n" + "".join(f"{key}: {value}\r\n" for key, value in form.headers.items())
    monkeypatch.setattr(workbook, "_choose_sheet", lambda sheets, _: sheets[0])
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall(f"{head}\r\n".encode() + form.read())
        assert started.wait(60)
    assert stopped.wait(60)
