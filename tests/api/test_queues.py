"""What real servers do while the model is busy, as one process and as two."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import pytest
import uvicorn

from quadcal.api.app import create_api
from quadcal.backends.remote import RemoteScorer
from quadcal.cli.launch import free_port
from quadcal.scoring.caller import CALLER
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from quadcal.worker.app import create_worker

HELD = {"task_id": "t", "inputs": ["hold"]}
QUICK = {"task_id": "t", "inputs": ["hi"]}
FIT = {"examples": ["hold", "y"], "labels": ["a", "b"], "method": "bc"}


class Holding:
    """Keeps back any query with the text `hold`, and notes who sent it."""

    def __init__(self, scorer):
        self.scorer, self.identity = scorer, scorer.identity
        self.callers, self.release = [], threading.Event()

    def score(self, query):
        if {"text": "hold"} in query.inputs:
            self.callers.append(CALLER.get())
            self.release.wait(60)
        return self.scorer.score(query)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def serving(app):
    server = uvicorn.Server(uvicorn.Config(app, port=free_port(), log_level="error"))
    thread = threading.Thread(target=server.run)
    thread.start()
    until(lambda: server.started)
    yield f"http://127.0.0.1:{server.config.port}"
    server.should_exit = True
    thread.join()


@pytest.fixture(params=["one process", "two"])
def busy(request, scorer, tmp_path):
    """The limit of 50 is more than the threads that FastAPI has for ordinary routes."""
    model, store = Holding(scorer), FolderStore(tmp_path)
    with ExitStack() as stack:
        if request.param == "two":
            remote = RemoteScorer(stack.enter_context(serving(create_worker(model, max_queue=50))))
            stack.callback(remote.close)
            api = create_api(Service(store, remote))
        else:
            api = create_api(Service(store, model), max_queue=50)
        client = stack.enter_context(httpx.Client(base_url=stack.enter_context(serving(api)), timeout=60))
        pool = stack.enter_context(ThreadPoolExecutor(50))
        stack.callback(model.release.set)
        client.post("/calibrators", json={"task_id": "t", "labels": ["a", "b"], "method": "none"})
        yield client, model, pool


def test_the_server_answers_while_fits_wait_on_the_model(busy):
    client, model, pool = busy
    fits = [pool.submit(client.post, "/calibrators", json=FIT) for _ in range(45)]
    until(lambda: len(model.callers) == 4)
    assert all(caller.bulk for caller in model.callers)
    assert all(client.get(path).is_success for path in ("/healthz", "/readyz", "/calibrators"))
    assert client.post("/predict", json=QUICK).status_code == 200
    assert not any(fit.done() for fit in fits)
    model.release.set()
    assert {fit.result().status_code for fit in fits} == {201}


def test_a_full_queue_answers_429_and_recovers(busy):
    client, model, pool = busy
    held = [pool.submit(client.post, "/predict", json=HELD) for _ in range(50)]
    until(lambda: len(model.callers) == 50)
    assert not any(caller.bulk for caller in model.callers)
    refused = client.post("/predict", json=QUICK)
    assert (refused.status_code, refused.json()["code"], refused.headers["Retry-After"]) == (
        429,
        "queue_full",
        "1",
    )
    assert client.get("/readyz").is_success
    assert client.post("/calibrators", json=FIT | {"examples": ["x", "y"]}).status_code == 201
    model.release.set()
    assert {each.result().status_code for each in held} == {200}
    assert client.post("/predict", json=QUICK).status_code == 200


def test_hanging_up_abandons_a_prediction_but_not_a_fit(busy):
    client, model, _ = busy
    for path, body in (("/calibrators", FIT | {"task_id": "kept"}), ("/predict", HELD)):
        with pytest.raises(httpx.ReadTimeout):
            client.post(path, json=body, timeout=httpx.Timeout(60, read=1))
    until(lambda: len(model.callers) == 2)
    prediction, fit = sorted(model.callers, key=lambda caller: caller.bulk)
    until(prediction.gone.done)
    assert not fit.gone.done()
    model.release.set()
    until(lambda: client.get("/calibrators/kept").is_success)
