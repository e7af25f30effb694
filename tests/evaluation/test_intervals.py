import numpy as np
import pytest
from scipy.stats import binomtest

from quadcal.evaluation.estimate import Estimate
from quadcal.evaluation.heldout import HeldOut


@pytest.mark.parametrize("right", [0, 1, 84, 100])
def test_a_share_gets_wilsons_interval(right):
    estimate = Estimate.of_share(np.arange(100) < right, np.arange(100))
    assert (estimate.low, estimate.high) == pytest.approx(
        tuple(binomtest(right, 100).proportion_ci(method="wilson"))
    )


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


def test_error_bounds_are_clopper_pearsons():
    result = known(np.random.default_rng(0).beta(3, 1, size=200))
    for threshold, bound in result.error_bounds():
        wrong = ~result.right[result.confidence >= threshold]
        assert bound == pytest.approx(
            binomtest(wrong.sum(), len(wrong), alternative="less").proportion_ci(0.9).high
        )
