"""Traces each label's precision against its recall, and bounds the precision that a threshold gives."""

import numpy as np
from pydantic import BaseModel, Field

from quadcal.evaluation.heldout import HeldOut, sequential_bounds
from quadcal.evaluation.priors import effective_rows

# The curves of one report have at most this many points each, and about this many in all.
_MAX_POINTS, _MIN_POINTS, _REPORT_POINTS = 50, 5, 2500
_THRESHOLDS = 20


class PrecisionRecall(BaseModel):
    threshold: float = Field(description="The label is given where its probability reaches this.")
    precision: float
    recall: float


def precision_recall(result: HeldOut, labels: int) -> list[PrecisionRecall]:
    """Return the curve of one `HeldOut.of_label` by rising threshold, for a report of that many labels."""
    order = np.argsort(-result.probabilities[:, 1], kind="stable")
    scores, weights, positive = result.probabilities[order, 1], result.weights[order], result.y[order] == 1
    # Recall changes only at a positive row. Rows with equal scores pass a threshold together.
    ends = np.unique(np.searchsorted(-scores, -scores[positive], side="right")) - 1
    count = min(int(np.clip(_REPORT_POINTS // labels, _MIN_POINTS, _MAX_POINTS)), len(ends))
    hits, given = np.cumsum(weights * positive), np.cumsum(weights)
    return [
        PrecisionRecall(
            threshold=scores[end],
            precision=round(hits[end] / given[end], 4),
            recall=round(hits[end] / hits[-1], 4),
        )
        for end in ends[np.linspace(len(ends) - 1, 0, count).round().astype(int)]
    ]


def precision_bounds(result: HeldOut) -> list[tuple[float, float]]:
    """Return rising thresholds for a label's `HeldOut.of_label`, each with the precision that it assures.

    For any one target, the thresholds whose bound reaches it all meet it, with the confidence of `max_error`.
    """
    scores, wrong, weights = result.probabilities[:, 1], result.y != 1, result.weights
    if wrong.all():
        return []
    # Under priors, a false alarm may stand for far more traffic than a hit, even if none was seen. So the
    # bound is on rows, with false alarms counted in units of the heaviest, and is then weighted.
    heaviest = weights[wrong].max(initial=0) or 1.0
    ratio = heaviest / weights[~wrong].min()
    # The thresholds are spread over the rows where the label is plausible, and depend on no row's label.
    chances = scores / np.maximum(scores + (1 - scores) / ratio, 1e-300)
    likeliest = np.sort(scores)[-int(np.ceil(2 * chances.sum() + 1)) :]
    thresholds = np.unique(np.quantile(likeliest, np.arange(_THRESHOLDS) / _THRESHOLDS, method="lower"))[::-1]
    errors, expected, rows = np.empty((3, len(thresholds)))
    for index, threshold in enumerate(thresholds):
        kept = scores >= threshold
        counts = np.where(wrong, weights / heaviest, 1)[kept]
        distinct = effective_rows(np.ones(len(counts)), result.groups[kept]) / len(counts)
        rows[index], errors[index] = distinct * counts.sum(), distinct * counts[wrong[kept]].sum()
        expected[index] = rows[index] * np.mean(1 - chances[kept])
    rates = sequential_bounds(errors, expected, rows)
    precisions = (1 - rates) / (1 - rates + ratio * rates)
    return list(zip(thresholds.tolist(), precisions.tolist()))[::-1]
