"""Starts a real worker and API for a benchmark, with a cache of the worker's answers between them."""

import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import uvicorn

from benchmarks import splits
from quadcal.answers import Calibrator, Prediction
from quadcal.backends.remote import RemoteScorer
from quadcal.bench.cache import CachedScorer
from quadcal.bench.datasets import Dataset
from quadcal.cli.launch import free_port, launch
from quadcal.client import Client
from quadcal.evaluation.metrics import calibration_error
from quadcal.files.reading import Record
from quadcal.settings import ModelSettings, WorkerSettings
from quadcal.worker.app import create_worker

BATCH_ROWS = 128


@dataclass(frozen=True)
class Served:
    """Holds clients of two APIs on one store. Only `direct` has no cache, so timings use that one."""

    cached: Client
    direct: Client
    worker_pid: int
    api_pid: int

    def fit_auto(self, dataset: Dataset, seed: int) -> Calibrator:
        keys = {"method": "auto", "examples": splits.pool(dataset), "estimate_size": 100, "seed": seed}
        request = dataset.request(splits.four_shots(dataset), task_id=dataset.name, **keys)
        return self.cached.fit(**request.model_dump(exclude_unset=True))

    def seconds_per_row(self, task_id: str, rows: Sequence[Record], **settings: Any) -> float:
        """Time predictions in batches, after one row has loaded what they need."""
        self.direct.predict(task_id, rows[:1], **settings)
        started = time.perf_counter()
        for start in range(0, len(rows), BATCH_ROWS):
            self.direct.predict(task_id, rows[start : start + BATCH_ROWS], **settings)
        return (time.perf_counter() - started) / len(rows)

    def worker_mb(self) -> int:
        """Return the worker's resident memory."""
        return _memory_mb(self.worker_pid, "VmRSS")

    def peak_mb(self) -> tuple[int, int]:
        """Return the most memory that the API of `cached` has held, and the same for the worker."""
        return _memory_mb(self.api_pid, "VmHWM"), _memory_mb(self.worker_pid, "VmHWM")


def _memory_mb(pid: int, key: str) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{key}:")[2].split()[0]) // 1024


@contextmanager
def served(model: str, cache: Path) -> Iterator[Served]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        worker = stack.enter_context(launch("worker", "--model", model))
        remote = stack.enter_context(closing(RemoteScorer(WorkerSettings(worker.url))))
        scorer = CachedScorer(remote, cache, str(ModelSettings().max_context_tokens), states=True)
        caching = uvicorn.Server(uvicorn.Config(create_worker(scorer), port=free_port(), log_level="error"))
        threading.Thread(target=caching.run, daemon=True).start()
        stack.callback(setattr, caching, "should_exit", True)
        while not caching.started:  # Until then, an API could be given its port.
            time.sleep(0.01)
        clients, pids = [], []
        for url in f"http://127.0.0.1:{caching.config.port}", worker.url:
            api = stack.enter_context(launch("serve", "--store", folder, "--worker-url", url))
            clients.append(stack.enter_context(Client(api.url, "", timeout=None)))
            pids.append(api.process.pid)
        yield Served(clients[0], clients[1], worker.process.pid, pids[0])


def accuracy_and_ece(predictions: Sequence[Prediction], rows: Sequence[Record]) -> tuple[float, float]:
    right = np.array([each["label"] == row["label"] for each, row in zip(predictions, rows, strict=True)])
    confidence = np.array([each["confidence"] for each in predictions])
    return right.mean(), calibration_error(confidence, right, np.ones(len(right)))
