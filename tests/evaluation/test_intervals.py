import tracemalloc

import numpy as np
import pytest
from scipy.stats import binomtest

from benchmarks import intervals
from benchmarks.simulation import holds, true_measures
from quadcal.evaluation.estimate import Design, Estimate
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.measures import measure, measure_majority
from quadcal.evaluation.report import build_report


def independent(rows):
    return Design(np.arange(rows), np.ones(rows))


@pytest.mark.parametrize("right", [0, 1, 84, 100])
def test_a_share_gets_clopper_and_pearsons_interval(right):
    hits, exact = np.arange(100) < right, tuple(binomtest(right, 100).proportion_ci())
    estimate = Estimate.of_share(hits, independent(100))
    assert (estimate.low, estimate.high) == pytest.approx(exact)
    # So does a mean of zeros and ones, and so do rows that each come three times.
    ends = independent(100).lowest_mean(1.0 * hits, 0, 1), independent(100).highest_mean(1.0 * hits, 0, 1)
    assert ends == pytest.approx(exact)
    thrice = Estimate.of_share(np.tile(hits, 3), Design(np.tile(np.arange(100), 3), np.ones(300)))
    assert (thrice.low, thrice.high) == pytest.approx(exact)


def test_every_interval_holds_the_truth_in_simulated_fits():
    """This is the quick form of the benchmark: one fit of each kind of traffic, on a seed of its own."""
    cases = intervals.CASES[:18:2] + intervals.CASES[19::2]
    found = {case: list(intervals.trial(case, seed=500)) for case in cases}
    checks = [check for each in found.values() for check in each]
    for column in {check.column for check in checks}:
        held = [holds(check.estimate, check.truth) for check in checks if check.column == column]
        assert np.mean(held) >= 0.92, column
    widths = intervals.summary({"auto": found["auto", 1000, (0.5, 0.5), "hard"]}, fits=1)
    assert max(widths[column][1] for column in ("accuracy", "macro_f1", "brier", "ece")) < 0.11


@pytest.mark.parametrize("rows", [30, 100])
def test_intervals_allow_for_confident_mistakes_that_were_never_seen(rows):
    random, wrong = np.random.default_rng(0), 0.015
    truths = {
        "accuracy": 1 - wrong,
        "log_loss": -wrong * np.log(0.001) - (1 - wrong) * np.log(0.999),
        "brier": 2 * (wrong * 0.999**2 + (1 - wrong) * 0.001**2),
        "ece": wrong - 0.001,
    }
    held = []
    for _ in range(100):
        y = np.arange(rows) % 2
        probabilities = 0.001 + 0.998 * np.eye(2)[y ^ (random.random(rows) < wrong)]
        measures = measure(HeldOut.of(probabilities, y, np.arange(rows)))
        held.append([holds(getattr(measures, name), truth) for name, truth in truths.items()])
    assert np.mean(held, axis=0).min() >= 0.92


@pytest.mark.parametrize(("rows", "labels"), [(100, 10), (1000, 50)])
def test_the_majority_baseline_allows_for_learning_its_shares_from_the_same_rows(rows, labels):
    random, held = np.random.default_rng(0), []
    for _ in range(40):
        y = random.integers(labels, size=rows)
        shares = np.bincount(y, minlength=labels) / rows
        found = measure_majority(HeldOut.of(np.eye(labels)[y], y, np.arange(rows)), shares)
        truths = true_measures(np.tile(shares, (labels, 1)), np.arange(labels), np.ones(labels))
        held.append([holds(estimate, truths[name]) for name, estimate in found])
    assert np.mean(held, axis=0).min() >= 0.92, np.mean(held, axis=0)


def test_the_only_row_of_a_label_says_nothing_against_the_calibrator():
    y = np.array([1] + [0] * 29)
    result = HeldOut(np.tile([1.0, 0], (30, 1)), y, np.arange(30), np.ones(30), cross_validated=True)
    report = build_report(result, result.probabilities, "ab")
    assert report.per_class[1].recall == Estimate(value=0, low=0, high=1)
    assert (report.log_loss.low, report.accuracy.high, report.macro_f1.high) == (0, 1, 1)


def test_the_report_on_a_thousand_labels_takes_little_memory():
    y = np.arange(3000) % 1000
    probabilities = np.random.default_rng(0).dirichlet(np.ones(1000), size=3000)
    result = HeldOut(probabilities, y, np.arange(3000), np.ones(3000), cross_validated=True)
    tracemalloc.start()
    try:
        build_report(result, probabilities, list(map(str, range(1000))))
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def known(truth):
    return HeldOut.of(
        np.column_stack([truth, 1 - truth]), np.zeros(len(truth), dtype=int), np.arange(len(truth))
    )


@pytest.mark.parametrize(
    ("rows", "coverage", "rank"), [(99, 0.9, 90), (100, 0.9, 91), (19, 0.95, 19), (18, 0.95, None)]
)
def test_the_coverage_threshold_is_the_conformal_quantile(rows, coverage, rank):
    truth = np.random.default_rng(0).random(rows)
    assert known(truth).coverage_threshold(coverage) == (rank and np.sort(truth)[::-1][rank - 1])


def test_the_error_bound_of_a_single_threshold_is_clopper_pearsons():
    [(_, bound)] = known(np.where(np.arange(200) < 30, 0.25, 0.75)).error_bounds()
    assert bound == pytest.approx(binomtest(30, 200, alternative="less").proportion_ci(0.9).high)


def test_max_error_allows_for_the_thresholds_that_it_tries():
    """Every threshold has an error rate just over the target, so any that passes breaks the promise."""
    random, broken = np.random.default_rng(0), 0
    for _ in range(300):
        confidence = random.uniform(0.6, 1, size=300)
        result = known(np.where(random.random(300) < 0.101, 1 - confidence, confidence))
        broken += min(bound for _, bound in result.error_bounds()) <= 0.1
    assert broken <= 30
