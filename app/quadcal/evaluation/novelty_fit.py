"""Fits the novelty score, whose signals are weighed and ranked on rows that were held out from it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import expit, logit
from sklearn.utils.extmath import randomized_svd

from quadcal.arrays import Bools, Floats, Ints
from quadcal.evaluation.crossval import Sample
from quadcal.evaluation.novelty import FALSE_ALARMS, SIGNALS, Landscape, Novelty, Reach, Scope, Space, kernel
from quadcal.methods.blocks import Blocks
from quadcal.methods.folds import folds

# This many of the examples, of the marked examples and of the pool's texts are kept.
MAX_REFERENCES = 2000
# The labels' means come from this many examples.
_MAX_ROWS = 10_000
_MIN_USUAL, _MAX_USUAL = 5, 500
_FEW_LABELLED = 30
_FEW_COLUMNS, _MANY_LABELS, _RIDGE = 64, 32, 0.1
_DIRECTIONS = 128
# The covariance within the labels is shrunk this far towards a sphere.
_SHRINKAGE = 0.5
_FOLDS = 10
# Beyond the reach, the score rises by this many of its own deviations, within this many of the distance's.
_RISE, _RISE_WIDTH = 6.0, 1.0


def fit_novelty(
    block: str,
    inside: Sample,
    predict: Callable[[Blocks], Floats],
    marked: Sample | None = None,
    pool: Floats | None = None,
    held_out: Floats | None = None,
) -> Novelty | None:
    """Fit a stage's detector on one block of the examples, of those `marked` as out of scope and of a pool.

    `predict` gives the stage's probabilities, and `held_out` has those for the measured examples, from fits
    that did not see them. Return None if too few distinct examples are random.
    """
    distinct = _distinct_rows(inside)
    if (usual_rows := int(inside.random[distinct].sum())) < _MIN_USUAL:
        return None
    # Only labelled rows show the doubt in a prediction, so the score is ranked on them if there are enough.
    # Abstention can allow for marked rows only then. With independent labels, a low probability is no doubt.
    needed = 2 if marked else min(usual_rows / 2, _FEW_LABELLED)
    if held_out is not None and (inside.tags is not None or len(held_out) < needed):
        held_out = None
    parts, y = [inside, *([marked] if marked else [])], inside.y
    X = np.concatenate([own.blocks[block] for own in parts])
    groups, measured = (np.concatenate([getattr(own, key) for own in parts]) for key in ("groups", "random"))
    if (y < 0).any():
        y = np.where(y < 0, predict(inside.blocks).argmax(axis=1), y)
    is_marked = np.arange(len(X)) >= len(y)
    y = np.append(y, np.full(is_marked.sum(), y.max() + 1))
    confidence = np.zeros(len(X))
    if held_out is not None:
        measured[~is_marked] = inside.measured
        of_marked = predict(marked.blocks)[marked.random] if marked else held_out[:0]
        confidence[measured] = np.append(held_out.max(axis=1), of_marked.max(axis=1))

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
    reach = fit_reach(X[distinct], usual_rows, scores[~outside])
    scores += reach.rise(reach.distances(X[measured], groups[measured, None] == groups[distinct]))
    usual = np.quantile(scores[~outside], np.linspace(0, 1, min(np.sum(~outside), _MAX_USUAL)))
    scope = None
    if marked and held_out is not None and outside.any():
        scope = Scope(*_log_odds(scores, outside), scores, of_marked, marked.groups[marked.random])
    return Novelty(block, usual_rows, landscape(np.arange(len(X))), weights, reach, usual, scope)


def fit_reach(references: Floats, drawn: int, scores: Floats) -> Reach:
    """Fit on distinct examples, of which the first `drawn` are random. `scores` are those of usual rows."""
    distances = np.sort(
        Reach(references, 0, 1, 0).distances(references[:drawn], np.eye(drawn, len(references), dtype=bool))
    )
    radius = distances[min(int(np.ceil((drawn + 1) * (1 - FALSE_ALARMS))), drawn) - 1]
    width, height = _RISE_WIDTH * distances.std() or 1e-9, _RISE * (scores.std() or 1)
    return Reach(references, float(radius), float(width), float(height))


def _distinct_rows(sample: Sample) -> Ints:
    """Return the first row of at most 500 groups. The random ones come first, and leave room for others."""
    groups, random = sample.groups, sample.random
    drawn, selected = (
        rows[np.sort(np.unique(groups[rows], return_index=True)[1])]
        for rows in (np.flatnonzero(random), np.flatnonzero(~np.isin(groups, groups[random])))
    )
    selected = selected[: max(_MAX_USUAL - len(drawn), _MAX_USUAL // 3)]
    return np.concatenate([drawn[: _MAX_USUAL - len(selected)], selected])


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
