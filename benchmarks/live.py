"""Measure what logging adds to a prediction, and how long its routes take once a task holds many rows."""

import argparse
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from quadcal.bench.tables import table
from quadcal.cli.launch import launch
from quadcal.client import Client
from quadcal.datasets import SAMPLE
from quadcal.files.reader import read_examples

_LABELS = "abcd"
_TURNS = 7
_IDS = itertools.count()


def scored(count: int) -> list[dict[str, Any]]:
    random = np.random.default_rng(next(_IDS))
    truths = random.integers(len(_LABELS), size=count)
    scores = 2 * np.eye(len(_LABELS))[truths] + random.normal(size=(count, len(_LABELS))) - 9
    return [
        {"id": next(_IDS), "log_probs": dict(zip(_LABELS, own)), "label": _LABELS[truth]}
        for own, truth in zip(scores.tolist(), truths)
    ]


def unlabelled(count: int) -> list[dict[str, Any]]:
    return [{"id": row["id"], "log_probs": row["log_probs"]} for row in scored(count)]


def overhead(client: Client, task_id: str, requests: list[list[Any]]) -> list[str]:
    """Return the time of a request with no logging, and what two shares add. The three take turns."""
    times: dict[float, list[float]] = {0: [], 0.1: [], 1: []}
    for share in list(times) * _TURNS:
        client.set_logging(task_id, share)
        started = time.perf_counter()
        for inputs in requests:
            client.predict(task_id, inputs)
        client.logging(task_id)  # This writes the last rows, so that their cost is counted too.
        times[share].append((time.perf_counter() - started) / len(requests))
        client.set_logging(task_id, 0)
        client.clear_pool(task_id)
    off, *others = (float(np.median(own)) for own in times.values())
    return [f"{1000 * off:.1f}", *(f"{own / off - 1:+.1%}" for own in others)]


def routes(client: Client, count: int) -> Iterator[list[str]]:
    client.set_logging("scores", 1)
    rows = scored(count)
    for start in range(0, count, 10_000):
        client.predict("scores", rows[start : start + 10_000])
        client.logging("scores")
    truths = [{"id": row["id"], "label": row["label"]} for row in rows]
    calls: dict[str, Callable[[], object]] = {
        "Labels for a tenth of the rows, by ID": lambda: client.feedback("scores", truths[::10]),
        "One label by ID": lambda: client.feedback("scores", truths[1:2]),
        "live": lambda: client.live("scores"),
        "A shadow test": lambda: client.evaluate("scores"),
    }
    for name, call in calls.items():
        started = time.perf_counter()
        call()
        yield [name, f"{1000 * (time.perf_counter() - started):,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="logged before the routes are timed")
    flags, tickets = parser.parse_args(), read_examples(SAMPLE.read_bytes())
    texts = [{"id": number, "text": row["text"]} for number, row in enumerate(tickets[100:132])]
    with (
        tempfile.TemporaryDirectory() as folder,
        launch("serve", "--store", str(Path(folder, "store"))) as server,
        Client(server.url) as client,
    ):
        client.fit([{key: row[key] for key in ("text", "label")} for row in tickets[:100]], task_id="texts")
        client.fit(scored(200), task_id="scores")
        kinds: dict[str, tuple[str, list[list[Any]]]] = {
            "1 text": ("texts", [[own] for own in texts]),
            "32 texts": ("texts", [texts]),
            "1 row of scores": ("scores", [unlabelled(1) for _ in range(1000)]),
            "1,000 rows of scores": ("scores", [unlabelled(1000) for _ in range(40)]),
        }
        found = [[name, *overhead(client, *own)] for name, own in kinds.items()]
        print(table(["A request of", "ms with no logging", "A tenth logged", "All logged"], found))
        print(table([f"With {flags.rows:,} logged rows", "ms"], list(routes(client, flags.rows))))


if __name__ == "__main__":
    main()
