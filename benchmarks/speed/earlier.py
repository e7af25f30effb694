"""Time this checkout against an earlier one, in turns: a plain fit's predictions, scores, and commands."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np

import quadcal
from benchmarks import splits
from quadcal.arrays import Floats
from quadcal.bench.datasets import Dataset, read_datasets
from quadcal.bench.tables import percent, table
from quadcal.cli.launch import launch
from quadcal.files.reading import Record

_SETS = "trec,sst2,subj,tweet_emotion,agnews,sib200_en"
_LABELS = "account", "billing", "shipping", "technical"
_BATCH_ROWS, _FILE_ROWS, _REQUEST_ROWS = 64, 200_000, 10_000
_POOL_ROWS, _STUDENT_ROWS = 700, 320


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--earlier", type=Path, required=True, help="the other checkout's folder")
    parser.add_argument("--data", type=Path, help="the folder of datasets; without it, no text is timed")
    parser.add_argument("--sets", default=_SETS)
    parser.add_argument("--rows", type=int, default=192, help="test rows of each set")
    parser.add_argument("--student", help="one of the sets, for which a student is distilled and timed too")
    flags = parser.parse_args()
    sources = flags.earlier / "app", Path(quadcal.__file__).parents[1]
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        stores, environments = [f"{scratch}/{n}" for n in "01"], [{"PYTHONPATH": str(own)} for own in sources]
        no_model = [] if flags.data else ["--model", "none"]
        clients = [
            stack.enter_context(launch("serve", "--store", store, *no_model, environment=environment)).client
            for store, environment in zip(stores, environments)
        ]
        print(_scores(clients, stores, environments, Path(scratch)), flush=True)
        if flags.data:
            sets = read_datasets(flags.data, flags.sets.split(","), None)
            print(_texts(clients, sets, flags.rows), flush=True)
            for dataset in (own for own in sets if own.name == flags.student):
                print(_student(clients, dataset))


def _texts(clients: Sequence[httpx.Client], sets: Sequence[Dataset], count: int) -> str:
    """Fit auto on 100 rows with no other option, and predict rows that tuning never saw."""
    results = []
    for dataset in sets:
        rows = splits.unseen_rows(dataset)[:count]
        fit = {"task_id": dataset.name, "method": "auto", "examples": splits.pool(dataset)[:100]}
        for client in clients:
            _finish(client, client.post("/calibrators", json=fit))
        answers, seconds = _predictions(clients, dataset.name, rows, _BATCH_ROWS)
        right = [np.mean([a["label"] == row["label"] for a, row in zip(own, rows)]) for own in answers]
        passed = np.mean([each["answered_by"] == "model" for each in answers[1]])
        results.append([*right, passed, *(1000 * seconds)])
        print(dataset.name, results[-1], file=sys.stderr)
    lines = [
        [name, *map(percent, own[:3]), f"{own[3]:.0f}", f"{own[4]:.0f}", f"{own[3] / own[4]:.2f}"]
        for name, own in zip([*(each.name for each in sets), "Mean"], [*results, np.mean(results, axis=0)])
    ]
    return table(["", "Accuracy before", "Now", "Read by the model", "ms before", "Now", "Ratio"], lines)


def _student(clients: Sequence[httpx.Client], dataset: Dataset) -> str:
    """Distil the set's fit, and time the student with and without deferral."""
    path, rows = f"/calibrators/{dataset.name}", splits.unseen_rows(dataset)[:_STUDENT_ROWS]
    for client in clients:
        pool = [row["text"] for row in dataset.train[716:][:_POOL_ROWS]]
        client.post(f"{path}/pool", json={"inputs": pool}).raise_for_status()
        _finish(client, client.post(f"{path}/distill", json={}))
    lines = []
    for name, size, defer in ("Deferring", _BATCH_ROWS, True), ("Alone, one row a request", 1, False):
        answers, seconds = _predictions(clients, dataset.name, rows, size, defer=defer)
        right = [np.mean([a["label"] == row["label"] for a, row in zip(own, rows)]) for own in answers]
        lines.append([name, *map(percent, right), *(f"{1000 * s:.1f}" for s in seconds)])
        lines[-1].append(f"{seconds[0] / seconds[1]:.2f}")
    return table(["Student", "Accuracy before", "Now", "ms before", "Now", "Ratio"], lines)


