"""`novelty` finds inputs that have none of the labels, and `abstain` allows for those that were marked."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from quadcal.errors import InvalidInput
from quadcal.evaluation.crossval import Sample
from quadcal.evaluation.novelty import rank_among
from quadcal.evaluation.novelty_fit import fit_novelty
from quadcal.schemas.requests import FeedbackRequest, PoolRequest
from quadcal.service import catalogue, tasks
from quadcal.service.feedback import add_feedback
from quadcal.service.pool import add_inputs
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from tests import data
from tests.calls import distill, evaluate, fit, predict, probabilities, refit, warnings
from tests.tiny import TICKETS


def traffic(inside, outside, seed):
    """Rows of which the last are confidently classified, but have lower scores for every label."""
    rows = data.rows([inside // 2] * 2, seed, signal=4)
    others = data.rows([outside // 2] * 2, seed + 100, signal=4)
    return rows + [
        {"log_probs": {k: v - 3 for k, v in row["log_probs"].items()}, "label": "other"} for row in others
    ]


EXAMPLES, FRESH = traffic(240, 120, 0), traffic(1000, 500, 1)
OUTSIDE = np.array([row["label"] == "other" for row in FRESH])


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """Version 1 never saw a row that is out of scope, and version 2 did."""
    service = Service(FolderStore(tmp_path_factory.mktemp("scope")), None)
    fit(service, examples=EXAMPLES[:240], method="lda")
    fit(service, examples=EXAMPLES, method="lda", out_of_scope=["other"])
    return service


def values(response, key):
    return np.array([getattr(each, key) for each in response.predictions])


def test_marked_rows_make_max_error_hold_and_leave_the_probabilities_alone(service):
    unaware, aware = (predict(service, FRESH, max_error=0.1, version=version) for version in (1, 2))
    wrong = values(aware, "label") != [row["label"] for row in FRESH]
    assert wrong[~values(unaware, "abstain")].mean() > 0.15
    assert wrong[~values(aware, "abstain")].mean() <= 0.1
    assert values(aware, "abstain")[~OUTSIDE].mean() < 0.3
    np.testing.assert_allclose(probabilities(aware), probabilities(unaware), atol=1e-9)
    assert (values(aware, "atypical") == (values(aware, "novelty") > 0.97)).all()
    truth = np.array([row["label"] == "a" for row in FRESH])
    unaware, aware = (
        values(predict(service, FRESH, version=version, target_precision={"a": 0.6}), "decision") == "a"
        for version in (1, 2)
    )
    assert truth[unaware].mean() < 0.6 <= truth[aware].mean()
    assert aware[truth].mean() > 0.9


@pytest.mark.parametrize(("version", "least"), [(1, 0.8), (2, 0.92)])
def test_novelty_is_the_share_of_ordinary_inputs_that_are_less_novel(service, version, least):
    novelty = values(predict(service, FRESH, version=version), "novelty")
    assert 0 < novelty.min() < novelty.max() < 1
    np.testing.assert_allclose(np.quantile(novelty[~OUTSIDE], [0.5, 0.9]), [0.5, 0.9], atol=0.08)
    assert roc_auc_score(OUTSIDE, novelty) > least
    assert values(
        predict(service, FRESH[:9], version=version, priors={"a": 0.1}), "novelty"
    ) == pytest.approx(novelty[:9], abs=1e-3)


def test_the_reports_say_what_is_caught_and_at_what_cost(service):
    result = evaluate(service, FRESH, version=1, out_of_scope=["Other"], max_error=0.1)
    response, found = predict(service, FRESH, version=1, max_error=0.1), result.report.out_of_scope
    assert (result.report.n_rows, found.n_rows) == (1000, 500)
    assert found.auroc == pytest.approx(roc_auc_score(OUTSIDE, values(response, "novelty")))
    flags = [(each, values(response, "novelty") >= each.threshold) for each in found.novelty]
    for catch, flagged in [
        *flags,
        (found.atypical, values(response, "atypical")),
        (result.abstention, values(response, "abstain")),
    ]:
        assert (catch.caught.value, catch.false_alarms.value) == (
            flagged[OUTSIDE].mean(),
            flagged[~OUTSIDE].mean(),
        )
    wrong = values(response, "label") != [row["label"] for row in FRESH]
    assert result.abstention.error.value == wrong[~values(response, "abstain")].mean()

    info, measured = catalogue.describe(service, "t"), evaluate(service, FRESH).report.out_of_scope
    assert (info.labels, info.out_of_scope, info.report.n_rows) == (["a", "b"], ["other"], 240)
    assert info.report.out_of_scope.auroc == pytest.approx(measured.auroc, abs=0.04)
    assert info.report.risk_coverage[0].error >= 1 / 3


def test_bad_marks_are_refused(service):
    for keys, message in [
        ({"version": 1}, "Not among the labels: 'other'"),
        ({"out_of_scope": ["A"]}, "which this version has as a label"),
        ({"out_of_scope": [" "]}, "empty name"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            evaluate(service, FRESH, **keys)
    with pytest.raises(InvalidInput, match="Every row is out of scope"):
        evaluate(service, FRESH[-5:])


@pytest.mark.parametrize(
    ("rows", "keys"),
    [
        (EXAMPLES[:21] + EXAMPLES[-1:], {}),
        (EXAMPLES[:21] + 3 * EXAMPLES[-1:], {"method": "auto", "estimate_size": 12}),
        (
            [row | {"label": None} for row in EXAMPLES[:20]] + EXAMPLES[-3:],
            {"method": "bc", "labels": ["a", "b"]},
        ),
        (EXAMPLES[:3] + EXAMPLES[-9:], {"method": "none", "labels": ["a", "b", "other"]}),
    ],
)
def test_any_number_of_marked_rows_can_be_fitted(tmp_path, rows, keys):
    service = Service(FolderStore(tmp_path), None)
    assert fit(service, examples=rows, out_of_scope=["other"], **keys).labels == ["a", "b"]
    assert evaluate(service, FRESH[990:1010]).report.out_of_scope.n_rows == 10


def test_selected_marks_teach_the_score_but_do_not_say_how_common_they_are(tmp_path):
    service = Service(FolderStore(tmp_path), None)
    assert "no_out_of_scope_rows" in warnings(
        fit(service, examples=EXAMPLES[:100], method="lda", out_of_scope=["other"])
    )
    add_feedback(service, "t", FeedbackRequest(examples=EXAMPLES[-40:]))
    info = refit(service, feedback=True)
    assert (info.report.out_of_scope, "'other'" in warnings(info)["few_random_rows"]) == (None, True)
    before, after = (
        evaluate(service, FRESH, version=version).report.out_of_scope.auroc for version in (1, 2)
    )
    assert after > before + 0.03


def test_a_pool_shows_where_traffic_has_no_examples_and_being_in_it_changes_little():
    draw = np.random.default_rng(0)
    centres = 0.45 * draw.normal(size=(8, 80))
    y = np.concatenate([draw.integers(6, size=150), draw.integers(8, size=1400)])
    X = centres[y] + draw.normal(size=(len(y), 80))
    examples = Sample({"mean": X[:150]}, y[:150], np.arange(150))
    alone, pooled = (fit_novelty("mean", examples, None, pool=pool) for pool in (None, X[150:850]))
    before, after = (own.landscape.signals(X, np.zeros(len(X))) @ own.weights for own in (alone, pooled))
    assert roc_auc_score(y[850:] > 5, after[850:]) > roc_auc_score(y[850:] > 5, before[850:])
    ranks = rank_among(after, pooled.usual)
    assert ranks[150:850][y[150:850] < 6].mean() == pytest.approx(ranks[850:][y[850:] < 6].mean(), abs=0.05)


def test_an_input_that_is_far_from_the_examples_is_atypical_however_confident_its_label():
    draw, y = np.random.default_rng(0), np.arange(700) % 2
    X = 2 * draw.normal(size=(2, 80))[y] + draw.normal(size=(700, 80))
    confidence = 1 - 10 ** draw.uniform(-5, -0.5, 700)
    probabilities = np.column_stack([confidence, 1 - confidence])
    examples = Sample({"mean": X[:200]}, y[:200], np.arange(200))
    novelty = fit_novelty("mean", examples, None, held_out=probabilities[:200])
    assert novelty.judge(X[200:], probabilities[200:]).atypical.mean() < 0.1
    assert novelty.judge(1.5 * X[200:], np.eye(2)[y[200:]]).atypical.mean() > 0.9


def test_among_many_labels_an_unseen_one_is_novel():
    draw = np.random.default_rng(0)
    y = np.append(np.repeat(np.arange(40), 6), draw.integers(50, size=500))
    X = draw.normal(size=(50, 80))[y] + 1.5 * draw.normal(size=(len(y), 80))
    score = fit_novelty("mean", Sample({"mean": X[:240]}, y[:240], np.arange(240)), None)
    signals = score.landscape.signals(X[240:], np.zeros(500))
    assert score.landscape.duals.shape == (240, 40)
    assert min(roc_auc_score(y[240:] >= 40, own) for own in (signals[:, 2], signals @ score.weights)) > 0.9


def test_texts_with_a_pool_and_a_student(tmp_path, scorer):
    service = Service(FolderStore(tmp_path), scorer)
    rows = [row | {"text": row["text"][:40]} for row in TICKETS]
    others = [{"text": f"{n * 7919} + {n * 104729} = ?", "label": "other"} for n in range(40)]
    info = fit(
        service,
        examples=rows[:60] + others[:20],
        out_of_scope=["other"],
        method="probe",
        options={"features": "encoder"},
    )
    assert "other" not in str(info.prompt)
    add_inputs(
        service, "t", PoolRequest(inputs=[f"{row['text']} {n}" for n, row in enumerate(2 * rows[90:])])
    )
    sizes = [
        len(tasks.load(service, "t", refit(service, **keys).version)[2].novelty.landscape.pool)
        for keys in ({"pool": False}, {})
    ]
    assert sizes == [0, 220]
    assert distill(service, max_disagreement=0.3).report.out_of_scope.n_rows == 20
    result = evaluate(service, rows[60:90] + others[20:], max_error=0.7)
    assert result.report.out_of_scope.auroc > 0.75
    assert result.abstention.caught.value > 0.5


def test_one_marked_row_does_not_remove_the_guard_against_atypical_inputs(tmp_path):
    service = Service(FolderStore(tmp_path), None)
    fit(
        service,
        examples=[*EXAMPLES[:240], FRESH[0] | {"label": "other"}],
        method="lda",
        out_of_scope=["other"],
    )
    answers = predict(service, FRESH, max_error=0.2)
    atypical, abstain = values(answers, "atypical"), values(answers, "abstain")
    assert (atypical.sum() > 30, abstain[atypical].all(), abstain[~atypical].mean() < 0.1) == (
        True,
        True,
        True,
    )
