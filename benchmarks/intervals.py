"""Measure how often each 95% interval holds the truth, and how wide it is, on simulated traffic."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from benchmarks.simulation import SIGNALS, Traffic, holds, measured_fit, predict, true_measures
from quadcal.bench.tables import table
from quadcal.evaluation.comparison import Marks, compare_refit
from quadcal.evaluation.crossval import Sample, held_out
from quadcal.evaluation.estimate import Estimate
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.measures import Measures, accuracy
from quadcal.evaluation.report import Report
from quadcal.evaluation.sampling import stratified
from quadcal.methods import BatchCalibration, Logistic
from quadcal.methods.blocks import SCORES
from quadcal.methods.registry import METHODS


class Case(NamedTuple):
    method: str
    rows: int
    shares: tuple[float, ...]
    signal: str


CASES = [
    Case(*each) for each in product(("quadcal", "auto"), (30, 100, 1000), ((0.5, 0.5), (0.98, 0.02)), SIGNALS)
]
MANY_LABELS = [Case("quadcal", rows, (0.1,) * 10, signal) for rows in (100, 1000) for signal in SIGNALS]
_COLUMNS = {
    "accuracy": "Accuracy",
    "macro_f1": "Macro-F1",
    "log_loss": "Log loss",
    "brier": "Brier",
    "ece": "ECE",
    "precision": "Precision",
    "recall": "Recall",
    "raw": "Raw",
    "majority": "Majority",
    "ranking": "Ranking",
    "comparison": "Comparison",
}


class Check(NamedTuple):
    """Holds one interval and the true value. A column of the table may have several kinds of interval."""

    column: str
    kind: str
    estimate: Estimate
    truth: float


def trial(case: Case, seed: int) -> Iterator[Check]:
    """Fit once, and yield every interval with what the fit on all rows does on new traffic."""
    random = np.random.default_rng([seed, (CASES + MANY_LABELS).index(case)])
    traffic = Traffic(case.shares, SIGNALS[case.signal])
    sample = traffic.sample(random, case.rows)
    population, weights = traffic.population(random, case.rows)
    calibrator, report, result = measured_fit(METHODS[case.method](), sample)
    assert report
    assert result
    # The earlier version is a logistic regression on half of the rows. The rest came as random feedback.
    earlier = np.isin(np.arange(case.rows), stratified(sample.y, case.rows // 2))
    half = sample.take(np.flatnonzero(earlier))
    old = half.fit(Logistic())
    old_right = predict(old, sample).argmax(axis=1) == sample.y
    old_right[earlier] = held_out(Logistic(), half, half.splits()).right
    answers = {
        "new": predict(calibrator.method, population),
        "raw": softmax(population.blocks[SCORES], axis=1),
        "majority": np.tile(np.bincount(sample.y) / case.rows, (len(weights), 1)),
        "rival": predict(sample.fit(BatchCalibration()), population),
        "old": predict(old, population),
    }
    truths = {name: true_measures(each, population.y, weights) for name, each in answers.items()}
    rival = held_out(BatchCalibration(), sample, sample.splits())
    return checks(report, result, rival, Marks(old_right, earlier), truths)


def checks(
    report: Report, result: HeldOut, rival: HeldOut, old: Marks, truths: dict[str, dict[str, Any]]
) -> Iterator[Check]:
    for name in Measures.model_fields:
        yield Check(name, name, getattr(report, name), truths["new"][name])
        for baseline in ("raw", "majority"):
            yield Check(baseline, name, getattr(getattr(report, baseline), name), truths[baseline][name])
    for (column, measures), name in product(enumerate(report.per_class), ("precision", "recall")):
        # Precision has no value for a label that is never predicted.
        if (estimate := getattr(measures, name)) and not np.isnan(truth := truths["new"][name][column]):
            yield Check(name, measures.label, estimate, truth)
    yield Check("ranking", "accuracy", accuracy(rival), truths["rival"]["accuracy"])
    every = np.ones(len(result.y), dtype=bool)
    rows = Sample({}, result.y, result.groups)
    comparison = compare_refit(1, old, Marks(result.right, every), rows, ~old.out_of_fold, None)
    before, after = truths["old"]["accuracy"], truths["new"]["accuracy"]
    for group in ("overall", "feedback", "earlier"):
        for name, truth in (("old_accuracy", before), ("new_accuracy", after), ("gain", after - before)):
            yield Check("comparison", f"{group} {name}", getattr(getattr(comparison, group), name), truth)


def summary(by_method: dict[str, list[Check]], fits: int) -> dict[str, tuple[float, float]]:
    """Return for each column the lowest share of fits in which an interval did not miss, and a mean width."""
    misses: dict[str, dict[tuple[str, str], float]] = defaultdict(lambda: defaultdict(float))
    widths = defaultdict(list)
    for method, found in by_method.items():
        for column, kind, estimate, truth in found:
            # An interval that does not depend on the method is judged on the fits of all methods.
            pooled = column in ("raw", "majority", "ranking") or kind.endswith("old_accuracy")
            count = fits * len(by_method) if pooled else fits
            misses[column]["" if pooled else method, kind] += (not holds(estimate, truth)) / count
            if column not in ("raw", "majority", "comparison") or kind in ("accuracy", "overall gain"):
                widths[column].append(estimate.high - estimate.low)
    return {name: (1 - max(misses[name].values()), float(np.mean(widths[name]))) for name in misses}


def print_table(results: dict[Case, list[Check]], fits: int) -> None:
    lines = []
    for rows, shares, signal in dict.fromkeys(case[1:] for case in results):
        cells = summary(
            {c.method: found for c, found in results.items() if c[1:] == (rows, shares, signal)}, fits
        )
        labels = f"{shares[1]:.0%} positive" if shares[1] < shares[0] else f"{len(shares)} even"
        figures = [f"{100 * cells[column][0]:.0f} ({cells[column][1]:.2f})" for column in _COLUMNS]
        lines.append([f"{rows:,}", labels, signal, *figures])
    print(table(["Rows", "Labels", "Task", *_COLUMNS.values()], lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=75, help="the number of fits for each case and method")
    parser.add_argument("--many-labels", action="store_true", help="fit quadcal on ten labels instead")
    flags = parser.parse_args()
    cases = MANY_LABELS if flags.many_labels else CASES
    results = {case: [each for seed in range(flags.fits) for each in trial(case, seed)] for case in cases}
    print_table(results, flags.fits)


if __name__ == "__main__":
    main()
