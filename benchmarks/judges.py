"""Calibrate six LLM judges on 100 human labels, and estimate a share, against the best single judge."""

import argparse
import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.in_process import in_process
from benchmarks.served import accuracy_and_ece
from quadcal.arrays import Floats
from quadcal.bench.tables import percent, table
from quadcal.client import Client

# The share of these labels is estimated.
_PASSING = {"cebab_stars": "345", "framing": ["no"], "summeval": "345"}
_LABELLED = 100


def accuracies(client: Client, rows: list[Any], draws: int) -> list[str]:
    """Fit on the first half of the rows, which the defaults were tuned on, and test on the second."""
    random, train, test, results = (
        np.random.default_rng(0),
        rows[: len(rows) // 2],
        rows[len(rows) // 2 :],
        [],
    )
    for _ in range(draws):
        client.fit([train[own] for own in random.permutation(len(train))[:_LABELLED]], task_id="t")
        results.append(accuracy_and_ece(client.predict("t", test)["predictions"], test))
    judges = [np.mean([str(row[name]) == row["label"] for row in test]) for name in _judges(rows)]
    return [percent(own) for own in (np.mean(judges), np.max(judges), *np.mean(results, axis=0))]


def intervals(client: Client, rows: list[Any], passing: Any, draws: int) -> list[str]:
    random, y = np.random.default_rng(0), np.array([row["label"] in passing for row in rows], float)
    rows = [row | {"label": "pass" if own else "fail"} for row, own in zip(rows, y)]
    found, peers = [], []
    for _ in range(draws):
        drawn, rest = np.split(random.permutation(len(rows)), [_LABELLED])
        client.fit([rows[own] for own in drawn], task_id="t")
        answer = client.estimate("t", rows, same_traffic=True)
        low, high = (answer["shares"]["pass"][key] for key in ("low", "high"))
        found.append([low <= y.mean() <= high, high - low, answer["labels_worth"] / _LABELLED])
        peers.append([_peer(y, _verdicts(rows, name, passing), drawn, rest) for name in _judges(rows)])
    held, width, worth = np.mean(found, axis=0)
    best = min(np.mean(peers, axis=0).tolist(), key=lambda own: own[1])
    return [percent(held), percent(width), f"{worth:.2f}", *map(percent, best)]


def _judges(rows: list[Any]) -> list[str]:
    return [name for name in rows[0] if name not in ("id", "label")]


def _verdicts(rows: list[Any], name: str, passing: Any) -> Floats:
    return np.array([str(row[name]) in passing for row in rows], float)


def _peer(y: Floats, verdicts: Floats, drawn: Any, rest: Any) -> tuple[float, float]:
    """Return whether the interval of ppi-python holds the share, and its width."""
    if not find_spec("ppi_py"):
        return np.nan, np.nan
    from ppi_py import ppi_mean_ci

    [low], [high] = ppi_mean_ci(y[drawn], verdicts[drawn], verdicts[rest], alpha=0.05)
    return low <= y.mean() <= high, high - low


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of datasets")
    parser.add_argument("--draws", type=int, default=100)
    flags, fits, estimates = parser.parse_args(), [], []
    for name, passing in _PASSING.items():
        rows = list(map(json.loads, (flags.data / "llm_judges" / f"{name}.jsonl").read_text().splitlines()))
        with in_process(None) as (client, _):
            fits.append([name, *accuracies(client, rows, flags.draws // 5)])
            estimates.append([name, *intervals(client, rows, passing, flags.draws)])
    print(table(["", "The mean judge", "The best judge", "QuadCal", "Its ECE"], fits))
    print(table(["", "Held", "Width", "Worth", "ppi-python: held", "Width"], estimates))


if __name__ == "__main__":
    main()
