"""Measures what the service adds to a prediction: the round trip, with a scorer that answers at once."""

import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from benchmarks.speed.load import milliseconds, requests
from quadcal import logs
from quadcal.api.app import create_api
from quadcal.bench.tables import table
from quadcal.cli.launch import free_port, launch
from quadcal.database.connection import open_database
from quadcal.datasets import SAMPLE
from quadcal.limits import DEFAULT_LIMITS
from quadcal.scoring.base import EmbeddingQuery, Embeddings, ModelIdentity, ScoreQuery, Scores
from quadcal.server.running import Server
from quadcal.service.service import Service
from quadcal.settings import ServerSettings, StoreSettings
from quadcal.store.folder import FolderStore
from quadcal.worker.app import create_worker

_REQUESTS = 2000


class _Instant:
    """Returns random numbers, as wide as the outputs of the default model and encoder."""

    def __init__(self) -> None:
        self._identity = ModelIdentity(name="instant", revision="0", dtype="float32")
        self._values = np.random.default_rng(0).normal(size=(128, 3, 960)).astype(np.float16)

    def identity(self) -> ModelIdentity:
        return self._identity

    def score(self, query: ScoreQuery) -> Scores:
        states = self._values[: len(query.inputs)]
        scores = states[:, 0, : len(query.words)].astype(float) - 5
        return Scores(self._identity, scores, np.zeros(len(states), dtype=bool), states)

    def embed(self, query: EmbeddingQuery) -> Embeddings:
        return Embeddings(
            self._identity, self._values[: len(query.inputs), 1, :384], np.zeros(len(query.inputs), bool)
        )


def results() -> str:
    with (
        tempfile.TemporaryDirectory() as store,
        _server(store) as whole,
        _server(None) as worker,
        launch("serve", "--store", store, "--worker-url", worker) as api,
    ):
        lines = []
        for method in ("quadcal", "auto"):
            keys = {"task_id": method, "method": method}
            api.client.post("/calibrators", files={"file": SAMPLE.read_bytes()}, data=keys).raise_for_status()
            for name, url in (("one process", whole), ("API and worker", api.url)):
                seconds = requests(url, method, ([f"Where is order {n}?"] for n in range(_REQUESTS)))
                rates = (_rate(url, method, rows) for rows in (1, 64))
                lines.append([f"{method}, {name}", *milliseconds(seconds[100:], ".1f"), *rates])
    return table(["With no model work", "p50 (ms)", "p99 (ms)", "Rows a second: 1 a request", "64"], lines)


def _rate(url: str, task_id: str, rows: int) -> str:
    """Measure rows a second from four clients."""
    batches = [[f"Where is order {n}?" for n in range(rows)]] * (_REQUESTS // (4 if rows == 1 else 40))
    started = time.perf_counter()
    with ThreadPoolExecutor(4) as pool:
        count = sum(map(len, pool.map(lambda _: requests(url, task_id, iter(batches)), range(4))))
    return f"{count * rows / (time.perf_counter() - started):,.0f}"


@contextmanager
def _server(store: str | None) -> Iterator[str]:
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(store, port))
    process.start()
    try:
        while process.is_alive():
            with suppress(httpx.TransportError):
                httpx.get(f"{url}/healthz", trust_env=False)
                break
            time.sleep(0.2)
        yield url
    finally:
        process.kill()


def _serve(store: str | None, port: int) -> None:
    scorer: Any = _Instant()
    if store:
        service = Service(FolderStore(Path(store)), scorer)
        app = create_api(service, open_database(StoreSettings(store)))
    else:
        app = create_worker(scorer)
    with open(os.devnull, "w") as sys.stderr:  # noqa: PTH123
        logs.configure("json")
        Server(app, ServerSettings(), port, DEFAULT_LIMITS).run()
