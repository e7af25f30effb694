"""The threshold for deferring keeps its promise, and the stand-ins do not flatter the student."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binom

from quadcal.evaluation.label_space import OneOf
from quadcal.evaluation.priors import shifted
from quadcal.student.deferral import CONFIDENCE, Trial, rows_needed
from quadcal.student.stand_ins import stand_ins

EVEN = np.full(3, 1 / 3)


def simulate(rows, seed, shares=EVEN, noise=(1.0, 1.0, 2.0)):
    """True labels, a calibrated teacher, and a student that is a noisy copy of it."""
    random = np.random.default_rng(seed)
    y = random.choice(3, rows, p=shares)
    logits = 2 * (2 * np.eye(3)[y] + random.normal(size=(rows, 3)))
    copy = logits + random.normal(size=(rows, 3)) * noise
    return y, Trial(softmax(copy, axis=1), softmax(logits, axis=1), EVEN)


def disagreement(student, teacher, threshold):
    return np.mean(
        (OneOf().certainty(student) > threshold) & (student.argmax(axis=1) != teacher.argmax(axis=1))
    )


@pytest.mark.parametrize(("rows", "limit"), [(20, 0.03), (100, 0.03), (400, 0.03), (400, 0.05), (400, 0.5)])
def test_the_threshold_is_the_last_to_pass_a_binomial_test(rows, limit):
    trial, expected = simulate(rows, 0)[1], np.inf
    for threshold in [*np.sort(OneOf().certainty(trial.student))[::-1], -np.inf]:
        errors = round(rows * disagreement(trial.student, trial.teacher, threshold))
        if binom.cdf(errors, rows, limit) > 1 - CONFIDENCE:
            break
        expected = threshold
    assert trial.threshold(limit) == expected


def test_too_few_texts_show_nothing_even_if_all_agree():
    same = [np.tile([0.8, 0.1, 0.1], (rows_needed(0.03) - fewer, 1)) for fewer in (0, 1)]
    assert [Trial(each, each, EVEN).threshold(0.03) for each in same] == [-np.inf, np.inf]


@pytest.mark.parametrize("priors", [None, np.array([0.1, 0.2, 0.7])])
def test_the_promise_holds_on_new_traffic(priors):
    traffic = simulate(20_000, 999, EVEN if priors is None else priors)[1]
    student, teacher = (shifted(each, EVEN, priors) for each in (traffic.student, traffic.teacher))
    thresholds = [simulate(400, seed)[1].threshold(0.03, priors) for seed in range(150)]
    rates = np.array([disagreement(student, teacher, threshold) for threshold in thresholds])
    assert np.mean(rates <= 0.03) >= CONFIDENCE - 0.04
    assert rates.mean() > 0.012


def test_stand_ins_are_as_good_as_the_student_really_is():
    (y, labelled), trial = simulate(4000, 0, noise=(2, 2, 5)), simulate(2000, 1, noise=(2, 2, 5))[1]
    borrowed = stand_ins(labelled.teacher, trial, 0)
    np.testing.assert_allclose(borrowed.sum(axis=1), 1)
    recalls = [
        [np.mean(each[y == label].argmax(axis=1) == label) for label in range(3)]
        for each in (borrowed, labelled.student, labelled.teacher)
    ]
    np.testing.assert_allclose(recalls[0], recalls[1], atol=0.04)
    assert np.mean(recalls[0]) < np.mean(recalls[2]) - 0.08
