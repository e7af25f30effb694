"""Detects drift by comparing live predictions with the estimate set's out-of-fold predictions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field
from scipy.special import betainc, chdtrc, ndtr

from quadcal.arrays import Floats
from quadcal.evaluation.estimate import Estimate
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.label_space import LabelSpace
from quadcal.evaluation.novelty import FALSE_ALARMS
from quadcal.evaluation.priors import effective_rows
from quadcal.evaluation.shares import Batch, Mistakes, independent_mistakes, independent_shares

MIN_PREDICTIONS = 30
# A change counts if it is this unlikely by chance, and also larger than those between two fits of one task.
_MAX_P_VALUE = 0.005
_MIN_DISTANCE, _MIN_CONFIDENCE, _MIN_ATYPICAL = 0.15, 0.08, 0.1
_MIN_HALVING = 0.1


class Counts(NamedTuple):
    """Holds totals for each label, summed over the predictions of that label, and then one more.

    A multilabel task has all of its predictions in that last total, and only their number for each label.
    """

    predictions: Floats
    confidence: Floats
    judged: Floats
    atypical: Floats


class Signal(BaseModel):
    live: float | None = Field(default=None, description="Null before any prediction.")
    expected: float | None = Field(default=None, description="Null if the fit had no labels.")
    drifted: bool = False


class LabelShares(BaseModel):
    live: dict[str, float] | None = None
    expected: dict[str, float] | None = None
    corrected: dict[str, Estimate] | None = Field(
        default=None, description="The true shares, if the traffic differs from the examples only in those."
    )
    distance: float | None = Field(
        default=None,
        description="The share of traffic that has changed label. For a multilabel task, the largest change "
        "in one label's share.",
    )
    drifted: bool = False


class Drift(BaseModel):
    n_predictions: int
    drifted: bool = Field(description="Any of the three has moved by more than chance explains.")
    label_shares: LabelShares
    confidence: Signal
    atypical_rate: Signal


def measure(
    counts: Counts, baseline: HeldOut | None, labels: Sequence[str], references: int, space: LabelSpace
) -> Drift:
    """Test the traffic for drift. `references` is how many examples set the `atypical` threshold."""
    found = counts.predictions[:-1]
    total = found.sum() if space.exclusive else counts.predictions[-1]
    shares = LabelShares(live=dict(zip(labels, (found / total).tolist())) if total else None)
    if baseline is not None:
        expected = np.average(space.given(baseline.probabilities), axis=0, weights=baseline.weights)
        shares.expected = dict(zip(labels, expected.tolist()))
        if total:
            test = _test_together if space.exclusive else _test_each
            shares.distance, shares.drifted = test(found / total, expected, total, *_sizes(total, baseline))
            corrected, has_moved = _corrected(Batch(total, found / total), baseline, space)
            shares.corrected = dict(zip(labels, corrected))
            shares.drifted |= has_moved
    return _with_other_signals(shares, counts, total, baseline, references)


def _corrected(batch: Batch, baseline: HeldOut, space: LabelSpace) -> tuple[list[Estimate], bool]:
    """Return the labels' shares without the classifier's mistakes, and whether any of them has drifted."""
    given, y = space.given(baseline.probabilities).astype(float), baseline.y
    if space.exclusive:
        found, y = Mistakes(given, y, baseline.groups).shares(batch), y[:, None] == np.arange(given.shape[1])
    else:
        found = independent_shares(independent_mistakes(given, y, baseline.groups), batch)
    before = np.average(y, axis=0, weights=baseline.weights)
    rows, size = _sizes(batch.rows, baseline)
    answered = np.average(given, axis=0, weights=baseline.weights)
    p_values = _p_values(batch.mean, answered, batch.rows, rows, size)
    return found, any(
        _is_drift(batch.rows, p_value, _is_large(own, old))
        for own, old, p_value in zip(found, before, p_values)
    )


def _is_large(share: Estimate, before: float) -> bool:
    """Return whether the share has clearly moved far, or has halved or doubled by a tenth of all traffic."""
    low, high = sorted([share.value, before])
    is_far = high - low >= (_MIN_HALVING if high >= 2 * low else _MIN_DISTANCE)
    return is_far and not share.low <= before <= share.high


def _p_values(live: Floats, expected: Floats, total: float, rows: float, size: float) -> Floats:
    """Test each label's predicted share for a change, allowing for the number of labels."""
    pooled = (total * live + rows * expected) / (total + rows)
    spreads = np.sqrt(np.maximum(pooled * (1 - pooled), 1 / rows) / size)
    return 2 * len(live) * ndtr(-np.abs(live - expected) / spreads)


def _test_together(
    live: Floats, expected: Floats, total: float, rows: float, size: float
) -> tuple[float, bool]:
    """Return the share of traffic that has changed label, and whether a chi-squared test calls that drift."""
    pooled = (total * live + rows * expected) / (total + rows)
    distance = float(np.abs(live - expected).sum() / 2)
    seen = pooled > 0
    statistic = size * np.sum((live - expected)[seen] ** 2 / np.maximum(pooled[seen], 1 / rows))
    return distance, _is_drift(total, chdtrc(max(seen.sum() - 1, 1), statistic), distance >= _MIN_DISTANCE)


def _test_each(live: Floats, expected: Floats, total: float, rows: float, size: float) -> tuple[float, bool]:
    """Return the largest change in an independent label's share, and whether any label has drifted."""
    changes, p_values = np.abs(live - expected), _p_values(live, expected, total, rows, size)
    return float(changes.max()), any(
        _is_drift(total, p_value, change >= _MIN_DISTANCE) for change, p_value in zip(changes, p_values)
    )


def _sizes(total: float, baseline: HeldOut) -> tuple[float, float]:
    """Return the baseline's effective size, and that of its difference from the traffic: both are samples."""
    rows = effective_rows(baseline.weights, baseline.groups)
    return rows, 1 / (1 / total + 1 / rows)


def _with_other_signals(
    shares: LabelShares, counts: Counts, total: float, baseline: HeldOut | None, references: int
) -> Drift:
    confidence = Signal(live=counts.confidence.sum() / total if total else None)
    atypical = Signal(expected=FALSE_ALARMS if references else None)
    if judged := counts.judged.sum():
        atypical.live = rate = float(counts.atypical.sum() / judged)
        # The threshold is a quantile of few examples, so the rate that it gives is itself uncertain.
        size = 1 / (1 / judged + 1 / max(references, 1))
        p_value = betainc(rate * size, (1 - rate) * size + 1, FALSE_ALARMS) if rate else 1.0
        atypical.drifted = _is_drift(judged, p_value, rate - FALSE_ALARMS >= _MIN_ATYPICAL)
    if baseline is not None:
        weights = baseline.weights / baseline.weights.sum()
        highest = baseline.probabilities.max(axis=1)
        confidence.expected = mean = float(weights @ highest)
        if confidence.live is not None:
            change = abs(confidence.live - mean)
            spread = np.sqrt(weights @ (highest - mean) ** 2 / _sizes(total, baseline)[1])
            p_value = 2 * ndtr(-change / max(spread, 1e-9))
            confidence.drifted = _is_drift(total, p_value, change >= _MIN_CONFIDENCE)
    return Drift(
        n_predictions=round(total),
        drifted=shares.drifted or confidence.drifted or atypical.drifted,
        label_shares=shares,
        confidence=confidence,
        atypical_rate=atypical,
    )


def _is_drift(predictions: float, p_value: float, large: bool) -> bool:
    return bool(predictions >= MIN_PREDICTIONS and p_value < _MAX_P_VALUE and large)
