"""Fits on training rows and measures on test rows, for each dataset, number of shots, seed and method."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from pydantic import BaseModel
from scipy.special import softmax

from quadcal.arrays import Floats, Ints
from quadcal.bench.cache import CachedScorer
from quadcal.bench.datasets import Dataset
from quadcal.bench.variants import DEFAULT_VARIANTS, Variant
from quadcal.calibrator import Calibrator
from quadcal.errors import InvalidInput, quoted
from quadcal.evaluation import metrics
from quadcal.pipeline.answers import Answers
from quadcal.pipeline.fit import plan_and_fit
from quadcal.pipeline.kinds import KINDS
from quadcal.pipeline.kinds.base import is_right
from quadcal.pipeline.kinds.choice import premise_scores
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.predict import predict_rows
from quadcal.pipeline.specs import PredictSpec
from quadcal.schemas.requests import FitRequest
from quadcal.task.labels import match_labels
from quadcal.task.rows import Row, read_rows


class Run(BaseModel):
    """Records one method's results on one dataset, at one number of shots and one seed."""

    model: str
    dataset: str
    shots: int
    seed: int
    method: str
    test_rows: int
    accuracy: float  # exact match, for generation
    macro_f1: float | None = None
    ece: float | None = None
    brier: float | None = None
    fit_seconds: float  # without the model
    total_seconds: float  # fit and prediction, with what the model took when the scores were first computed


@dataclass(frozen=True)
class Cell:
    """Describes one run before it is measured."""

    dataset: Dataset
    shots: int
    seed: int
    variant: Variant
    request: FitRequest


@dataclass(frozen=True)
class Outcome:
    calibrator: Calibrator
    rows: list[Row]
    answers: Answers
    fit_seconds: float
    total_seconds: float

    @property
    def right(self) -> Any:
        return np.array(list(map(is_right, self.rows, self.answers.labels())), dtype=float)


def variants_for(dataset: Dataset, methods: Sequence[str]) -> list[Variant]:
    variants = [Variant.parse(name) for name in methods or DEFAULT_VARIANTS[dataset.kind]]
    if not (suited := [variant for variant in variants if variant.suits(dataset)]):
        raise InvalidInput(
            "invalid_method", f"None of the methods suits {dataset.name}, a {dataset.kind} task."
        )
    return suited


def plan(
    datasets: Sequence[Dataset], shots: Sequence[int], seeds: int, methods: Sequence[str], estimate_size: int
) -> Iterator[Cell]:
    """Yield every run to measure. For one seed, all methods get the same demonstrations and estimate set."""
    for dataset, count, seed in product(datasets, shots, range(seeds)):
        for variant in variants_for(dataset, methods):
            request = variant.request(dataset, {"shots": count}, estimate_size=estimate_size, seed=seed)
            yield Cell(dataset, count, seed, variant, request.model_copy(update={"examples": dataset.train}))


def attempt(
    request: FitRequest, variant: Variant, test: Sequence[dict[str, Any]], scorer: CachedScorer
) -> Outcome:
    """Fit the request, predict the test rows, and time both."""

    def clock() -> float:
        return time.perf_counter() - scorer.own_seconds

    started, model_seconds = clock(), scorer.model_seconds
    calibrator = plan_and_fit(request, scorer, report=False).calibrator
    fit_seconds = clock() - started
    rows = _test_rows(calibrator, test)
    if variant.is_unconditional:
        answers = _unconditional(calibrator, rows, scorer)
    else:
        answers = predict_rows(calibrator, rows, PredictSpec(batch_mean=variant.batch_mean), scorer)
    total_seconds = clock() - started + scorer.model_seconds - model_seconds
    return Outcome(calibrator, rows, answers, fit_seconds, total_seconds)


def measure(cell: Cell, scorer: CachedScorer) -> Run:
    outcome = attempt(cell.request, cell.variant, cell.dataset.test, scorer)
    run = Run(
        model=scorer.identity().name,
        dataset=cell.dataset.name,
        shots=cell.shots,
        seed=cell.seed,
        method=cell.variant.name,
        test_rows=len(outcome.rows),
        accuracy=outcome.right.mean(),
        fit_seconds=outcome.fit_seconds,
        total_seconds=outcome.total_seconds,
    )
    supports = KINDS[cell.dataset.kind].supports
    if "probabilities" not in supports:
        return run
    options = zip(outcome.rows, outcome.answers.names)
    y = np.array([np.argmax([is_right(row, name) for name in names]) for row, names in options])
    measures = probability_measures(outcome.answers.probabilities, y)
    # A choice task's columns are only positions in a list, so they have no F1.
    return run.model_copy(update=measures | ({} if "labels" in supports else {"macro_f1": None}))


def probability_measures(probabilities: Floats, y: Ints) -> dict[str, float]:
    predicted = probabilities.argmax(axis=1)
    return {
        "macro_f1": metrics.macro_f1(metrics.confusion(predicted, y, probabilities.shape[1])),
        "ece": metrics.calibration_error(probabilities.max(axis=1), predicted == y, np.ones(len(y))),
        "brier": float(metrics.brier_scores(probabilities, y).mean()),
    }


def _test_rows(calibrator: Calibrator, test: Sequence[dict[str, Any]]) -> list[Row]:
    rows = read_rows(test, calibrator.task.fields, "test")
    for row in rows:
        if row.label is None or (row.choices and not any(is_right(row, choice) for choice in row.choices)):
            raise InvalidInput(
                "invalid_dataset", f"The test row on {row.where} has the label {quoted(row.label)}."
            )
    return match_labels(rows, calibrator.task.labels)[0] if calibrator.task.labels else rows


def _unconditional(calibrator: Calibrator, rows: Sequence[Row], scorer: CachedScorer) -> Answers:
    scores = premise_scores(calibrator.task, calibrator.method, rows, ModelClient(scorer, calibrator.task))
    choices = [list(dict.fromkeys(row.choices or [])) for row in rows]
    return Answers.of(choices, softmax(scores, axis=1), np.zeros(len(rows), bool))
