"""Every way of writing that a model was sure gives the right answer."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from quadcal.methods import Auto, QuadCal
from quadcal.pipeline.fit import plan_and_fit
from quadcal.pipeline.predict import predict_rows
from quadcal.pipeline.specs import PredictSpec
from quadcal.schemas.requests import FeedbackRequest, FitRequest
from quadcal.service.feedback import add_feedback
from quadcal.task.rows import read_rows
from tests.calls import fit, predict, refit, warnings

LABELS = ["refund", "delivery", "login"]
FORMS = {
    "-9999": lambda top: dict.fromkeys(LABELS, -9999.0) | {top: 0.0},
    "-1e9": lambda top: dict.fromkeys(LABELS, -1e9) | {top: 0},
    "-1e20": lambda top: dict.fromkeys(LABELS, -1e20) | {top: -0.0},
    "-100": lambda top: dict.fromkeys(LABELS, -100) | {top: 0},
    "null": lambda top: dict.fromkeys(LABELS) | {top: 0},
    "missing": lambda top: {top: 0},
    "one token": lambda top: [{"token": top, "logprob": -1.9361265e-07}],
    "one unsure token": lambda top: [{"token": top, "logprob": -0.9}],
    "equal": lambda top: dict.fromkeys(LABELS, float(np.log(0.005))) | {top: float(np.log(0.99))},
}


def verdicts(form, count=210):
    """Rows from a judge that is right on exactly nine in ten."""
    return [
        {"log_probs": FORMS[form](LABELS[(n + (n % 10 == 0)) % 3]), "label": LABELS[n % 3]}
        for n in range(count)
    ]


def graded(seed, count=120, spreads=(1, 1, 1)):
    """Rows from a good judge that is never quite sure, and whose scores vary more for some labels."""
    random, y = np.random.default_rng(seed), np.arange(count) % 3
    logits = 3 * np.eye(3)[y] + random.normal(size=(count, 3)) * np.array(spreads)[y, None]
    scores = log_softmax(logits, axis=1).tolist()
    return [{"log_probs": dict(zip(LABELS, row)), "label": LABELS[k]} for row, k in zip(scores, y)]


def labels(response):
    return [each.label for each in response.predictions]


@pytest.mark.parametrize(
    ("form", "method"), [*((form, "quadcal") for form in FORMS), ("missing", "auto"), ("equal", "auto")]
)
def test_sure_scores_report_how_often_they_are_right(service, form, method):
    info = fit(service, method=method, examples=verdicts(form))
    assert info.report.accuracy.value == pytest.approx(0.9)
    assert info.report.accuracy.low > 0.8
    assert not {"duplicate_examples", "conflicting_labels", "not_logarithms"} & set(warnings(info))
    answer = predict(service, [{"log_probs": FORMS[form](top)} for top in LABELS], max_error=0.2)
    assert labels(answer) == LABELS
    assert [each.confidence for each in answer.predictions] == pytest.approx([0.9] * 3, abs=0.05)
    assert not any(each.abstain for each in answer.predictions)
    for other in FORMS.values():
        assert labels(predict(service, [{"log_probs": other(top)} for top in LABELS])) == LABELS


def test_sure_rows_among_unsure_ones_do_not_spoil_them(service):
    fit(service, examples=graded(0) + verdicts("-9999", 60))
    fresh = graded(1, 300)
    right = np.equal(labels(predict(service, fresh)), [row["label"] for row in fresh])
    assert right.mean() > 0.92


def test_a_sample_of_equal_scores_keeps_their_mistakes(service):
    accuracies = [
        fit(service, examples=verdicts("equal", 900), estimate_size=150, seed=seed).report.accuracy.value
        for seed in range(2)
    ]
    assert accuracies == pytest.approx([0.9, 0.9], abs=0.06)


def test_feedback_with_the_same_scores_adds_rows_and_relabels_none(service):
    fit(service, examples=verdicts("equal", 90))
    add_feedback(service, "t", FeedbackRequest(examples=verdicts("equal", 60), sampling="random"))
    info = refit(service, feedback=True)
    assert (info.n_examples, info.report.accuracy.value) == (150, pytest.approx(0.9))


def test_a_sure_judge_of_many_labels_is_not_held_out_label_by_label(service):
    names = list("abcdefghijkl")
    unsure = dict.fromkeys(names, float(np.log(0.01 / 11)))
    rows = [{"log_probs": unsure | {name: float(np.log(0.99))}, "label": name} for name in names] * 10
    assert fit(service, method="lda", examples=rows).report.accuracy.value == 1


@pytest.mark.parametrize("form", ["missing", "equal"])
def test_random_feedback_that_comes_one_row_at_a_time_is_not_merged(service, form):
    fit(service, method="lda", examples=graded(0, 60))
    for row in verdicts(form, 12):
        add_feedback(service, "t", FeedbackRequest(examples=[row], sampling="random"))
    assert refit(service, feedback=True).n_examples == 72


def test_sure_scores_need_no_labels(service):
    rows = [{"log_probs": row["log_probs"]} for row in verdicts("missing", 60)]
    fit(service, method="auto", labels=LABELS, examples=rows)
    assert labels(predict(service, [{"log_probs": {top: 0}} for top in LABELS])) == LABELS


@pytest.mark.parametrize("method", [QuadCal, Auto])
def test_an_estimator_does_not_hold_out_equal_scores_together(method):
    y = np.arange(200) % 2
    X = np.log([[0.99, 0.01], [0.01, 0.99]])[y ^ (np.arange(200) % 25 < 3)]
    assert method().fit(X, y).predict_proba(X).max(axis=1) == pytest.approx(0.88, abs=0.03)


@cache
def calibrator(method, seed):
    examples = graded(seed, spreads=[(1, 1, 1), (0.3, 1, 2), (2, 0.2, 0.2)][seed])
    return plan_and_fit(FitRequest(method=method, examples=examples), None).calibrator


@given(
    method=st.sampled_from(["quadcal", "lda", "logistic", "auto", "none"]),
    seed=st.integers(0, 2),
    top=st.integers(0, 2),
    gap=st.floats(0, 0.3),
)
def test_making_the_top_score_more_certain_never_changes_the_top_label(method, seed, top, gap):
    others = np.insert([0, -gap], top, 0)
    leads = np.geomspace(3, 900, 40)[:, None] * np.eye(3)[top]
    scores = [dict(zip(LABELS, row)) for row in log_softmax(others + leads, axis=1).tolist()]
    scores += [FORMS[form](LABELS[top]) for form in ("-9999", "-1e9", "null", "missing", "one token")]
    fitted, rows = calibrator(method, seed), read_rows([{"log_probs": each} for each in scores], [], "inputs")
    assert set(predict_rows(fitted, rows, PredictSpec(), None).labels()) == {LABELS[top]}
