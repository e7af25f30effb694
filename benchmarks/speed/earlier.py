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
from quadcal.bench.datasets import Dataset, read_datasets
from quadcal.bench.tables import percent, table
from quadcal.cli.launch import launch

_SETS = "trec,sst2,subj,tweet_emotion,agnews,sib200_en"
_LABELS = "account", "billing", "shipping", "technical"
_BATCH_ROWS, _FILE_ROWS, _REQUEST_ROWS = 64, 200_000, 10_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--earlier", type=Path, required=True, help="the other checkout's folder")
    parser.add_argument("--data", type=Path, help="the folder of datasets; without it, no text is timed")
    parser.add_argument("--sets", default=_SETS)
    parser.add_argument("--rows", type=int, default=192, help="test rows of each set")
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
            print(_texts(clients, sets, flags.rows))


def _texts(clients: Sequence[httpx.Client], sets: Sequence[Dataset], count: int) -> str:
    """Fit auto on 100 rows with no other option, and predict rows that tuning never saw."""
    results = []
    for dataset in sets:
        rows, seconds = splits.unseen_rows(dataset)[:count], np.zeros(2)
        answers: list[list[Any]] = [[], []]
        fit = {"task_id": "t", "method": "auto", "examples": splits.pool(dataset)[:100]}
        for client in clients:
            _finish(client, client.post("/calibrators", json=fit))
        for start in range(0, len(rows), _BATCH_ROWS):
            body = {"task_id": "t", "inputs": [row["text"] for row in rows[start : start + _BATCH_ROWS]]}
            for index, client in enumerate(clients):
                started = time.perf_counter()
                answers[index] += client.post("/predict", json=body).raise_for_status().json()["predictions"]
                seconds[index] += time.perf_counter() - started
        right = [np.mean([a["label"] == row["label"] for a, row in zip(own, rows)]) for own in answers]
        passed = np.mean([each["answered_by"] == "model" for each in answers[1]])
        results.append([*right, passed, *(1000 * seconds / len(rows))])
        print(dataset.name, results[-1], file=sys.stderr)
    lines = [
        [name, *map(percent, own[:3]), f"{own[3]:.0f}", f"{own[4]:.0f}", f"{own[3] / own[4]:.2f}"]
        for name, own in zip([*(each.name for each in sets), "Mean"], [*results, np.mean(results, axis=0)])
    ]
    return table(["", "Accuracy before", "Now", "Read by the model", "ms before", "Now", "Ratio"], lines)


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
