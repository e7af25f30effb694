"""Judges how unlike the examples an input is. `novelty_fit.py` fits the score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax

from quadcal.arrays import Bools, Floats, Ints
from quadcal.methods.blocks import SCORES

# About this share of inputs like the estimate set's are flagged by mistake.
FALSE_ALARMS = 0.03
_NEIGHBOURS = 3
# A reference's say in the vote falls by a factor of e as its cosine falls by this much.
_VOTE_WIDTH = 0.07
_SAME_TEXT = 0.999
# A stored vector is forgotten if it is this close to an input's. A model's features vary a little with the
# batch, but scores are so few that only an exact match means anything.
_FORGOTTEN, _FORGOTTEN_SCORES = 0.995, 1 - 1e-6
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

    novelty: Floats  # It is NaN where it is unknown.
    in_scope: Floats  # This is the chance that the input has one of the labels, or 1 if that is unknown.

    @property
    def atypical(self) -> Bools:
        return self.novelty > 1 - FALSE_ALARMS

    def take(self, rows: Bools | Sequence[int]) -> "Judgements":
        return Judgements(self.novelty[rows], self.in_scope[rows])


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
            found[2] = found[0] - _distance(marked, _NEIGHBOURS)
            found[3] = np.log(_votes(marked, cosines).sum(axis=1))
        if len(self.pool):
            pool = vectors @ self.pool.T
            pool[pool > _SAME_TEXT] = -1  # Being in the pool must not make a text more novel.
            found[4:] = found[0] - _distance(pool, _NEIGHBOURS), _votes(pool, cosines) @ self.pool_novelty
        return found.T


@dataclass(frozen=True)
class Reach:
    """Raises the score of an input that is farther from the examples than nearly all are from one another.

    The landscape compares directions, and high confidence lowers the score. So its signals alone miss many
    texts on another subject, which a method may label with great confidence.
    """

    references: Floats  # These are examples' features as the model gave them.
    radius: float
    width: float  # Most of the rise takes place within this distance beyond the radius.
    height: float

    def rise(self, distances: Floats) -> Floats:
        return self.height * np.tanh(np.maximum(distances - self.radius, 0) / self.width)

    def distances(self, X: Floats, skipped: Bools | bool = False) -> Floats:
        """Return each row's mean distance to its nearest references, apart from the `skipped` pairs."""
        distances = np.where(skipped, np.inf, cdist(X, self.references))
        return np.sort(distances, axis=1)[:, :_NEIGHBOURS].mean(axis=1)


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

    def take(self, measured: Bools, marked: Bools) -> Self:
        """Keep the rows of two masks, one over the held-out rows and one over the marked rows."""
        scores = self.scores[np.append(measured, marked)]
        return replace(
            self, scores=scores, probabilities=self.probabilities[marked], groups=self.groups[marked]
        )


@dataclass(frozen=True)
class Novelty:
    """Scores how unlike the examples an input is, and ranks that score among the examples' own."""

    block: str
    rows: int  # This many distinct random examples say what is usual.
    landscape: Landscape
    weights: Floats  # The score is the sum of the signals with these weights, and of the reach's rise.
    reach: Reach
    usual: Floats  # These are the sorted out-of-fold scores of examples that are in scope.
    scope: Scope | None = None

    def judge(self, X: Floats, probabilities: Floats) -> Judgements:
        """Judge rows by their features, and by their probabilities before any priors."""
        scores = self.landscape.signals(X, probabilities.max(axis=1)) @ self.weights
        scores += self.reach.rise(self.reach.distances(X))
        inside = self.scope.chance_inside(scores) if self.scope else np.ones(len(X))
        return Judgements(rank_among(scores, self.usual), inside)

    def forgetting(self, X: Floats) -> Self | None:
        """Return the detector without its vectors of these rows, or None if that leaves it no example."""
        old, limit = self.landscape, _FORGOTTEN_SCORES if self.block == SCORES else _FORGOTTEN
        undamped = old.space.undamped(X)
        damped = old.space.damped(undamped)

        def others(stored: Floats, vectors: Floats) -> Bools:
            return (stored @ vectors.T).max(axis=1, initial=0) < limit

        examples, pool = others(old.undamped, undamped), others(old.pool, damped)
        landscape = replace(
            old,
            means=old.means[others(old.means, damped)],  # A label's mean is its example, if it has only one.
            undamped=old.undamped[examples],
            duals=old.duals[examples] if len(old.duals) else old.duals,
            marked=old.marked[others(old.marked, damped)],
            pool=old.pool[pool],
            pool_novelty=old.pool_novelty[pool],
        )
        references = self.reach.references[others(old.space.undamped(self.reach.references), undamped)]
        if not (examples.any() and len(landscape.means) and len(references)):
            return None
        return replace(self, landscape=landscape, reach=replace(self.reach, references=references))


def rank_among(scores: Floats, usual: Floats) -> Floats:
    """Return the share of the sorted `usual` scores below each score. It keeps rising beyond both ends."""
    share = 1 / (len(usual) + 1)
    inside = np.interp(scores, usual, share * np.arange(1, len(usual) + 1))
    above, below = np.maximum([scores - usual[-1], usual[0] - scores], 0) / (usual.std() or 1)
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
