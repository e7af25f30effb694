"""History is learned from, but the report and the guarantees rest on the trusted rows."""

import random

import numpy as np
import pytest

from quadcal.schemas.requests import FeedbackRequest, LabellingRequest
from quadcal.service.examples import list_flat_rows, list_training_rows
from quadcal.service.feedback import add_feedback, feedback_status
from quadcal.service.labelling import texts_to_label
from tests import data
from tests.calls import TEMPLATE, copies, fit, predict, refit, warnings
from tests.servers import problem, running_api
from tests.tiny import TICKETS


def noisy(rows):
    draw = random.Random(0)
    return [row | {"label": draw.choice("abc")} if draw.random() < 0.25 else row for row in rows]


def test_the_report_and_max_error_rest_on_the_trusted_rows(service):
    trusted, old, fresh = (data.rows([n] * 3, seed=n, signal=2.5) for n in (70, 500, 400))
    info = fit(service, method=None, examples=trusted, history=noisy(old))
    assert (info.n_examples, info.n_history, info.report.n_rows) == (1710, 1500, 210)
    answers = predict(service, fresh, max_error=0.1).predictions
    right = np.array([own.label == row["label"] for own, row in zip(answers, fresh)])
    answered = np.array([not own.abstain for own in answers])
    assert info.report.accuracy.low < right.mean() < info.report.accuracy.high
    assert (answered.mean() > 0.8, right[answered].mean() > 0.9) == (True, True)
    assert np.mean([own.confidence for own in answers]) == pytest.approx(right.mean(), abs=0.05)


def test_with_only_history_it_measures_agreement_until_a_sample_is_confirmed(service):
    truth = {row["text"]: row["label"] for row in TICKETS}
    info = fit(
        service, history=[row | {"label": "billing"} for row in TICKETS[:4]] + TICKETS[4:40], method="bc"
    )
    assert (info.report.n_rows, "agreement" in warnings(info)["measures_history"]) == (40, True)
    items = texts_to_label(service, "t", LabellingRequest(count=12)).items
    confirmed = [own.fields | {"label": truth[own.fields["text"]]} for own in items]
    add_feedback(service, "t", FeedbackRequest(examples=confirmed, sampling="random"))
    info = refit(service, feedback=True)
    assert (info.n_examples, info.n_history, info.report.n_rows) == (40, 28, 12)
    assert "measures_history" not in warnings(info)


def test_history_follows_a_rename_and_overrules_only_earlier_history(service):
    def labels():
        items = list_training_rows(service, "t", None, [], 0, 100).items
        return {own.fields["text"]: (own.label, own.history) for own in items}

    trusted, old = TICKETS[:16], TICKETS[16:30]
    fit(service, examples=trusted, history=old, prompt=TEMPLATE, method="bc")
    changed = [row | {"label": "payments"} for row in (*trusted, old[0])]
    assert refit(service, relabel={"billing": "payments"}, history=changed).n_examples == 30
    assert labels() == {
        row["text"]: (row["label"].replace("billing", "payments"), row in old) for row in TICKETS[:30]
    } | {old[0]["text"]: ("payments", True)}
    assert len(list_flat_rows(service, "t", None, [], 0, None).items) == 16


def test_history_comes_as_a_second_file_or_alone_and_can_be_erased(tmp_path, scorer):
    def table(header, numbers):
        return "x.csv", header + "\n" + "".join(f"Ticket number {n},{'ab'[n % 2]}\n" for n in numbers)

    files = {"file": table("text,label", range(12)), "history": table("Message,Category", range(100, 120))}
    with running_api(tmp_path, scorer) as api:
        assert api.post("/calibrators?dry_run=true", files=files).json()["n_history"] == 20
        info = api.post("/calibrators", files=files, data={"task_id": "t"}).json()
        assert (info["method"], info["n_history"], info["report"]["n_rows"]) == ("auto", 20, 12)
        more = {"history": table("text,label", range(110, 130))}
        assert api.post("/calibrators/t/refit", files=more).json()["n_history"] == 30
        assert api.post("/calibrators", files=more).json()["report"]["n_rows"] == 20
        broken = files | {"history": ("x.csv", "text,label\n")}
        assert "In history" in problem(api.post("/calibrators", files=broken), 422)
        assert api.post("/calibrators/t/erase", json={"texts": ["Ticket number 101"]}).json()["rows"] == 1
        assert copies(tmp_path / "t", "Ticket number 101") == 0


def test_checked_mistakes_keep_their_place_in_a_measured_history(service):
    old = [row | {"id": number} for number, row in enumerate(data.rows([150] * 3, signal=1.2))]
    before = fit(service, method=None, history=old + old[:50]).report
    answers = predict(service, old).predictions
    wrong = [row for row, own in zip(old, answers) if own.label != row["label"]]
    assert len(wrong) > 50
    add_feedback(service, "t", FeedbackRequest(examples=wrong, sampling="selected"))
    after = refit(service, feedback=True).report
    assert (after.n_rows, after.accuracy.value) == (500, pytest.approx(before.accuracy.value, abs=0.02))


def test_history_that_is_unlike_the_rest_is_not_measured(service):
    lopsided = data.rows([300, 0, 0], seed=1)
    fit(service, method=None, history=data.rows([50] * 3))
    for _ in range(2):
        info = refit(service, history=lopsided)
        assert (info.n_history, info.report.n_rows) == (450, 150)
    assert refit(service, history=data.rows([20] * 3, seed=2)).report.n_rows == 210


def test_estimate_size_keeps_the_trusted_rows(service):
    info = fit(service, examples=data.rows([20] * 3), history=data.rows([300] * 3, seed=1), estimate_size=200)
    assert (info.n_examples, info.n_history, info.report.n_rows) == (200, 140, 60)


def test_checked_rows_are_measured_when_a_refit_brings_them(service):
    fit(service, history=TICKETS[:40], method="bc")
    info = refit(service, examples=TICKETS[:24])
    assert (info.report.n_rows, "measures_history" in warnings(info)) == (24, False)


def test_only_rows_in_scope_end_the_measuring_of_history(service):
    trusted = data.rows([3] * 3) + [row | {"label": "none"} for row in data.rows([1] * 3, seed=2)]
    info = fit(service, examples=trusted, history=data.rows([20] * 3, seed=1), out_of_scope=["none"])
    assert info.report.n_rows == 69


def test_confirming_a_sample_leaves_only_that_sample_pending(service):
    fit(service, history=TICKETS[:40], method="bc")
    add_feedback(service, "t", FeedbackRequest(examples=TICKETS[:12], sampling="random"))
    assert feedback_status(service, "t").pending == 12


def test_a_multilabel_refit_takes_history(service):
    rows = [{"text": row["text"], "labels": [row["label"]]} for row in TICKETS[:40]]
    fit(service, kind="multilabel", method=None, examples=rows[:24])
    assert refit(service, history=rows[24:]).n_history == 16
