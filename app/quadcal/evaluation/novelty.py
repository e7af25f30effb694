"""Judges how unlike the examples an input is. `novelty_fit.py` fits the score."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax

from quadcal.arrays import Bools, Floats, Ints

# About this share of inputs like the estimate set's are flagged by mistake.
FALSE_ALARMS = 0.03
_MAX_REFERENCES = 500
_NEIGHBOURS = 3
# A reference's say in the vote falls by a factor of e as its cosine falls by this much.
_VOTE_WIDTH = 0.07
_SAME_TEXT = 0.999
_ROWS_AT_A_TIME = 1000

# The novelty score is a weighted sum of these signals, each scaled to unit spread among the examples.
SIGNALS = {
    "doubt in the prediction": 1.0,
    "distance from the nearest examples": 1.0,
    "distance from the nearest label": 0.9,
    "lead of the nearest marked examples": 1.0,
    "vote of the marked examples": 1.2,
    "lead of the pool's nearest texts": 1.2,
    "novelty of the pool's texts around it": 0.8,
}


class Judgements(NamedTuple):
    """Holds how unlike the examples each of some inputs is."""

    atypical: Bools
    novelty: Floats
    in_scope: Floats  # This is the chance that the input has one of the labels, or 1 if that is unknown.

    def take(self, rows: Bools | Sequence[int]) -> "Judgements":
        return Judgements(self.atypical[rows], self.novelty[rows], self.in_scope[rows])


@dataclass(frozen=True)
class Space:
    """Maps features to unit vectors, damping the directions in which examples of one label differ."""

    centre: Floats
    scale: Floats
    directions: Floats  # (columns, directions)
    damping: Floats
    # A few columns say too little by their direction alone. One more, with this value, keeps their size too.
    lift: float

    def apply(self, X: Floats) -> Floats:
        return self.damped(self.undamped(X))

    def undamped(self, X: Floats) -> Floats:
        return unit_rows(
            np.column_stack([(X - self.centre) * self.scale, np.full(len(X), self.lift, np.float32)])
        )

    def damped(self, vectors: Floats) -> Floats:
        return unit_rows(vectors - (vectors @ self.directions * self.damping) @ self.directions.T)


@dataclass(frozen=True)
class Landscape:
    """Holds what an input is compared with, all as vectors of the `space`. Only `undamped` is not damped."""

    space: Space
    means: Floats  # There is one for each label.
    undamped: Floats  # These are the examples.
    # Among many labels, neighbours overlap, and a kernel regression tells them apart better than their means.
    # These are its weights, of shape (examples, labels), or none if the labels are few.
    duals: Floats
    marked: Floats  # These examples are out of scope.
    pool: Floats
    pool_novelty: Floats  # This says how far each text of the pool is from the examples.

    @cached_property
    def examples(self) -> Floats:
        return self.space.damped(self.undamped)

    def signals(self, X: Floats, confidence: Floats) -> Floats:
        """Return a column for each of `SIGNALS`, which is higher for a more novel row."""
        starts = range(0, len(X), _ROWS_AT_A_TIME)
        parts = [self._distances(self.space.undamped(X[start : start + _ROWS_AT_A_TIME])) for start in starts]
        return np.column_stack([np.log(np.maximum(1 - confidence, 1e-6)), np.concatenate(parts)])

    def _distances(self, undamped: Floats) -> Floats:
        vectors = self.space.damped(undamped)
        cosines, found = vectors @ self.examples.T, np.zeros((len(SIGNALS) - 1, len(vectors)))
        found[:2] = _distance(cosines, _NEIGHBOURS), _distance(vectors @ self.means.T, 1)
        if len(self.duals):
            found[1] = 1 - (kernel(undamped, self.undamped) @ self.duals).max(axis=1)
        if len(self.marked):
            marked = vectors @ self.marked.T
            found[2:4] = (
                found[0] - _distance(marked, _NEIGHBOURS),
                np.log(_votes(marked, cosines).sum(axis=1)),
            )
        if len(self.pool):
            pool = vectors @ self.pool.T
            pool[pool > _SAME_TEXT] = -1  # Being in the pool must not make a text more novel.
            found[4:] = found[0] - _distance(pool, _NEIGHBOURS), _votes(pool, cosines) @ self.pool_novelty
        return found.T


@dataclass(frozen=True)
class Scope:
    """Holds what abstention needs to allow for inputs that are out of scope. All of it is out of fold."""

    slope: float  # These two turn a score into the log-odds of being out of scope.
    offset: float
    scores: Floats  # These are for the calibrator's held-out rows, and then for the marked ones.
    probabilities: Floats  # The rest is for the marked rows that were drawn at random.
    groups: Ints

    def chance_inside(self, scores: Floats) -> Floats:
        return expit(-self.slope * scores - self.offset)


@dataclass(frozen=True)
class NoveltyScore:
    landscape: Landscape
    weights: Floats  # The score is the sum of the signals with these weights.
    usual: Floats  # These are the sorted out-of-fold scores of examples that are in scope.
    scope: Scope | None = None


@dataclass(frozen=True)
class Novelty:
    """Flags an input that is farther from its nearest examples than nearly all examples are from theirs."""

    block: str
    references: Floats
    threshold: float
    rows: int  # This many random rows set the threshold.
    score: NoveltyScore | None = None  # Versions before format 5 have none, and are judged by the distance.

    @classmethod
    def fit(cls, block: str, X: Floats, groups: Ints, random: Bools) -> Self | None:
        """Fit on rows in random order. Return None if there are too few distinct `random` rows.

        Selected rows are references too, so that inputs like them are no longer flagged.
        """
        drawn, selected = (
            rows[np.sort(np.unique(groups[rows], return_index=True)[1])]
            for rows in (np.flatnonzero(random), np.flatnonzero(~np.isin(groups, groups[random])))
        )
        selected = selected[: max(_MAX_REFERENCES - len(drawn), _MAX_REFERENCES // 3)]
        drawn = drawn[: _MAX_REFERENCES - len(selected)]
        if len(drawn) <= _NEIGHBOURS + 1:
            return None
        references = X[np.concatenate([drawn, selected])]
        # Each example's nearest reference is itself.
        distances = np.sort(np.sort(cdist(X[drawn], references), axis=1)[:, 1 : _NEIGHBOURS + 1].mean(axis=1))
        rank = min(int(np.ceil((len(drawn) + 1) * (1 - FALSE_ALARMS))), len(drawn))
        return cls(block, references, float(distances[rank - 1]), len(drawn))

    @property
    def scope(self) -> Scope | None:
        return self.score.scope if self.score else None

    def atypical(self, X: Floats) -> Bools:
        return self._distances(X) > self.threshold

    def judge(self, X: Floats, probabilities: Floats) -> Judgements:
        """Judge rows by their features, and by their probabilities before any priors."""
        distances = self._distances(X)
        inside: Floats = np.ones(len(X))
        if score := self.score:
            scores = score.landscape.signals(X, probabilities.max(axis=1)) @ score.weights
            inside = score.scope.chance_inside(scores) if score.scope else inside
            novelty = rank_among(scores, score.usual)
        else:
            novelty = rank_among(distances, self._usual_distances)
        return Judgements(distances > self.threshold, novelty, inside)

    def _distances(self, X: Floats, skipped: int = 0) -> Floats:
        return np.sort(cdist(X, self.references), axis=1)[:, skipped : skipped + _NEIGHBOURS].mean(axis=1)

    @cached_property
    def _usual_distances(self) -> Floats:
        return np.sort(self._distances(self.references[: self.rows], skipped=1))


def rank_among(scores: Floats, usual: Floats) -> Floats:
    """Return the share of the sorted `usual` scores below each score. It keeps rising beyond both ends."""
    share = 1 / (len(usual) + 1)
    inside = np.interp(scores, usual, share * np.arange(1, len(usual) + 1))
    above, below = (
        np.maximum(gap, 0) / (usual.std() or 1) for gap in (scores - usual[-1], usual[0] - scores)
    )
    return inside + share * (above / (1 + above) - below / (1 + below))


def kernel(vectors: Floats, others: Floats) -> Floats:
    """Return the Gaussian kernel between unit vectors."""
    return np.exp(2 * (vectors @ others.T - 1))


def unit_rows(X: Floats) -> Floats:
    X = X.astype(np.float32)
    return X / np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-12)


def _distance(cosines: Floats, count: int) -> Floats:
    """Return the mean distance to the nearest unit vectors."""
    nearest = np.partition(cosines, -(count := min(count, cosines.shape[1])), axis=1)[:, -count:]
    return np.sqrt(np.maximum(2 - 2 * nearest, 0)).mean(axis=1)


def _votes(cosines: Floats, rivals: Floats) -> Floats:
    return softmax(np.hstack([cosines, rivals]) / _VOTE_WIDTH, axis=1)[:, : cosines.shape[1]]
