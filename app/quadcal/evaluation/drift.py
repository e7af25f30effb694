"""Live predictions against those that the estimate set gave out of fold."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field
from scipy.special import betainc, chdtrc, ndtr

from quadcal.arrays import Floats
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.novelty import FALSE_ALARMS
from quadcal.evaluation.priors import effective_rows

MIN_PREDICTIONS = 30
# A change counts if it is this unlikely by chance, and also larger than those between two fits of one task.
_CHANCE = 0.005
_LEAST_DISTANCE, _LEAST_CONFIDENCE, _LEAST_ATYPICAL = 0.15, 0.08, 0.1


class Counts(NamedTuple):
    """Each is a sum for every label, over the predictions of that label."""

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
    distance: float | None = Field(default=None, description="The share of traffic that has changed label.")
    drifted: bool = False


class Drift(BaseModel):
    n_predictions: int
    drifted: bool = Field(description="Any of the three has moved by more than chance explains.")
    label_shares: LabelShares
    confidence: Signal
    atypical_rate: Signal


def measure(counts: Counts, known: HeldOut | None, labels: Sequence[str], references: int) -> Drift:
    """`references` is how many examples the threshold for `atypical` was set on."""
    total, judged = counts.predictions.sum(), counts.judged.sum()
    shares, confidence, atypical = (
        LabelShares(),
        Signal(),
        Signal(expected=FALSE_ALARMS if references else None),
    )
    if total:
        live = counts.predictions / total
        shares.live, confidence.live = (
            dict(zip(labels, live.tolist())),
            float(counts.confidence.sum() / total),
        )
    if judged:
        atypical.live = rate = float(counts.atypical.sum() / judged)
        # The threshold is a quantile of few examples, so the rate that it gives is itself uncertain.
        size = 1 / (1 / judged + 1 / max(references, 1))
        chance = betainc(rate * size, (1 - rate) * size + 1, FALSE_ALARMS) if rate else 1.0
        atypical.drifted = _counts(judged, chance, rate - FALSE_ALARMS >= _LEAST_ATYPICAL)
    if known is not None:
        weights = known.weights / known.weights.sum()
        usual = np.bincount(known.probabilities.argmax(axis=1), weights, len(labels))
        mean = float(weights @ known.confidence)
        shares.expected, confidence.expected = dict(zip(labels, usual.tolist())), mean
        if confidence.live is not None:
            # Both sides are samples.
            rows = effective_rows(known.weights, known.groups)
            size, pooled = 1 / (1 / total + 1 / rows), (total * live + rows * usual) / (total + rows)
            seen = pooled > 0
            statistic = size * np.sum((live - usual)[seen] ** 2 / np.maximum(pooled[seen], 1 / rows))
            shares.distance = float(np.abs(live - usual).sum() / 2)
            shares.drifted = _counts(
                total, chdtrc(max(seen.sum() - 1, 1), statistic), shares.distance >= _LEAST_DISTANCE
            )
            moved, spread = (
                abs(confidence.live - mean),
                np.sqrt(weights @ (known.confidence - mean) ** 2 / size),
            )
            confidence.drifted = _counts(
                total, 2 * ndtr(-moved / max(spread, 1e-9)), moved >= _LEAST_CONFIDENCE
            )
    return Drift(
        n_predictions=round(total),
        drifted=shares.drifted or confidence.drifted or atypical.drifted,
        label_shares=shares,
        confidence=confidence,
        atypical_rate=atypical,
    )


def _counts(predictions: float, chance: float, large: bool) -> bool:
    return bool(predictions >= MIN_PREDICTIONS and chance < _CHANCE and large)
