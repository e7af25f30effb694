"""The report is honest, and the promises of /predict are kept."""

import numpy as np
import pytest
from sklearn import metrics

from quadcal.errors import InvalidInput
from tests import data
from tests.calls import TEMPLATE, evaluate, fit, predict, probabilities, refit, warnings
from tests.tiny import TICKETS


def truth(rows):
    return np.array([row["label"] for row in rows])


def field(response, name):
    return np.array([getattr(prediction, name) for prediction in response.predictions])


def test_evaluate_agrees_with_scikit_learn(service):
    fit(service, examples=data.rows([50, 30, 20]))
    fresh = data.rows([150, 100, 50], seed=1)
    report, response, y = evaluate(service, fresh).report, predict(service, fresh), truth(fresh)
    predicted, p = field(response, "label"), probabilities(response)
    assert report.accuracy.value == pytest.approx(metrics.accuracy_score(y, predicted))
    assert report.macro_f1.value == pytest.approx(metrics.f1_score(y, predicted, average="macro"))
    assert report.log_loss.value == pytest.approx(metrics.log_loss(y, p))
    assert report.brier.value == pytest.approx(metrics.brier_score_loss(y, p))
    assert report.confusion == metrics.confusion_matrix(y, predicted).tolist()
    precision, recall, _, support = metrics.precision_recall_fscore_support(y, predicted)
    np.testing.assert_allclose(
        [[c.precision.value, c.recall.value, c.rows] for c in report.per_class],
        np.transpose([precision, recall, support]),
    )
    assert report.ece.value == pytest.approx(
        sum(b.rows * abs(b.accuracy - b.confidence) for b in report.reliability) / 300
    )
    assert report.raw_accuracy.value == np.mean([each.raw.label for each in response.predictions] == y)
    assert report.majority.accuracy.value == 0.5
    for point in report.risk_coverage:
        kept = p.max(axis=1) >= point.threshold
        assert (point.coverage, point.error) == pytest.approx(
            (kept.mean(), np.mean(predicted[kept] != y[kept]))
        )
    assert [point.rows for point in report.learning_curve.points] == [25, 50, 100]
    assert {"quadcal", "auto", "none"} <= {standing.method for standing in report.methods}


def test_evaluate_warns_of_rows_that_were_fitted_on_and_outlives_erased_examples(service, tmp_path):
    fit(service, examples=TICKETS[:30], prompt=TEMPLATE, method="auto")
    assert "examples[0]" in warnings(evaluate(service, TICKETS[29:50]))["seen_examples"]
    before = evaluate(service, TICKETS[30:50]).report
    (tmp_path / "t/1/examples.jsonl").unlink()
    after = evaluate(service, TICKETS[30:50]).report
    assert (after.accuracy, after.methods) == (before.accuracy, [])


@pytest.mark.parametrize("method", ["quadcal", "auto"])
def test_shuffled_labels_are_reported_as_chance_even_with_duplicates(service, method):
    reports = []
    for seed in range(3):
        labels = np.random.default_rng(seed).permutation(["billing", "account"] * 40).tolist()
        rows = [
            {"text": row["text"] + end, "label": label}
            for row, label in zip(TICKETS, labels)
            for end in ("", "", " ")
        ]
        reports.append(fit(service, examples=rows, prompt=TEMPLATE, method=method).report)
    # Where there is nothing to learn, cross-validation tends to fall a little below chance.
    assert 0.35 < np.mean([report.accuracy.value for report in reports]) < 0.58
    assert np.mean([report.log_loss.value for report in reports]) > 0.66
    # As wide as 80 rows allow, not 240.
    assert min(report.accuracy.high - report.accuracy.low for report in reports) > 0.2
    assert "not clearly above" in min(reports, key=lambda report: report.accuracy.value).advice[0]


def test_rows_of_one_group_share_a_fold(service):
    random = np.random.default_rng(0)
    twins = [
        row | {"label": str(random.choice(["a", "b"])), "group": index}
        for index, row in enumerate(TICKETS[:60])
    ]
    # With no spaces, a twin is no near-copy, and only its group says where it belongs.
    twins = [row | {"text": row["text"].replace(" ", "_")} for row in twins]
    twins += [row | {"text": row["text"] + "_thanks"} for row in twins]
    grouped = fit(service, examples=twins, prompt=TEMPLATE, method="probe").report
    leaky = fit(
        service, examples=[row | {"group": None} for row in twins], prompt=TEMPLATE, method="probe"
    ).report
    assert grouped.accuracy.value < 0.65 < leaky.accuracy.value


