"""A multilabel student's bound holds for each label, and rare labels cannot hide under it."""

import numpy as np
import pytest
from scipy.special import expit

from quadcal.student.deferral import Trial


def trial(seed, rows, labels, rarity, noise):
    draw = np.random.default_rng(seed)
    teacher = 3 * draw.normal(size=(rows, labels)) - rarity
    student = teacher + noise * draw.normal(size=teacher.shape)
    return Trial(expit(student), expit(teacher), np.ones(labels), np.full(labels, 0.5), by_label=True)


def served(threshold, fresh):
    deferred = fresh.space.certainty(fresh.student) <= threshold
    given, wanted = fresh.space.given(fresh.student), fresh.space.given(fresh.teacher)
    return deferred, (given != wanted) & ~deferred[:, None], wanted


def test_each_label_keeps_to_the_bound_and_far_fewer_rows_are_deferred():
    fresh, worst, saved = trial(99, 20_000, 48, 5, 1), [], []
    for held in (trial(seed, 300, 48, 5, 1) for seed in range(10)):
        deferred, differ, _ = served(held.threshold(0.05), fresh)
        whole_rows = Trial(held.student, held.teacher, held.shares, held.thresholds).threshold(0.05)
        worst.append(differ.mean(axis=0).max())
        saved.append(served(whole_rows, fresh)[0].mean() - deferred.mean())
    assert (max(worst) <= 0.05, np.mean(saved) > 0.2) == (True, True)


def test_a_student_that_gets_rare_labels_wrong_still_defers():
    held, fresh = (trial(seed, rows, 100, 8, 2) for seed, rows in ((0, 1000), (1, 10_000)))
    assert served(-1, fresh)[1].mean(axis=0).max() < 0.05
    _, differ, wanted = served(held.threshold(0.05), fresh)
    assert differ.sum() / wanted.sum() == pytest.approx(0.2, abs=0.05)
