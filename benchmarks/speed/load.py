"""Loads one API and one worker with large requests, many clients, and a fit."""

import http.client
import json
import re
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.speed.workloads import Workload
from quadcal.bench.tables import table
from quadcal.cli.launch import Launched, launch

USUAL_ROWS = 128


def requests(url: str, task_id: str, batches: Iterator[list[str]]) -> list[float]:
    """Return each request's time in seconds. It uses the standard library's client, which costs the least."""
    seconds = []
    with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
        for inputs in batches:
            body, started = json.dumps({"task_id": task_id, "inputs": inputs}).encode(), time.perf_counter()
            connection.request("POST", "/predict", body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            content = response.read()
            seconds.append(time.perf_counter() - started)
            assert response.status == 200, content
    return seconds


def milliseconds(seconds: Sequence[float]) -> list[str]:
    return [f"{1000 * each:,.0f}" for each in np.percentile(seconds, [50, 99])]


def results(workload: Workload, model_flags: Sequence[str]) -> str:
    texts, lines = workload.texts(), []
    with (
        tempfile.TemporaryDirectory() as store,
        launch("worker", *model_flags) as worker,
        launch("serve", "--store", store, "--worker-url", worker.url) as api,
    ):

        def measure(
            name: str, clients: int, batches: list[list[str]], stop: threading.Event | None = None
        ) -> None:
            shared, started = iter(batches), time.perf_counter()

            def client(_: int) -> list[float]:
                pending = iter(lambda: None if stop and stop.is_set() else next(shared, None), None)
                return requests(api.url, "load", pending)

            with ThreadPoolExecutor(clients) as pool:
                seconds = [each for times in pool.map(client, range(clients)) for each in times]
            rate = len(seconds) * len(batches[0]) / (time.perf_counter() - started)
            lines.append([name, f"{rate:.3g}", *milliseconds(seconds), _peak(worker), _peak(api)])

        def singles(count: int) -> list[list[str]]:
            return [[text] for text in islice(texts, count)]

        def fit(task_id: str, rows: int) -> None:
            api.client.post(
                "/calibrators", json=workload.fit_body(task_id, "quadcal", rows)
            ).raise_for_status()

        fit("load", 100)
        for count in (USUAL_ROWS, 10 * USUAL_ROWS):
            measure(f"One request of {count:,} rows", 1, [list(islice(texts, count))])
        for clients, count in ((1, 150), (8, 300), (64, 640)):
            measure(f"{clients} client{'s' * (clients > 1)}, one row a request", clients, singles(count))
        with ThreadPoolExecutor(1) as pool:
            done, started = threading.Event(), time.perf_counter()
            fitting = pool.submit(fit, "other", 400)
            fitting.add_done_callback(lambda _: done.set())
            measure("1 client, during a fit of 400 rows", 1, singles(600), done)
            fitting.result()
            lines.append(["That fit", f"{400 / (time.perf_counter() - started):.3g}", "", "", "", ""])
    header = [workload.name, "Rows a second", "p50 (ms)", "p99 (ms)", "Worker's peak (MB)", "API's peak (MB)"]
    return table(header, lines)


def _peak(server: Launched) -> str:
    return f"{memory_mb(server, 'VmHWM'):,.0f}"


def memory_mb(server: Launched, measure: str = "VmRSS") -> float:
    """Return the resident memory, which only Linux reports. VmHWM is its peak."""
    status = Path(f"/proc/{server.process.pid}/status")
    found = re.search(measure + r":\s*(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) * 1.024e-3 if found else float("nan")