def test_the_ranking_shows_when_auto_would_do_better(service):
    # The label is in the words, which a random model's states carry and its label scores do not.
    endings = {"a": " refund invoice", "b": " parcel tracking"}
    rows = [
        {"text": f"{before['text'][:8]}{endings[name] * 2} {after['text'][:4]}", "label": name}
        for before, name, after in zip(TICKETS, "ab" * 40, TICKETS[100:])
    ]
    report = fit(service, examples=rows, prompt=TEMPLATE).report
    assert report.methods[0].method in ("auto", "probe")
    assert not fit(service, examples=data.rows([50, 50], signal=6)).report.advice


def test_mislabelled_rows_are_pointed_out(service):
    rows = data.rows([50, 50], signal=8)
    for index in (7, 40):
        rows[index] |= {"label": "ab"[rows[index]["label"] == "a"], "id": f"r{index}"}
    suspects = fit(service, examples=rows).report.suspect_rows
    assert {(each.row, each.id) for each in suspects} == {("examples[7]", "r7"), ("examples[40]", "r40")}


def test_the_learning_curve_says_whether_more_labels_would_help(service):
    assert fit(service, examples=data.rows([6] * 14, signal=3.5)).report.learning_curve.more_labels_help
    assert not fit(service, examples=data.rows([1500, 1500])).report.learning_curve.more_labels_help


def test_priors_follow_bayes_rule_whether_asked_or_stored(service):
    rows, fresh = data.rows([60, 30, 10]), data.rows([5, 5, 5], seed=1)
    fit(service, examples=rows)
    expected = probabilities(predict(service, fresh)) * [0.66 / 0.6, 0.33 / 0.3, 0.01 / 0.1]
    expected /= expected.sum(axis=1, keepdims=True)
    for priors in ({"c": 0.01}, {"a": 66, "b": 33, "c": 1}):
        np.testing.assert_allclose(probabilities(predict(service, fresh, priors=priors)), expected)
    assert refit(service, priors={"c": 0.01}).priors == pytest.approx({"a": 0.66, "b": 0.33, "c": 0.01})
    np.testing.assert_allclose(probabilities(predict(service, fresh)), expected)


def test_coverage_and_max_error_hold_on_fresh_rows(service):
    fit(service, examples=data.rows([200] * 3, signal=1.5))
    fresh = data.rows([1000] * 3, seed=1, signal=1.5)
    response, y = predict(service, fresh, coverage=0.9, max_error=0.1), truth(fresh)
    sets = [prediction.prediction_set for prediction in response.predictions]
    assert np.mean([label in own for label, own in zip(y, sets)]) == pytest.approx(0.9, abs=0.03)
    assert [own[0] for own in sets] == field(response, "label").tolist()
    answered = ~field(response, "abstain")
    assert (
        np.mean(field(response, "label")[answered] != y[answered])
        <= 0.1
        < np.mean(field(response, "label") != y)
    )
    assert answered.mean() > 0.2
    assert response.warnings == []


def test_a_small_estimate_set_says_what_it_cannot_support(service):
    rows = data.rows([15, 15], signal=20)
    fit(service, examples=rows)
    response = predict(service, rows, coverage=0.99, max_error=0.01, target_recall={"b": 0.99})
    # With no error in 30 rows, the bound is 1 - 0.1 ** (1 / 30).
    assert "lowest that they support is 0.074" in warnings(response)["max_error_unsupported"]
    assert "needs 99" in warnings(response)["coverage_unsupported"]
    assert "there are 15" in warnings(response)["recall_unsupported"]
    assert {(p.abstain, len(p.prediction_set), p.decision) for p in response.predictions} == {(True, 2, "b")}
    assert predict(service, rows, max_error=0.074).warnings == []


def test_a_rare_class_is_not_lost_in_overall_rates(service):
    info = fit(service, examples=data.rows([200, 200]), priors={"b": 0.01})
    live = data.rows([19800, 200], seed=1)
    y = truth(live)
    response = predict(service, live, coverage=0.9, per_class=True, target_recall={"b": 0.9})
    assert probabilities(response)[:, 1].mean() == pytest.approx(0.01, abs=0.003)
    assert info.report.majority.accuracy.value == pytest.approx(0.99)
    assert info.report.accuracy.low < np.mean(field(response, "label") == y) < info.report.accuracy.high
    assert np.mean(field(response, "label")[y == "b"] == "b") < 0.6
    assert np.mean(field(response, "decision")[y == "b"] == "b") == pytest.approx(0.9, abs=0.06)
    assert np.mean(field(response, "decision")[y == "a"] == "b") < 0.6
    assert (
        np.mean(["b" in p.prediction_set for p, label in zip(response.predictions, y) if label == "b"]) > 0.84
    )


