"""`auto` from the labels' names: its guess, and how labels correct it."""

import numpy as np
import pytest

from quadcal.methods import Auto, background
from quadcal.methods.ridge import similarity
from quadcal.methods.texts import Texts, apply_map
from quadcal.registry import plain

ROWS, LABELS = 200, 4


def world(seed, shares=(0.25,) * 4):
    """The scores and the names each know a little, the states know much, and label 1's name misleads."""
    draw = np.random.default_rng(seed)
    y = draw.choice(LABELS, 3 * ROWS, p=shares)
    true, hinted = (
        np.eye(LABELS)[y],
        np.eye(LABELS)[y] @ np.array([[1, 0, 0, 0], [0.5, 0.4, 0, 0], *np.eye(4)[2:]]),
    )
    blocks = {
        name: 1.2 * hinted + draw.normal(size=true.shape) + [3, 0, 0, 0] for name in ("scores", "names")
    }
    blocks |= {
        name: 0.45 * true @ draw.normal(size=(LABELS, 30)) + draw.normal(size=(len(y), 30))
        for name in ("mean", "encoder")
    }
    return blocks, y


def probabilities(blocks, y, labelled=(), method=None):
    given = np.where(np.isin(np.arange(ROWS), labelled), y[:ROWS], -1)
    fitted = (method or Auto()).fitted_on(
        {k: v[:ROWS] for k, v in blocks.items()}, given, np.arange(ROWS), np.ones(ROWS, bool)
    )
    stored = Auto.from_state(plain.loads(plain.dumps(fitted.state())))
    return stored.predict_proba(stored.matrix(blocks))[ROWS:]


def accuracy(blocks, y, *arguments):
    return np.mean(probabilities(blocks, y, *arguments).argmax(axis=1) == y[ROWS:])


def test_the_guess_beats_batch_calibration_and_labels_only_help():
    found = []
    for blocks, y in map(world, range(5)):
        batch = np.mean((blocks["scores"] - blocks["scores"].mean(axis=0)).argmax(axis=1) == y)
        of_one = np.flatnonzero(y[:ROWS] == 0)[:15]
        found.append([batch, *(accuracy(blocks, y, rows) for rows in ((), of_one, range(5), range(100)))])
    batch, none, one_class, five, hundred = np.mean(found, axis=0)
    assert none > batch + 0.15
    assert min(one_class, five) > none - 0.01
    assert hundred > none + 0.03


@pytest.mark.parametrize(("labels", "texts"), [(77, 200), (20, 200), (20, 30)])
def test_with_few_texts_for_each_label_the_guess_is_no_worse_than_the_names_alone(labels, texts):
    draw = np.random.default_rng(0)
    y = draw.choice(labels, 1500)
    true = np.eye(labels)[y]
    blocks = {
        name: signal * true + draw.normal(size=true.shape) for name, signal in [("scores", 1), ("names", 3)]
    }
    blocks |= {
        name: 0.4 * true @ draw.normal(size=(labels, 60)) + draw.normal(size=(len(y), 60))
        for name in ("mean", "encoder")
    }
    seen = {name: block[:texts] for name, block in blocks.items()}
    fitted = Auto().fitted_on(seen, np.full(texts, -1), np.arange(texts), np.ones(texts, bool))
    found = np.mean(fitted.predict(fitted.matrix(blocks))[texts:] == y[texts:])
    assert found > np.mean(blocks["names"].argmax(axis=1)[texts:] == y[texts:]) - 0.02


def test_the_class_shares_are_estimated_unless_priors_give_them():
    blocks, y = world(0, shares := (0.7, 0.1, 0.1, 0.1))
    told, equal = (Auto().with_priors(np.array(own)) for own in (shares, [0.25] * 4))
    assert min(accuracy(blocks, y, (), told), accuracy(blocks, y)) > accuracy(blocks, y, (), equal) + 0.05
    np.testing.assert_allclose(probabilities(blocks, y, (), told).mean(axis=0), shares, atol=0.05)


@pytest.mark.parametrize("share", [0.04, 0.5])
def test_a_rare_label_is_not_given_to_half_of_the_texts(share):
    draw = np.random.default_rng(0)
    true = np.eye(2)[y := (draw.random(3 * ROWS) < share).astype(int)]
    blocks = {name: 2.5 * true + draw.normal(size=true.shape) for name in ("scores", "names")}
    blocks |= {
        name: true @ draw.normal(size=(2, 30)) + draw.normal(size=(len(y), 30))
        for name in ("mean", "encoder")
    }
    assert np.mean(probabilities(blocks, y).argmax(axis=1)) == pytest.approx(share, abs=0.05)


def test_more_labels_never_make_it_clearly_worse():
    sizes = 0, 5, 15, 35, 45, 100, 149, 151, 200
    curve = np.mean([[accuracy(*world(seed), range(size)) for size in sizes] for seed in range(3)], axis=0)
    assert (curve > np.maximum.accumulate(curve) - 0.015).all()


@pytest.mark.parametrize("count", [12, 180])
def test_a_label_that_has_no_example_is_still_given(count):
    blocks, y = world(0)
    rows = np.flatnonzero(y[: 2 * ROWS] != 3)[:count]
    own = {name: block[rows] for name, block in blocks.items()}
    fitted = Auto().fitted_on(own, y[rows], np.arange(count), np.ones(count, bool))
    found = fitted.predict(fitted.matrix(blocks))[2 * ROWS :]
    is_new = y[2 * ROWS :] == 3
    assert np.mean(found[is_new] == 3) > max(0.2, 10 * np.mean(found[~is_new] == 3) if count > 100 else 0)
    assert np.mean(found == y[2 * ROWS :]) > 0.65


def test_left_out_predictions_are_those_of_fits_without_the_group():
    blocks, y = world(0)

    def regression(order, count):
        texts = Texts({name: own[order] for name, own in blocks.items()}, LABELS, groups[order], order >= 0)
        return texts.stored(texts.regress(["mean"], np.eye(LABELS)[y[order][:count]], 0.5, bias=0.3))

    groups, rows = np.append([0, 0, 0], np.arange(1, 28)), np.arange(30)
    held_out = regression(rows, 12)[1]
    for left in (np.flatnonzero(groups == group) for group in range(10)):
        without = regression(np.append(np.delete(rows, left), left), 12 - len(left))[0]
        assert held_out[left] == pytest.approx(apply_map(without, blocks)[left])


def test_a_regression_with_a_background_is_the_one_on_all_rows(monkeypatch):
    monkeypatch.setattr(background, "MAX_LANDMARKS", 25)
    monkeypatch.setattr(background, "_ROWS_AT_A_TIME", 7)
    blocks, y = world(0)
    X, targets, groups = blocks["encoder"][:80], np.eye(LABELS)[y[:80]], np.arange(20) // 2
    sums = background.Sums.of(X[20:], y[20:80], X[:20], targets[:20], groups)
    ridge, held_out = sums.fit(X[:20], targets[:20], groups)
    features = np.column_stack([similarity(X, sums.landmarks, sums.bandwidth), np.ones(80)])
    penalty = np.pad(sums.strength * similarity(sums.landmarks, sums.landmarks, sums.bandwidth), (0, 1))

    def plainly(rows):
        own = features[rows]
        return features @ np.linalg.solve(own.T @ own + penalty, own.T @ targets[rows])

    assert ridge.predict(X) == pytest.approx(plainly(np.arange(80)), abs=1e-4)
    for left in np.arange(20).reshape(10, 2):
        assert held_out[left] == pytest.approx(plainly(np.delete(np.arange(80), left))[left], abs=1e-4)
