"""Measure the report and the guarantees after a refit with selected feedback, on simulated traffic."""

import argparse
from collections import defaultdict

import numpy as np

from benchmarks.simulation import Traffic, holds, measured_fit, predict
from quadcal.arrays import Floats, Ints
from quadcal.bench.tables import table
from quadcal.evaluation.crossval import Sample
from quadcal.evaluation.label_space import OneOf
from quadcal.methods.registry import METHODS
from quadcal.pipeline.kinds.classification.measure import Measurement

TRAFFIC = Traffic((0.9, 0.1), signal=2.2)
ROWS, CANDIDATES = 200, 2000
TARGET, MAX_ERROR = 0.9, 0.05


def trial(name: str, seed: int) -> dict[str, dict[str, float]]:
    """Fit on random rows, and then refit with each kind of feedback. Return the measures of each fit."""
    random, method = np.random.default_rng([seed, len(name)]), METHODS[name]()
    sample, pool = TRAFFIC.sample(random, ROWS), TRAFFIC.sample(random, CANDIDATES)
    population, weights = TRAFFIC.population(random, ROWS)
    fits = {"None": measured_fit(method, sample)}
    answers = predict(fits["None"].calibrator.method, pool)
    chosen = {
        "60 suggestions": np.argsort(OneOf().margins(answers), kind="stable")[:60],
        "50 mistakes": np.flatnonzero(answers.argmax(axis=1) != pool.y)[:50],
        "40 positives": np.flatnonzero(pool.y == 1)[:40],
    }
    for feedback, rows in chosen.items():
        fits[feedback] = measured_fit(method, _with_feedback(sample, pool, rows, random))
    return {feedback: _measures(fit, population, weights) for feedback, fit in fits.items()}


def _with_feedback(sample: Sample, pool: Sample, rows: Ints, random: np.random.Generator) -> Sample:
    blocks = {name: np.concatenate([own, pool.blocks[name][rows]]) for name, own in sample.blocks.items()}
    y = np.concatenate([sample.y, pool.y[rows]])
    order = random.permutation(len(y))
    return Sample(blocks, y, np.argsort(order), np.arange(len(y)) >= len(sample.y)).take(order)


def _measures(fit: Measurement, population: Sample, weights: Floats) -> dict[str, float]:
    calibrator, report, result = fit
    assert report
    assert result
    probabilities, y = calibrator.probabilities(population.blocks, None), population.y
    right = probabilities.argmax(axis=1) == y
    covered = right | (probabilities[np.arange(len(y)), y] >= (result.coverage_threshold(TARGET) or 0))
    threshold = next((each for each, bound in result.error_bounds() if bound <= MAX_ERROR), np.inf)
    answered = probabilities.max(axis=1) >= threshold
    return {
        "Recall": np.mean(probabilities[y == 1, 1] >= (result.coverage_threshold(TARGET, 1) or 0)),
        "Covered": weights @ covered,
        "Reported accuracy": report.accuracy.value,
        "True accuracy": weights @ right,
        "Interval held": holds(report.accuracy, weights @ right),
        "Mean probability": weights @ probabilities[:, 1],
        "Answered": weights @ answered,
        "`max_error` broken": weights @ (answered & ~right) > MAX_ERROR * (weights @ answered),
    }


def means(name: str, fits: int) -> dict[str, dict[str, float]]:
    """Return the mean of each measure, for each kind of feedback."""
    totals: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for seed in range(fits):
        for feedback, measures in trial(name, seed).items():
            for measure, value in measures.items():
                totals[feedback][measure] += value / fits
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=50, help="the number of fits for each row of the table")
    fits = parser.parse_args().fits
    found = [(name, *each) for name in ("quadcal", "auto") for each in means(name, fits).items()]
    lines = [[name, feedback, *(f"{100 * v:.1f}" for v in each.values())] for name, feedback, each in found]
    print(table(["Method", "Feedback", *found[0][2]], lines))


if __name__ == "__main__":
    main()
