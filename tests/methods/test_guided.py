"""`auto` from the labels' names: its guess, and how labels correct it."""

import numpy as np
import pytest

from quadcal.methods.guessing import Texts
from quadcal.methods.guided import Guided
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
    fitted = (method or Guided()).fitted_on(
        {k: v[:ROWS] for k, v in blocks.items()}, given, np.arange(ROWS), np.ones(ROWS, bool)
    )
    stored = Guided.from_state(plain.loads(plain.dumps(fitted.state())))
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
    fitted = Guided().fitted_on(seen, np.full(texts, -1), np.arange(texts), np.ones(texts, bool))
    found = np.mean(fitted.predict(fitted.matrix(blocks))[texts:] == y[texts:])
    assert found > np.mean(blocks["names"].argmax(axis=1)[texts:] == y[texts:]) - 0.02


def test_priors_undo_the_assumption_of_balance():
    blocks, y = world(0, shares := (0.7, 0.1, 0.1, 0.1))
    told = Guided().with_priors(np.array(shares))
    assert accuracy(blocks, y, (), told) > accuracy(blocks, y) + 0.05
    np.testing.assert_allclose(probabilities(blocks, y, (), told).mean(axis=0), shares, atol=0.05)


def test_left_out_predictions_are_those_of_fits_without_the_row():
    blocks, y = world(0)
    texts, rows = Texts({name: block[:30] for name, block in blocks.items()}), np.arange(12)
    whole = texts.regress(["mean"], targets := np.eye(LABELS)[y[:12]], 0.5, rows, bias=0.3)
    for row in rows:
        without = texts.regress(
            ["mean"], np.delete(targets, row, axis=0), 0.5, np.delete(rows, row), bias=0.3
        )
        assert whole.held_out[row] == pytest.approx(texts.X[row] @ without.weights + without.offsets)
