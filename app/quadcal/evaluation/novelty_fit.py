"""Fits the novelty score, whose signals are weighed and ranked on rows that were held out from it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import expit, logit
from sklearn.utils.extmath import randomized_svd

from quadcal.arrays import Bools, Floats, Ints
from quadcal.evaluation.novelty import SIGNALS, Landscape, NoveltyScore, Scope, Space, kernel
from quadcal.methods.folds import folds

# This many of the examples, of the marked examples and of the pool's texts are kept.
MAX_REFERENCES = 2000
# The labels' means come from this many examples.
_MAX_ROWS = 10_000
_MAX_USUAL = 500
_FEW_COLUMNS, _MANY_LABELS, _RIDGE = 64, 32, 0.1
_DIRECTIONS = 128
# The covariance within the labels is shrunk this far towards a sphere.
_SHRINKAGE = 0.5
_FOLDS = 10


class Examples(NamedTuple):
    """Holds rows in random order, as the novelty score sees them."""

    X: Floats
    y: Ints  # Rows with the same number are expected to be alike.
    groups: Ints
    measured: Bools  # These rows are a sample of traffic.
    probabilities: Floats | None  # These are for the measured rows, from fits that did not see them.


def fit_score(inside: Examples, marked: Examples | None, pool: Floats | None) -> NoveltyScore:
    """Fit on the examples, those that are `marked` as out of scope, and unlabelled texts."""
    parts = [inside, *([marked] if marked else [])]
    X, groups, measured = (
        np.concatenate([getattr(own, key) for own in parts]) for key in ("X", "groups", "measured")
    )
    is_marked = np.arange(len(X)) >= len(inside.X)
    y = np.append(inside.y, np.full(is_marked.sum(), inside.y.max() + 1))
    confidence = np.zeros(len(X))
    if inside.probabilities is not None:
        confidence[measured] = np.concatenate(
            [own.probabilities.max(axis=1) for own in parts if own.probabilities is not None]
        )

    def landscape(rows: Ints) -> Landscape:
        kept, others = rows[~is_marked[rows]][:_MAX_ROWS], rows[is_marked[rows]][:MAX_REFERENCES]
        return _landscape(X[kept], y[kept], X[others], X[:0] if pool is None else pool[:MAX_REFERENCES])

    # Abstention needs the score of every measured row, but ranking needs only a sample of them.
    measured &= bool(marked) | (np.cumsum(measured) <= MAX_REFERENCES)
    signals = np.zeros((len(X), len(SIGNALS)))
    for train, held in folds(y, groups, _FOLDS if len(X) <= 500 else _FOLDS // 2):
        if len(held := held[measured[held]]) and not is_marked[train].all():
            signals[held] = landscape(train).signals(X[held], confidence[held])
    signals, outside = signals[measured], is_marked[measured]
    spreads = signals[~outside].std(axis=0)
    weights = np.divide([*SIGNALS.values()], spreads, out=np.zeros(len(spreads)), where=spreads > 1e-6)
    if marked and len(np.unique(marked.groups)) < 2:  # A fold without the one marked row knows nothing of it.
        weights[3:5] = 0
    scores = signals @ weights
    usual = np.quantile(scores[~outside], np.linspace(0, 1, min(np.sum(~outside), _MAX_USUAL)))
    score = NoveltyScore(landscape(np.arange(len(X))), weights, usual)
    if not (marked and marked.probabilities is not None and outside.any()):
        return score
    scope = Scope(*_log_odds(scores, outside), scores, marked.probabilities, marked.groups[marked.measured])
    return replace(score, scope=scope)


def _landscape(X: Floats, y: Ints, marked: Floats, pool: Floats) -> Landscape:
    centre, spread = X.mean(axis=0, dtype=np.float32), X.std(axis=0, dtype=np.float32)
    scale = 1 / np.maximum(spread, 0.01 * spread.mean() or 1)
    lift = 2 * float(np.sqrt(X.shape[1])) if X.shape[1] < _FEW_COLUMNS else 0.0
    space = Space(centre, scale, np.empty(0), np.empty(0), lift)
    vectors, classes = space.undamped(X), np.unique(y, return_inverse=True)[1]
    members = csr_array((np.ones(len(y), np.float32), (classes, np.arange(len(y)))))
    means, examples = members @ vectors / members.sum(axis=1)[:, None], vectors[:MAX_REFERENCES]
    residuals = examples - means[classes[:MAX_REFERENCES]]
    _, values, directions = randomized_svd(
        residuals, min(_DIRECTIONS, *residuals.shape), n_iter=2, random_state=0
    )
    sphere = _SHRINKAGE * float(np.sum(residuals**2)) / residuals.shape[1] + 1e-12
    space = replace(
        space, directions=directions.T, damping=1 - np.sqrt(sphere / ((1 - _SHRINKAGE) * values**2 + sphere))
    )
    duals: Floats = np.empty(0)
    if len(means) > _MANY_LABELS:
        gram = kernel(examples, examples) + _RIDGE * np.eye(len(examples), dtype=np.float32)
        duals = np.linalg.solve(gram, np.eye(len(means), dtype=np.float32)[classes[:MAX_REFERENCES]])
    found = Landscape(
        space, space.damped(means), examples, duals, space.apply(marked), vectors[:0], np.empty(0)
    )
    if not len(pool):
        return found
    # The examples vote zero, as does a text of the pool that is a little nearer to them than most.
    distances = found.signals(pool, np.zeros(len(pool)))[:, 1:3].sum(axis=1)
    return replace(found, pool=space.apply(pool), pool_novelty=distances - np.quantile(distances, 0.35))


def _log_odds(scores: Floats, is_marked: Bools) -> tuple[float, float]:
    """Return the slope and the offset of a logistic regression, whose weak prior keeps the slope positive."""
    centre, spread = scores.mean(), scores.std() or 1.0
    standard = (scores - centre) / spread

    def loss(point: Floats) -> tuple[float, Floats]:
        logits, pull = point[0] * standard + point[1], (point[0] - 2) / 4
        errors = expit(logits) - is_marked
        value = np.logaddexp(0, np.where(is_marked, -logits, logits)).sum() + 2 * pull**2
        return value, np.array([errors @ standard + pull, errors.sum()])

    slope, offset = minimize(loss, [2, logit(is_marked.mean())], jac=True, bounds=[(0, 50), (-50, 50)]).x
    return float(slope / spread), float(offset - slope * centre / spread)
