"""Measures whether another method, or more labels, would do better."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from sklearn.base import clone

from quadcal.arrays import Floats, Ints
from quadcal.evaluation.crossval import Sample, Split, held_out
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.measures import accuracy
from quadcal.evaluation.metrics import log_losses
from quadcal.evaluation.report import CurvePoint, LearningCurve, Report, Standing
from quadcal.evaluation.sampling import stratified
from quadcal.methods.base import Method
from quadcal.methods.registry import METHODS
from quadcal.settings import Profile

# Ranking fits every method on every fold, so a large estimate set is sampled for it.
MAX_RANKED_ROWS = 1000
_FRACTIONS = (0.25, 0.5)


def add_comparisons(
    report: Report,
    method: Method,
    profile: Profile,
    result: HeldOut,
    sample: Sample,
    splits: Sequence[Split],
    priors: Floats | None,
    scored: Sample | None = None,
    has_rivals: bool = True,
) -> None:
    """Add the ranking of methods and the learning curve. `result` is from `method` on `splits`.

    If only some of the sample has label scores, the methods are ranked on that part, which is `scored`.
    """
    background = getattr(method, "background", None)
    alone = clone(method).set_params(background=None) if background else method
    if scored is None and has_rivals:
        report.methods = rank(alone, result, sample, splits, priors, profile)
    elif scored and scored.measured.any():
        report.methods = rank(alone, None, scored, scored.splits(most=3), priors, profile)
    if method.needs == "labels":
        report.learning_curve = learning_curve(alone, result, sample, splits, priors)
        report.learning_curve.points[-1].rows += background.rows if background else 0
        if report.learning_curve.more_labels_help:
            report.advice.append("More labels would probably help, as the learning curve shows.")


def rank(
    method: Method,
    result: HeldOut | None,
    sample: Sample,
    splits: Sequence[Split],
    priors: Floats | None,
    profile: Profile,
) -> list[Standing]:
    """Rank the methods that need no further model call, best first. `result` is from `method` on `splits`."""
    if len(splits[0][0]) > MAX_RANKED_ROWS:
        (sample, splits), result = reduced_sample(sample, splits), None
    results = {method.name: result or held_out(method, sample, splits, priors)}
    for name, other in METHODS.items():
        if name not in results and other.ranked and other().can_fit(sample.blocks):
            results[name] = held_out(other().for_profile(profile, sample.blocks), sample, splits, priors)
    standings = [
        Standing(method=name, accuracy=accuracy(r), log_loss=_log_loss(r)) for name, r in results.items()
    ]
    return sorted(standings, key=lambda each: (-round(each.accuracy.value, 9), each.log_loss))


def learning_curve(
    method: Method, result: HeldOut, sample: Sample, splits: Sequence[Split], priors: Floats | None
) -> LearningCurve:
    """Measure `method` on a quarter, a half and all of each split's labelled training rows."""
    points, results = [], []
    labelled = np.mean([np.sum(sample.y[train] >= 0) for train, _ in splits])
    # Half of the rows are enough to draw the smaller training sets from, so two folds serve for them.
    halves = merged_splits(splits, 2 if len(splits) % 2 == 0 else 3)
    for fraction in (*[0] * bool(method.uses_some_labels and (sample.y < 0).any()), *_FRACTIONS, 1):
        size = round(fraction * labelled)
        smaller = [(_with_fewer_labels(sample, train, size), held) for train, held in halves]
        results.append(result if fraction == 1 else held_out(method, sample, smaller, priors))
        points.append(
            CurvePoint(
                rows=size,
                accuracy=np.average(results[-1].right, weights=result.weights),
                log_loss=_log_loss(results[-1]),
            )
        )
    savings = _losses(results[-2]) - _losses(result)
    return LearningCurve(points=points, more_labels_help=result.design.clearly_positive(savings))


def merged_splits(splits: Sequence[Split], count: int) -> list[Split]:
    """Join the splits into at most `count`, which hold out the same rows and so need fewer fits."""
    parts = (zip(*splits[start::count]) for start in range(min(count, len(splits))))
    return [(reduce(np.intersect1d, trains), np.concatenate(helds)) for trains, helds in parts]


def _with_fewer_labels(sample: Sample, rows: Ints, size: int) -> Ints:
    labelled, unlabelled = rows[sample.y[rows] >= 0], rows[sample.y[rows] < 0]
    return np.append(_subsample(sample, labelled, size), unlabelled)


def _subsample(sample: Sample, rows: Ints, size: int) -> Ints:
    return rows[stratified(sample.y[rows], size)]


def reduced_sample(sample: Sample, splits: Sequence[Split]) -> tuple[Sample, list[Split]]:
    """Return only one split, with fewer rows."""
    train, held = next(split for split in splits if sample.measured[split[1]].any())
    train, held = _subsample(sample, train, MAX_RANKED_ROWS), held[sample.measured[held]]
    rows = np.concatenate([train, held[: 2 * MAX_RANKED_ROWS]])
    return sample.take(rows), [(np.arange(len(train)), np.arange(len(train), len(rows)))]


def _losses(result: HeldOut) -> Floats:
    return log_losses(result.probabilities, result.y)


def _log_loss(result: HeldOut) -> float:
    return float(np.average(_losses(result), weights=result.weights))
