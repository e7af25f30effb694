"""The intervals of estimated shares hold, in simulation."""

import numpy as np
import pytest
from scipy.special import softmax

from quadcal.evaluation.shares import Batch, Mistakes, powered

DRAWS = 400


def predictions(random, shares, count, skill):
    y = random.choice(len(shares), count, p=shares)
    bias = np.linspace(-0.5, 0.5, len(shares))
    return y, softmax(
        skill * (skill * np.eye(len(shares))[y] + random.normal(size=(count, len(shares)))) + bias, 1
    )


@pytest.mark.parametrize("skill", [0.01, 1.5, 3])
@pytest.mark.parametrize(("labelled", "share"), [(30, 0.02), (30, 0.2), (30, 0.5), (100, 0.02), (100, 0.4)])
def test_a_random_sample_holds_and_is_never_wider_than_counting(labelled, share, skill):
    random, held, ratios = np.random.default_rng(0), [], []
    for _ in range(DRAWS):
        y, p = predictions(random, [1 - share, share], 2000, skill)
        truth, own = y[:labelled].astype(float), p[:labelled, 1]
        found, counted = powered(truth, own, p[:, 1].mean()), powered(truth, 0 * own, 0).estimate
        held.append(found.estimate.low <= y.mean() <= found.estimate.high)
        ratios.append((found.estimate.high - found.estimate.low) / (counted.high - counted.low))
    assert (np.mean(held) >= 0.93, np.mean(ratios) <= 1.01) == (True, True), (np.mean(held), np.mean(ratios))
    assert skill < 3 or share < 0.1 or found.worth > 2 * labelled


@pytest.mark.parametrize("skill", [0.3, 1.5, 3])
@pytest.mark.parametrize(
    ("labelled", "before", "after"),
    [
        (30, [0.5, 0.5], [0.98, 0.02]),
        (30, [0.9, 0.1], [0.5, 0.5]),
        (100, [0.98, 0.02], [0.98, 0.02]),
        (100, [0.7, 0.3], [0.4, 0.6]),
        (100, [0.2, 0.3, 0.3, 0.2], [0.6, 0.02, 0.08, 0.3]),
    ],
)
def test_a_shift_in_the_shares_is_corrected(labelled, before, after, skill):
    random, held, errors, values = np.random.default_rng(0), [], [], np.linspace(0, 1, len(after))
    for _ in range(DRAWS // 2):
        (y, p), (truth, live) = (
            predictions(random, before, labelled, skill),
            predictions(random, after, 1000, skill),
        )
        mistakes, batch = Mistakes(p, y, np.arange(labelled)), Batch(1000, live.mean(axis=0))
        found = [*mistakes.shares(batch), mistakes.mean(batch, values)]
        true = [*np.bincount(truth, minlength=len(after)) / 1000, values[truth].mean()]
        held.append([own.low <= share <= own.high for own, share in zip(found, true)])
        errors.append(abs(found[0].value - true[0]))
    assert np.mean(held, axis=0).min() >= 0.93
    assert skill < 1 or np.mean(errors) < 0.12