def _predictions(
    clients: Sequence[httpx.Client], task_id: str, rows: Sequence[Record], size: int, **options: object
) -> tuple[list[list[Any]], Floats]:
    """Return each server's answers, and its seconds for a row. The servers take turns."""
    answers, seconds = [list[Any]() for _ in clients], np.zeros(len(clients))
    for start in range(0, len(rows), size):
        body = {"task_id": task_id, "inputs": [row["text"] for row in rows[start : start + size]], **options}
        for index, client in enumerate(clients):
            started = time.perf_counter()
            answers[index] += client.post("/predict", json=body).raise_for_status().json()["predictions"]
            seconds[index] += time.perf_counter() - started
    return answers, seconds / len(rows)


def _scores(
    clients: Sequence[httpx.Client],
    stores: Sequence[str],
    environments: Sequence[Mapping[str, str]],
    at: Path,
) -> str:
    random = np.random.default_rng(0)
    y = random.integers(len(_LABELS), size=_FILE_ROWS)
    logits = random.normal(size=(len(y), len(_LABELS))) + 2 * np.eye(len(_LABELS))[y] - 6
    rows = [{"log_probs": dict(zip(_LABELS, own))} for own in logits.tolist()]
    examples = [row | {"label": _LABELS[label]} for row, label in zip(rows, y[:100])]
    for client in clients:
        fit = {"task_id": "s", "method": "quadcal", "examples": examples}
        _finish(client, client.post("/calibrators", json=fit))
    for name, count in ("all", len(rows)), ("one", 1):
        (at / name).write_text("".join(json.dumps(row) + "\n" for row in rows[:count]))

    def posting(count: int) -> list[Callable[[], object]]:
        body = json.dumps({"task_id": "s", "inputs": rows[:count]})
        keys: dict[str, Any] = {"content": body, "headers": {"Content-Type": "application/json"}}
        return [partial(lambda own: own.post("/predict", **keys).raise_for_status(), own) for own in clients]

    def running(*words: object) -> list[Callable[[], object]]:
        command = [sys.executable, "-m", "quadcal", *map(str, words), "--store"]
        return [
            partial(
                subprocess.run, [*command, store], env={**os.environ, **own}, check=True, capture_output=True
            )
            for store, own in zip(stores, environments)
        ]

    times = {
        f"/predict, {_REQUEST_ROWS:,} rows": _in_turns(posting(_REQUEST_ROWS), 7),
        "/predict, 1 row": _in_turns(posting(1), 300),
        f"quadcal predict, {_FILE_ROWS:,} rows": _in_turns(
            running("predict", "s", at / "all", "-o", at / "o.csv"), 1
        ),
        "quadcal predict, 1 row": _in_turns(running("predict", "s", at / "one"), 3),
        "quadcal list": _in_turns(running("list"), 3),
    }
    lines = [
        [name, *(f"{1000 * s:,.1f}" for s in own), f"{own[0] / own[1]:.1f}"] for name, own in times.items()
    ]
    return table(["Precomputed scores", "ms before", "Now", "Ratio"], lines)


def _in_turns(works: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """Return each work's median seconds."""
    seconds = np.empty((rounds, len(works)))
    for own in seconds:
        for index, work in enumerate(works):
            started = time.perf_counter()
            work()
            own[index] = time.perf_counter() - started
    return np.median(seconds, axis=0).tolist()


def _finish(client: httpx.Client, answer: httpx.Response) -> None:
    """Wait for a fit that has gone on as a job."""
    while answer.raise_for_status().json().get("status") in ("queued", "running"):
        time.sleep(0.5)
        answer = client.get(f"/jobs/{answer.json()['id']}")


if __name__ == "__main__":
    main()
