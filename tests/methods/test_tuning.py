"""What the cross-validating methods choose."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.linear_model import Ridge
from sklearn.preprocessing import KernelCenterer

from quadcal.methods import LDA, Auto, Probe, QuadCal, ridge
from quadcal.methods.folds import folds
from tests.data import scores


def features(y, width, signal, seed):
    centres = np.random.default_rng(width).normal(size=(y.max() + 1, width))
    return signal * centres[y] + np.random.default_rng(seed).normal(size=(len(y), width))


def test_quadcal_keeps_class_covariances_when_they_differ():
    random = np.random.default_rng(0)
    y = np.arange(400) % 2
    X = random.normal(size=(400, 2)) * np.where(y, 4, 0.5)[:, None]
    method = QuadCal().fit(X[:200], y[:200])
    assert method.shrinkage_ <= 10
    assert method.score(X[200:], y[200:]) > 0.9 > 0.7 > LDA().fit(X[:200], y[:200]).score(X[200:], y[200:])


def test_the_default_beats_the_paper_when_rows_are_few():
    train, test = scores([7] * 14, signal=3), scores([50] * 14, seed=1, signal=3)
    paper = QuadCal(0, 1, True).fit(*train)
    assert QuadCal().fit(*train).score(*test) > paper.score(*test) + 0.2
    assert [notice.code for notice in paper.notices("abcdefghijklmn")] == ["singular_covariance"]


def test_folds_keep_groups_whole_and_spread_each_class():
    y, groups = np.repeat([0, 1, 2], [40, 20, 2]), np.random.default_rng(0).permutation(31).repeat(2)
    splits = list(folds(y, groups, 5))
    assert sorted(np.concatenate([held for _, held in splits])) == list(range(62))
    for train, held in splits:
        assert not set(groups[train]) & set(groups[held])
        assert np.bincount(y[held])[:2].tolist() == [8, 4]


@pytest.mark.parametrize("width", [3, 60])
def test_closed_form_cross_validation_equals_refitting(monkeypatch, width):
    monkeypatch.setattr(ridge, "_STRENGTHS", [0.3])
    y = np.arange(30) % 3
    X, targets, groups = features(y, width, 1, 0), np.eye(3)[y], np.array([0] * 8 + [1, 1, *range(2, 22)])
    fitted, held_out = ridge.fit_ridge(X, targets, groups)
    Z = (X - X.mean(axis=0)) / X.std(axis=0) / np.sqrt(width)
    np.testing.assert_allclose(fitted.predict(X), Ridge(0.3).fit(Z, targets).predict(Z), atol=1e-8)
    for group in range(22):
        out = groups == group
        expected = (
            Ridge(0.3).fit(Z[~out], targets[~out]).predict(Z[out]) + targets.mean(0) - targets[~out].mean(0)
        )
        np.testing.assert_allclose(held_out[out], expected, atol=1e-6)


def test_kernel_ridge_is_the_textbook_one(monkeypatch):
    monkeypatch.setattr(ridge, "_STRENGTHS", [0.3])
    y = np.arange(30) % 3
    X, new, targets = features(y, 5, 1, 0), features(y, 5, 1, 1), np.eye(3)[y]
    kernel, cross = (np.exp(-cdist(rows, X, "sqeuclidean") / (2 * X.var(axis=0).sum())) for rows in (X, new))
    centring = KernelCenterer().fit(kernel)
    kernel, cross = centring.transform(kernel), centring.transform(cross)
    expected = (
        cross @ np.linalg.solve(kernel + 0.3 * kernel.trace() / 30 * np.eye(30), targets - 1 / 3) + 1 / 3
    )
    np.testing.assert_allclose(
        ridge.fit_kernel_ridge(X, targets, np.arange(30))[0].predict(new), expected, atol=1e-5
    )


def test_a_probe_is_not_fooled_by_duplicates():
    y = np.arange(40) % 2
    X = features(y, 200, 0, 0)
    probabilities = (
        Probe().fit(np.repeat(X, 3, axis=0), np.repeat(y, 3)).predict_proba(features(y, 200, 0, 1))
    )
    assert probabilities.max(axis=1).mean() < 0.65


def test_a_probe_finds_the_middle_of_ordered_labels():
    def ratings(rows, seed):
        random = np.random.default_rng(seed)
        y = np.arange(rows) % 5
        return np.outer(y + random.normal(scale=0.3, size=rows), np.ones(50)) + random.normal(
            size=(rows, 50)
        ), y

    assert Probe().fit(*ratings(100, 0)).score(*ratings(500, 1)) > 0.8


def blend(score_signal, state_signal, encoder_signal):
    def blocks(seed):
        X, y = scores([60] * 5, seed, score_signal)
        return np.hstack(
            [X, features(y, 40, state_signal, seed + 2), features(y, 30, encoder_signal, seed + 4)]
        ), y

    method = Auto(blocks={"scores": 5, "last": 40, "encoder": 30}).fit(*blocks(0))
    return method, method.score(*blocks(1))


def test_auto_follows_the_signal():
    on_scores, accuracy = blend(4, 0, 0)
    assert accuracy > 0.95
    assert sum(on_scores.blend_.get(name, 0) for name in ("scores", "quadcal", "temperature")) > 0.8
    on_states, accuracy = blend(0, 1, 0)
    assert accuracy > 0.95
    assert max(on_states.blend_.keys() - {"guess"}, key=on_states.blend_.get) == "last"


def test_auto_drops_the_language_model_only_when_the_encoder_is_as_good():
    assert set(blend(0.5, 0.1, 1)[0].reads()) == {"encoder"}
    assert {"last", "encoder"} <= set(blend(0, 0.3, 0.4)[0].reads())
