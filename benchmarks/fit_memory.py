"""Compares the estimates of memory with measured peaks, each under a cap. It needs Linux.

python -m benchmarks.fit_memory
"""

import multiprocessing
import re
import resource
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json

from benchmarks.in_process import predictions
from quadcal.bench.tables import table
from quadcal.limits import MB, answer_memory
from quadcal.methods.blocks import ENCODER, SECOND, STATES
from quadcal.methods.registry import METHODS
from quadcal.pipeline.fit import plan_and_fit, run_fit
from quadcal.pipeline.memory import estimate_fit_bytes
from quadcal.pipeline.plan import plan_fit
from quadcal.pipeline.predict import answer_bytes
from quadcal.pipeline.specs import PredictSpec
from quadcal.schemas.requests import FitRequest
from quadcal.scoring.base import EmbeddingQuery, Embeddings, ModelIdentity, ScoreQuery, Scores
from quadcal.service.versions import FitContext, first_files

# These are the widths of the default model and encoder.
WIDTHS = {**dict.fromkeys(STATES, 960), ENCODER: 384, SECOND: 384}
# The cap is on address space, of which the allocator and BLAS reserve more than they touch.
_UNTOUCHED_BYTES = 64 * MB
# Each has a method, rows, labels, and whether the rows are texts or precomputed scores.
_LARGE_FITS = [
    ("auto", 10_000, 4, True),
    ("auto", 1000, 40, True),
    ("quadcal", 20_000, 40, False),
    ("quadcal", 600, 200, False),
    ("proca", 600, 150, False),
]
# Each has rows, labels, the characters of a label, and top_k.
_ANSWERS = [(1000, 77, 20, None), (10_000, 77, 20, None), (100, 2, 100_000, None), (10_000, 1000, 8, 5)]

Measurement = tuple[int, Callable[[], object]]


class _RandomScorer:
    """Returns random numbers of the real shapes."""

    _random = np.random.default_rng(0)

    def identity(self) -> ModelIdentity:
        return ModelIdentity(name="random", revision="0", dtype="float32")

    def score(self, query: ScoreQuery) -> Scores:
        rows = len(query.inputs)
        states = self._random.normal(size=(rows, 3, 960)).astype(np.float16) if query.states else None
        scores = self._random.normal(size=(rows, len(query.words))) - 5
        return Scores(self.identity(), scores, np.zeros(rows, dtype=bool), states)

    def embed(self, query: EmbeddingQuery) -> Embeddings:
        vectors = self._random.normal(size=(len(query.inputs), WIDTHS[ENCODER]))
        return Embeddings(self.identity(), vectors.astype(np.float16), np.zeros(len(vectors), bool))


SCORER: Any = _RandomScorer()


def _fit(method: str, rows: int, labels: int, text: bool) -> Measurement:
    names, random = [f"label {k}" for k in range(labels)], np.random.default_rng(1)
    examples: list[dict[str, Any]] = [
        {"text": f"{n} " + "word " * 40}
        if text
        else {"log_probs": dict(zip(names, random.normal(size=labels)))}
        for n in range(rows)
    ]
    examples = [row | {"label": names[n % labels]} for n, row in enumerate(examples)]
    options = {"restarts": 2} if method == "proca" else {}
    plan = plan_fit(FitRequest(method=method, options=options, examples=examples), SCORER)
    estimate = estimate_fit_bytes(plan.method, plan.rows, labels, WIDTHS if text else {})
    return estimate, lambda: first_files(run_fit(plan), None, FitContext(0), activate=True)


def _answer(rows: int, labels: int, characters: int, top_k: int | None) -> Measurement:
    names = [str(k).ljust(characters, "x") for k in range(labels)]
    calibrator = plan_and_fit(FitRequest(method="none", labels=names), None).calibrator
    inputs = [{"log_probs": {names[n % labels]: -1.0, "other": -3.3}} for n in range(rows)]
    estimate = answer_memory(answer_bytes(calibrator.task, rows, PredictSpec(top_k=top_k)), rows * labels)
    return estimate, lambda: to_json(predictions(calibrator, inputs, None, top_k=top_k))


def _status(key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _measure(prepare: Callable[[], Measurement]) -> str:
    estimate, work = prepare()
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
    before = _status("VmRSS")
    cap = _status("VmSize") + estimate + _UNTOUCHED_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    work()
    return f"{(_status('VmHWM') - before) / MB:,.0f} of {estimate / MB:,.0f}"


def _in_child(prepare: Callable[..., Measurement], *arguments: object) -> str:
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            return pool.apply(_measure, [partial(prepare, *arguments)])
        except MemoryError:
            return "over the cap"


def main() -> None:
    _fit("lda", 30, 2, False)[1]()  # This loads the libraries, which a server has done already.
    print("Each cell is the measured peak and the estimate, in MB.\n")
    sizes = [[name, *(_in_child(_fit, name, rows, 4, True) for rows in (100, 1000))] for name in METHODS]
    print(table(["Method", "100 texts, 4 labels", "1,000 texts, 4 labels"], sizes), flush=True)
    large = [[*map(str, case), _in_child(_fit, *case)] for case in _LARGE_FITS]
    print(table(["Method", "Rows", "Labels", "Texts", "Memory"], large), flush=True)
    answers = [[*map(str, case), _in_child(_answer, *case)] for case in _ANSWERS]
    print(table(["Inputs", "Labels", "Characters of a label", "top_k", "Memory"], answers))


if __name__ == "__main__":
    main()
