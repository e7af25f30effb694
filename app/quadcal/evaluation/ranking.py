"""Measures whether another method, or more labels, would do better."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from quadcal.arrays import Floats, Ints
from quadcal.evaluation.crossval import Sample, Split, held_out
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.measures import accuracy
from quadcal.evaluation.report import CurvePoint, LearningCurve, Report, Standing
from quadcal.evaluation.sampling import stratified
from quadcal.methods.base import Method
from quadcal.methods.registry import METHODS
from quadcal.settings import Profile

# Ranking fits every method on every fold, so a large estimate set is sampled for it.
MAX_RANKED_ROWS = 1000
_FRACTIONS = (0.25, 0.5)


class Folds(NamedTuple):
    """Holds the rows and the splits on which methods are compared, and any class shares of traffic."""

    sample: Sample
    splits: Sequence[Split]
    priors: Floats | None

    def held_out(self, method: Method) -> HeldOut:
        return held_out(method, self.sample, self.splits, self.priors)

    def merged(self, count: int) -> "Folds":
        """Join the splits into at most `count`, which hold out the same rows and so need fewer fits."""
        parts = (zip(*self.splits[start::count]) for start in range(min(count, len(self.splits))))
        splits = [(reduce(np.intersect1d, trains), np.concatenate(helds)) for trains, helds in parts]
        return self._replace(splits=splits)

    def first(self) -> "Folds":
        """Keep only the first split that holds out a row to measure."""
        return self._replace(splits=[next(own for own in self.splits if self.sample.measured[own[1]].any())])

    def reduced(self) -> "Folds":
        """Keep only one split, with fewer rows, if there are too many to fit again and again."""
        if len(self.splits[0][0]) <= MAX_RANKED_ROWS:
            return self
        sample, [(train, held)] = self.sample, self.first().splits
        train, held = _subsample(sample, train, MAX_RANKED_ROWS), held[sample.measured[held]]
        rows = np.concatenate([train, held[: 2 * MAX_RANKED_ROWS]])
        split = np.arange(len(train)), np.arange(len(train), len(rows))
        return Folds(sample.take(rows), [split], self.priors)


def add_comparisons(
    report: Report,
    method: Method,
    profile: Profile,
    result: HeldOut,
    folds: Folds,
    scored: Sample | None = None,
    has_rivals: bool = True,
) -> None:
    """Add the ranking of methods and the learning curve. `result` is from `method` on `folds`.

    If only some of the sample has label scores, the methods are ranked on that part, which is `scored`.
    """
    background = getattr(method, "background", None)
    alone = clone(method).set_params(background=None) if background else method
    if scored is None and has_rivals:
        report.methods = rank(alone, result, folds, profile)
    elif scored and scored.measured.any():
        report.methods = rank(alone, None, Folds(scored, scored.splits(most=3), folds.priors), profile)
    if method.needs == "labels":
        report.learning_curve = learning_curve(alone, result, folds)
        report.learning_curve.points[-1].rows += background.rows if background else 0
        if report.learning_curve.more_labels_help:
            report.advice.append("More labels would probably help, since accuracy is still rising with them.")


def rank(method: Method, result: HeldOut | None, folds: Folds, profile: Profile) -> list[Standing]:
    """Rank the methods that need no further model call, best first. `result` is from `method` on `folds`."""
    ranked, blocks = folds.reduced(), folds.sample.blocks
    results = {method.name: result if result and ranked is folds else ranked.held_out(method)}
    for name, other in METHODS.items():
        if name not in results and other.ranked and other().can_fit(blocks):
            results[name] = ranked.held_out(other().for_profile(profile, blocks))
    standings = [
        Standing(method=name, accuracy=accuracy(r), log_loss=_log_loss(r)) for name, r in results.items()
    ]
    return sorted(standings, key=lambda each: (-round(each.accuracy.value, 9), each.log_loss))


def learning_curve(method: Method, result: HeldOut, folds: Folds) -> LearningCurve:
    """Measure `method` on a quarter, a half and all of each split's labelled training rows."""
    sample, splits = folds.sample, folds.splits
    points, results = [], []
    labelled = np.mean([np.sum(sample.y[train] >= 0) for train, _ in splits])
    # Half of the rows are enough to draw the smaller training sets from, so two folds serve for them.
    halves = folds.merged(2 if len(splits) % 2 == 0 else 3).splits
    for fraction in (*[0] * bool(method.uses_some_labels and (sample.y < 0).any()), *_FRACTIONS, 1):
        size = round(fraction * labelled)
        smaller = [(_with_fewer_labels(sample, train, size), held) for train, held in halves]
        results.append(result if fraction == 1 else held_out(method, sample, smaller, folds.priors))
        right = np.average(results[-1].right, weights=result.weights)
        points.append(CurvePoint(rows=size, accuracy=right, log_loss=_log_loss(results[-1])))
    savings = results[-2].log_losses - result.log_losses
    return LearningCurve(points=points, more_labels_help=result.design.clearly_positive(savings))


def _with_fewer_labels(sample: Sample, rows: Ints, size: int) -> Ints:
    labelled, unlabelled = rows[sample.y[rows] >= 0], rows[sample.y[rows] < 0]
    return np.append(_subsample(sample, labelled, size), unlabelled)


def _subsample(sample: Sample, rows: Ints, size: int) -> Ints:
    return rows[stratified(sample.y[rows], size)]


def _log_loss(result: HeldOut) -> float:
    return float(np.average(result.log_losses, weights=result.weights))
