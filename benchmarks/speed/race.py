"""Times every contender on the same rows, in turns, so that a machine's slow minute affects all of them."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import httpx
import numpy as np

from benchmarks.speed.limit import Limit
from benchmarks.speed.workloads import Rows, Workload
from quadcal.arrays import Floats
from quadcal.bench.tables import table
from quadcal.scoring.tree import Tree

ROUNDS = 3
OURS = "QuadCal, over HTTP"
LIMITS = "Limit", "Limit, with attention and logits"

# A peer that needs longer than this for a round stops there, and runs no more rounds.
_TIME_LIMIT_S = 8


class Peer(Protocol):
    settings: str

    def __call__(self, trees: Sequence[Tree]) -> list[Floats]: ...


class Race:
    def __init__(self, workload: Workload, round_tokens: int) -> None:
        self.workload = workload
        self.rates: dict[str, list[float]] = defaultdict(list)  # distinct tokens a second, in each round
        self.settings: dict[str, str] = {}
        self.differences: dict[str, float] = defaultdict(float)
        size = max(round(32 * round_tokens / workload.take(32).tokens), 4)
        self._warm_up, *self._rounds = (workload.take(size) for _ in range(ROUNDS + 1))
        self._tokens_a_row = sum(rows.tokens for rows in self._rounds) / (size * ROUNDS)

    def run(
        self,
        ours: httpx.Client,
        fast: Mapping[str, httpx.Client],
        peers: Mapping[str, Sequence[Peer]],
        limit: Limit,
    ) -> None:
        self.workload.score(ours, self._warm_up.texts)
        for client in fast.values():
            client.post("/calibrators", json=self.workload.fit_body("race", "auto", 30)).raise_for_status()
        running = {name: self._best(choices) for name, choices in peers.items()}
        self.settings = {name: peer.settings for name, peer in running.items()}
        for rows in self._rounds:
            seconds, expected = _timed(self.workload.score, ours, rows.texts)
            self.rates[OURS].append(rows.tokens / seconds)
            for name, operations in zip(LIMITS, np.array(limit.operations(rows)) / limit.rate()):
                self.rates[name].append(rows.tokens / operations)
            for name, client in fast.items():
                seconds, answer = _timed(
                    client.post, "/predict", json={"task_id": "race", "inputs": rows.texts}
                )
                answer.raise_for_status()
                self.rates[name].append(rows.tokens / seconds)
            for name, peer in list(running.items()):
                done, seconds, sums = _attempt(peer, rows)
                self.rates[name].append(done.tokens / seconds)
                difference = np.abs(self.workload.label_scores(done, sums) - expected[: len(done)]).max()
                self.differences[name] = max(self.differences[name], difference)
                if seconds > _TIME_LIMIT_S:
                    del running[name]

    def rows_a_second(self, name: str) -> float:
        return float(np.median(self.rates[name])) / self._tokens_a_row

    def _best(self, choices: Sequence[Peer]) -> Peer:
        if len(choices) == 1:
            return choices[0]
        rows = self._warm_up[: len(self._warm_up) // 2]
        for peer in choices:  # reads the prefix
            peer([Tree.build(rows.encoded[0].trees[0].prefix, (*rows.encoded[0].trees[0].prefix, 0), [(0,)])])
        return min(choices, key=lambda peer: _timed(peer, _trees(rows))[0])


def results(races: Sequence[Race]) -> str:
    names = ["", *(race.workload.name for race in races)]
    peers = list(races[0].settings)
    fast = [name for name in races[0].rates if name not in (OURS, *LIMITS, *peers)]

    def line(name: str, cell: Callable[[Race], str]) -> list[str]:
        return [name, *map(cell, races)]

    def rate(name: str) -> list[str]:
        return line(name, lambda r: f"{r.rows_a_second(name):.3g}" + "*" * (len(r.rates[name]) < ROUNDS))

    def ratio(name: str, title: str, others: Sequence[str], form: str) -> list[str]:
        return line(title, lambda r: format(r.rows_a_second(name) / max(map(r.rows_a_second, others)), form))

    def details(name: str) -> list[str]:
        return line(name, lambda race: f"{race.settings[name]}; {race.differences[name]:.0e}")

    lines = [
        *map(rate, [*peers, OURS, *fast, *LIMITS]),
        *(ratio(OURS, "Times one prompt at a time", [own], ".1f") for own in peers if "one prompt" in own),
        ratio(OURS, "Times the fastest peer", peers, ".2f"),
        *(ratio(name, f"{name}: times the fastest peer", peers, ".2f") for name in fast),
        *(ratio(OURS, f"Share of: {name}", [name], ".0%") for name in LIMITS),
    ]
    return (
        f"Rows a second: the median of {ROUNDS} rounds. A star marks a peer that was stopped early.\n\n"
        + table(names, lines)
        + "\nEach peer's best settings, and its largest difference from QuadCal in log-probability.\n\n"
        + table(names, map(details, peers))
    )


def _attempt(peer: Peer, rows: Rows) -> tuple[Rows, float, list[Floats]]:
    """Time a peer until its time limit. Rows with many labels go one by one, as each fills a batch."""
    trees, seconds = _trees(rows), 0.0
    sums: list[Floats] = []
    step = 1 if len(trees[0].continuations) > 16 else len(trees)
    while len(sums) < len(trees) and seconds <= _TIME_LIMIT_S:
        elapsed, found = _timed(peer, trees[len(sums) : len(sums) + step], rest=not sums)
        seconds, sums = seconds + elapsed, sums + found
    return rows[: len(sums)], seconds, sums


def _trees(rows: Rows) -> list[Tree]:
    return [row.trees[0] for row in rows.encoded]


def _timed(work: Callable[..., Any], *arguments: Any, rest: bool = True, **keys: Any) -> tuple[float, Any]:
    time.sleep(0.25 * rest)  # the last contender's threads spin for a while
    started = time.perf_counter()
    result = work(*arguments, **keys)
    return time.perf_counter() - started, result