def test_inputs_unlike_the_estimate_set_are_atypical_and_abstain(service):
    fit(service, examples=data.rows([100, 100], signal=6))
    usual = predict(service, data.rows([500, 500], seed=1, signal=6))
    assert field(usual, "atypical").mean() < 0.07
    [odd] = predict(service, [{"log_probs": {"a": -1, "b": -60}}], max_error=0.2).predictions
    assert (odd.confidence > 0.99, odd.atypical, odd.abstain) == (True, True, True)


def test_promises_need_labelled_examples(service):
    fit(service, method="cc", labels=["a", "b"])
    assert predict(service, ["hi"], priors={"a": 0.9}).predictions[0].atypical is None
    with pytest.raises(InvalidInput, match="coverage rests on labelled examples"):
        predict(service, ["hi"], coverage=0.9)


def test_precision_under_priors_allows_for_false_alarms_that_were_never_seen(service):
    info = fit(service, examples=data.rows([50, 50], signal=9), priors={"b": 0.01}, method="lda")
    precision, f1 = info.report.per_class[1].precision, info.report.macro_f1
    # The bound on none in 50 is about 9%, which would be nine false alarms for every true one.
    assert (precision.value, precision.low) == (1, pytest.approx(0.1, abs=0.02))
    assert f1.low < 0.7 < f1.value
    assert info.report.ece.high > 0.03


def test_a_good_filter_for_a_rare_label_is_not_told_to_check_its_labels(service):
    good, useless = (
        " ".join(fit(service, examples=data.rows([60, 60], signal=signal), priors={"b": 0.02}).report.advice)
        for signal in (3, 0)
    )
    assert ("recall target" in good, "check the labels" in good) == (True, False)
    assert "check the labels" in useless


def test_saturated_scores_are_not_taken_for_duplicates(service):
    rows = [{"label": a, "log_probs": {a: -1e-9, b: -20}} for a, b in ("ab", "ba")] * 50
    info = fit(service, examples=rows)
    assert (info.report.accuracy.value, info.warnings, evaluate(service, rows).warnings) == (1, [], [])
    assert "duplicate_examples" in warnings(fit(service, examples=data.rows([10, 10]) * 2))


@pytest.mark.parametrize("group", [lambda row: "all", lambda row: row["label"]])
def test_a_group_that_would_hold_out_whole_labels_is_ignored(service, group):
    info = fit(service, examples=[row | {"group": group(row)} for row in data.rows([20] * 3, signal=6)])
    assert "group_ignored" in warnings(info)
    assert info.report.accuracy.value > 0.9


def test_the_report_says_when_calibration_does_harm(service):
    rows = data.rows([2] * 16, signal=3)
    for row in rows:
        row["log_probs"]["a"] -= 3
    assert [
        advice for advice in fit(service, examples=rows, method="lda").report.advice if "raw model" in advice
    ]


def test_a_refit_keeps_what_it_is_not_told(service):
    long = {"text": "word " * 2000, "label": "billing"}
    fit(service, examples=[*TICKETS[:16], long], method="lda", options={"temperature": 2})
    info = refit(service, priors={"billing": 0.5})
    assert (info.method, info.options["temperature"], "truncated" in warnings(info)) == ("lda", 2, True)
    assert refit(service, method="bc").priors == pytest.approx(info.priors)
    assert refit(service, priors=None).priors is None


def test_a_text_is_judged_alike_beside_precomputed_scores(service):
    fit(service, examples=TICKETS[:30], prompt=TEMPLATE)
    [alone] = predict(service, ["éééééé"], max_error=0.99).predictions
    text, scores = predict(service, ["éééééé", {"log_probs": {"billing": -1}}], max_error=0.99).predictions
    assert (text.confidence, text.abstain) == (pytest.approx(alone.confidence), alone.abstain)
    assert (text.atypical, scores.atypical) == (True, None)
    assert (
        evaluate(service, [*TICKETS[30:40], {"log_probs": {"billing": -1}, "label": "billing"}]).report.n_rows
        == 11
    )


def test_scores_that_name_no_label_are_not_passed_off_as_evidence(service):
    fit(service, examples=data.rows([20, 20]))
    stray = {"log_probs": {"The": -11.0}, "label": "a"}
    response = predict(service, [stray], max_error=0.9)
    assert ("inputs[0]" in warnings(response)["censored"], response.predictions[0].abstain) == (True, True)
    with pytest.raises(InvalidInput, match="No key"):
        evaluate(service, [stray])
