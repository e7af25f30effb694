"""Logged predictions, the labels that arrive for them later, and the accuracy that those show."""

import csv
import io
import json
import random
import re
import time
from types import SimpleNamespace

import numpy as np
import pytest

from quadcal.client import Client
from quadcal.errors import InvalidInput, Unavailable
from quadcal.limits import Limits
from quadcal.registry import logged
from quadcal.schemas.live import LoggingRequest
from quadcal.service import capture, tasks
from quadcal.service.live import live
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from tests import data
from tests.calls import TEMPLATE, copies, fit, predict
from tests.servers import running_api, until
from tests.tiny import TICKETS

TEXTS = [{"id": f"T-{n}", "text": row["text"]} for n, row in enumerate(TICKETS[25:65])]
TRUTH = [{"id": f"T-{n}", "label": row["label"]} for n, row in enumerate(TICKETS[25:65])]


@pytest.fixture
def api(tmp_path, scorer):
    with running_api(tmp_path, scorer) as api:
        yield api


@pytest.fixture
def client(api):
    with Client(str(api.base_url), retries=0) as client:
        yield client


@pytest.fixture
def texts(client):
    client.fit(TICKETS[:24], task_id="t", prompt=TEMPLATE, method="quadcal")
    client.set_logging("t", 1)
    return client


@pytest.fixture
def scores(client):
    client.fit(data.rows([40, 40, 40]), task_id="t", method="quadcal")
    client.set_logging("t", 1)
    return client


def traffic(count, seed=1):
    return [row | {"id": 1000 * seed + n} for n, row in enumerate(data.rows([count // 3] * 3, seed))]


def labels(rows):
    return [{"id": row["id"], "label": row["label"]} for row in rows]


def share_right(answers, rows, key="label"):
    return pytest.approx(np.mean([own[key] == row["label"] for own, row in zip(answers, rows)]))


def days_later(monkeypatch, days):
    monkeypatch.setattr(logged, "time", SimpleNamespace(time=lambda: time.time() + days * 86400))


def test_by_default_no_input_is_kept(client, tmp_path):
    client.fit(TICKETS[:24], task_id="t", prompt=TEMPLATE, method="bc")
    client.predict("t", [{"id": 1, "text": "Swordfish"}])
    assert (client.logging("t")["share"], client.live("t")["n_rows"], copies(tmp_path, "Swordfish")) == (
        0,
        0,
        0,
    )
    with pytest.raises(InvalidInput, match="never been logged"):
        client.feedback("t", [{"id": 1, "label": "billing"}])


def test_live_measures_the_answers_that_each_version_gave(scores):
    first, second = traffic(300), traffic(300, 2)
    old = scores.predict("t", first, max_error=0.25)["predictions"]
    scores.refit("t", method="none")
    new = scores.predict("t", second)["predictions"]
    receipt = scores.feedback("t", [*labels(first + second[:150]), {"id": "nobody", "label": "a"}])
    assert (receipt["accepted"], receipt["unknown_ids"]) == (450, ["nobody"])

    found = scores.live("t")
    one, two = found["by_version"].values()
    assert (found["n_rows"], found["labelled_share"], two["labelled_share"]) == (600, 0.75, 0.5)
    assert (one["accuracy"]["value"], two["accuracy"]["value"]) == (
        share_right(old, first),
        share_right(new[:150], second),
    )
    answered = [(own, row) for own, row in zip(old, first) if not own["abstain"]]
    assert (1 - one["answered_error"]["value"], len(answered) < 300) == (share_right(*zip(*answered)), True)
    assert one["calibration_error"]["value"] < 0.1 < two["calibration_error"]["low"]
    assert sum(own["n_labelled"] for own in found["by_day"].values()) == 450
    gauge = re.search(r'quadcal_live_accuracy\{part="value",task="t"\} (.*)', scores.metrics())
    assert float(gauge[1]) == found["accuracy"]["value"]
    scores.delete("t")
    assert 'part="value",task="t"' not in scores.metrics()


def test_a_decision_is_the_answer_that_was_given(scores):
    rows = traffic(90)
    answers = scores.predict("t", rows, costs={"a": {"b": 50, "c": 50}})["predictions"]
    scores.feedback("t", labels(rows))
    assert any(own["decision"] != own["label"] for own in answers)
    assert scores.live("t")["accuracy"]["value"] == share_right(answers, rows, "decision")


def test_an_answer_keeps_its_meaning_when_labels_swap_names_and_a_correction_replaces_a_label(scores):
    rows = traffic(90)
    answers = scores.predict("t", rows)["predictions"]
    scores.feedback("t", [{"id": row["id"], "label": "c"} for row in rows])
    scores.refit("t", relabel={"a": "b", "b": "a"})
    scores.feedback(
        "t", [own | {"label": {"a": "b", "b": "a"}.get(own["label"], "c")} for own in labels(rows)]
    )
    assert scores.live("t")["accuracy"]["value"] == share_right(answers, rows)
    assert scores.evaluate("t")["shadow"]["n_changed"] == 0


def test_picked_rows_are_not_measured_and_reported_mistakes_are_pointed_out(scores):
    rows = traffic(600)
    wrong = [
        row
        for row, own in zip(rows, scores.predict("t", rows)["predictions"])
        if own["label"] != row["label"]
    ]
    scores.feedback("t", wrong)
    scores.feedback("t", labels(wrong), sampling="selected")
    assert scores.live("t")["accuracy"] is None
    scores.feedback("t", labels(wrong))
    assert [own["code"] for own in scores.live("t")["warnings"]] == ["labels_not_random"]
    assert scores.refit("t", feedback=True)["report"]["n_rows"] == 120
    scores.feedback("t", labels(rows), sampling="random")
    assert (scores.live("t")["warnings"], scores.refit("t", feedback=True)["report"]["n_rows"]) == ([], 720)


def test_a_share_is_random_within_a_request(service):
    fit(service, examples=data.rows([10, 10, 10]))
    capture.set_logging(service, "t", LoggingRequest(share=0.1))
    random.seed(0)
    predict(service, traffic(3000))
    log = capture.current_log(service, service.registry.history("t"))
    ids = [own.entry.id - 1000 for own in log.listed("logged")]
    assert (len(ids), np.mean(ids)) == (pytest.approx(300, abs=50), pytest.approx(1500, abs=150))


FILES = {
    "plain": "id,label\n{rows}",
    "named": "Ticket ID,Team\n{rows}",
    "bare": "ticket,label\n{rows}",
}


@pytest.mark.parametrize("layout", [*FILES, "export", "json"])
def test_a_file_of_ids_and_labels_reaches_the_rows_of_another_replica(texts, tmp_path, scorer, layout):
    with running_api(tmp_path, scorer) as other:
        other.post("/predict", json={"task_id": "t", "inputs": TEXTS}).raise_for_status()
        until(lambda: texts.logging("t")["n_rows"] == 40)
    lines = [f"{own['id']},{own['label']}" for own in [*TRUTH, {"id": "T-99", "label": "billing"}]]
    content = {
        "export": "ID,Category,Closed at,Resolution\n"
        + "\n".join(f"{own},2026-01-02,We sent number {n} a refund" for n, own in enumerate(lines)),
        "json": json.dumps([*TRUTH, {"id": "T-99", "label": "billing"}]),
    }.get(layout) or FILES[layout].format(rows="\n".join(lines))
    receipt = texts.feedback("t", io.BytesIO(content.encode()))
    assert (receipt["accepted"], receipt["unknown_ids"]) == (40, ["T-99"])
    assert [row["fields"]["text"] for row in texts.feedback_rows("t")] == [row["text"] for row in TEXTS]


def test_rows_with_texts_and_rows_with_ids_can_be_mixed_and_sent_again(texts):
    texts.predict("t", [{"id": 7, "text": "Old"}, {"id": 7, "text": "New"}])
    rows = [{"id": "7.0", "text": " ", "label": "billing"}, {"id": 8, "label": "billing"}, TICKETS[99]]
    first, again = (texts.feedback("t", rows, idempotency_key="k") for _ in range(2))
    assert [own["code"] for own in first["warnings"]] == ["unknown_ids", "ids_reused"]
    assert (first | {"warnings": []}, first["unknown_ids"]) == (again, [8])
    assert [row["fields"]["text"] for row in texts.feedback_rows("t")] == ["New", TICKETS[99]["text"]]
    with pytest.raises(InvalidInput, match=r"examples\[1\] lacks"):
        texts.feedback("t", [rows[0], {"label": "billing"}])
    assert (
        texts.feedback("t", io.BytesIO(b"id,Message,label\n9,Where is my parcel?,billing"))["accepted"] == 1
    )


def test_logged_texts_are_the_pool_and_only_random_draws_of_them_are_measured(client, tmp_path):
    client.fit(TICKETS[:24], task_id="t", prompt=TEMPLATE)
    client.set_logging("t", 1)
    client.predict("t", [*TEXTS[:20], *(row["text"] for row in TEXTS[20:])])
    assert (client.pool("t")["size"], copies(tmp_path, TEXTS[0]["text"])) == (40, 1)
    items = client.to_label("t", count=20)["items"]
    for item in items:
        client.feedback(
            "t", [item["fields"] | {"id": item["id"], "label": "billing"}], sampling=item["sampling"]
        )
    assert (client.live("t")["n_labelled"], len(items)) == (10, 20)
    assert client.refit("t", pool=True, feedback=True)["n_examples"] == 44


def test_the_shadow_test_lists_what_would_change(scores):
    rows = traffic(150)
    with pytest.raises(InvalidInput, match="no logged rows"):
        scores.evaluate("t")
    old = scores.predict("t", rows)["predictions"]
    scores.set_logging("t", 0)
    scores.refit("t", method="none", activate=False)
    new = scores.predict("t", rows, version=2)["predictions"]
    changed = {
        row["id"]: (a["label"], b["label"]) for row, a, b in zip(rows, old, new) if a["label"] != b["label"]
    }
    found = scores.evaluate("t", version=2)
    assert {own["id"]: (own["old"], own["new"]) for own in found["shadow"]["changed_rows"]} == changed
    assert (found["report"], found["shadow"]["changed_share"]["value"]) == (None, len(changed) / 150)

    scores.feedback("t", labels(rows[:90]))
    found, plain = scores.evaluate("t", version=2), scores.evaluate("t", rows[:90], version=2, baseline=1)
    assert found["report"]["accuracy"] == plain["report"]["accuracy"]
    assert [found["shadow"][key] for key in ("n_broken", "n_fixed")] == [
        plain["comparison"][key] for key in ("n_broken", "n_fixed")
    ]
    assert scores.evaluate("t", version=2, limit=10)["shadow"]["n_rows"] == 20
    scores.refit("t", feedback=True, activate=False)
    found = scores.evaluate("t", version=3)
    assert (found["report"], found["shadow"]["n_labelled"], found["warnings"][0]["code"]) == (
        None,
        0,
        "seen_examples",
    )


def test_a_multilabel_answer_is_right_if_every_label_is(client):
    rows = [
        {"text": row["text"], "labels": [row["label"]] * (n % 4 > 0)} for n, row in enumerate(TICKETS[:40])
    ]
    client.fit(rows, task_id="t", kind="multilabel")
    client.set_logging("t", 1)
    answers = client.predict("t", TEXTS[20:])["predictions"]
    truths = [
        {"id": own["id"], "labels": own["labels"] if n < 15 else [*{"billing"} ^ {*own["labels"]}]}
        for n, own in enumerate(answers)
    ]
    lines = "id,labels\n" + "".join(f"{own['id']},{'|'.join(own['labels']) or '[]'}\n" for own in truths)
    assert client.feedback("t", io.BytesIO(lines.encode()))["accepted"] == 20
    assert (client.live("t")["accuracy"]["value"], client.evaluate("t")["report"]["accuracy"]["value"]) == (
        0.75,
        0.75,
    )


@pytest.mark.parametrize("by_clean_up", [False, True])
def test_rows_expire_unless_they_have_a_label(texts, api, tmp_path, monkeypatch, by_clean_up):
    texts.predict("t", TEXTS)
    texts.feedback("t", TRUTH[:5])
    texts.suggest("t")
    texts.set_logging("t", 0)
    days_later(monkeypatch, 29)
    assert texts.logging("t")["n_rows"] == 40
    days_later(monkeypatch, 31)
    api.jobs.clean_up() if by_clean_up else texts.pool("t")
    assert [copies(tmp_path, own["text"]) for own in TEXTS[3:7]] == [1, 1, 0, 0]
    assert texts.feedback("t", TRUTH[4:6])["unknown_ids"] == ["T-5"]
    found = texts.live("t")
    assert (found["n_rows"], found["n_labelled"], found["labelled_share"]) == (5, 5, None)


def test_erasing_and_clearing_cover_logged_rows(texts, tmp_path):
    texts.predict("t", TEXTS)
    texts.feedback("t", TRUTH[:2])
    texts.set_logging("t", 0)
    assert texts.erase("t", ids=["T-0", "T-2"])["rows"] == 3
    assert [copies(tmp_path, own["text"]) for own in TEXTS[:4]] == [0, 1, 0, 1]
    texts.clear_pool("t")
    assert ([copies(tmp_path, own["text"]) for own in TEXTS[:4]], texts.live("t")["n_labelled"]) == (
        [0, 1, 0, 0],
        1,
    )


@pytest.mark.parametrize("removal", ["erase", "delete"])
def test_rows_in_the_memory_of_a_slow_replica_do_not_come_back(texts, tmp_path, scorer, removal):
    slow = Service(FolderStore(tmp_path), scorer)
    predict(slow, TEXTS[:1])
    if removal == "erase":
        texts.erase("t", ids="T-0")
    else:
        texts.delete("t")
        texts.fit(TICKETS[:24], task_id="t", prompt=TEMPLATE, method="bc")
        assert texts.logging("t")["share"] == 0
    capture.write_pending(slow, "t")
    assert (slow.pending.task_ids(), copies(tmp_path, TEXTS[0]["text"])) == ([], 0)


def test_the_pools_limits_bound_the_rows_without_a_label(tmp_path):
    with running_api(tmp_path, None, Limits(max_pool_rows=50)) as api, Client(str(api.base_url)) as client:
        client.fit(data.rows([10, 10, 10]), task_id="t", method="bc")
        client.set_logging("t", 1)
        rows = traffic(90)
        assert len(client.predict("t", rows)["predictions"]) == 90
        assert [client.logging("t")[key] for key in ("n_rows", "is_full")] == [50, True]
        assert [own["code"] for own in client.live("t")["warnings"]] == ["logging_full"]
        client.feedback("t", labels(rows[:20]))
        client.predict("t", traffic(90, 2))
        assert client.logging("t")["n_rows"] == 70


def test_a_failing_store_fails_no_prediction_and_loses_no_row(service, monkeypatch):
    def refuse(*_):
        raise Unavailable("store_failed", "The disk is full.")

    fit(service, examples=data.rows([10, 10, 10]))
    capture.set_logging(service, "t", LoggingRequest(share=1))
    with monkeypatch.context() as patch:
        patch.setattr(FolderStore, "_create", refuse)
        for seed in (1, 2):
            assert len(predict(service, traffic(30, seed)).predictions) == 30
            assert live(service, "t").n_rows == 0
    assert live(service, "t").n_rows == 60
    tasks.delete(service, "t")


def test_the_command_line_closes_the_loop_on_a_store(quadcal, tmp_path):
    def file(name, rows):
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
        return tmp_path / name

    def run(*words, **options):
        return quadcal(*words, "--store", tmp_path / "store", **options)

    run("fit", file("fit", data.rows([20, 20, 20])), "--task-id", "t", "--model", "none", "--note", "First")
    assert "logs nothing" in run("logging", "t")
    assert "100%" in run("logging", "t", "--share", 1, "--days", 3)
    rows = traffic(60)
    run(
        "predict",
        "t",
        file(
            "inputs",
            [{"customer_id": 5, "ticket_id": row["id"], "log_probs": row["log_probs"]} for row in rows],
        ),
    )
    assert "None of the 60" in run("live", "t")
    assert "Stored 60" in run("feedback", "t", file("truth", labels(rows)))
    assert "100% of the recent" in run("live", "t")
    run("refit", "t", "--method", "none", "--no-activate")
    assert "would change" in run("evaluate", "t", "--version", 2)
    assert "Check failed" in run("evaluate", "t", "--version", 2, "--min-accuracy", 0.99, status=3)
    assert re.search("fit .* First.*logging .* days 3", run("events", "t"), re.DOTALL)
    run("logging", "t", "--days", 1e-9)
    run("predict", "t", file("more", [{"id": "latecomer", "log_probs": rows[0]["log_probs"]}]))
    assert copies(tmp_path / "store", "latecomer") == 0
    assert "from version 1. Its method is none instead of auto." in run("show", "t")


def table(header, rows):
    csv.writer(text := io.StringIO()).writerows([header.split(","), *rows])
    return io.BytesIO(text.getvalue().encode())


def test_the_logged_texts_show_whether_a_files_column_holds_the_inputs(texts):
    def stored(header, cells, **settings):
        texts.clear_feedback("t")
        file = table(header, [[own["id"], own["label"], cell] for own, cell in zip(TRUTH, cells)])
        codes = {own["code"] for own in texts.feedback("t", file, **settings)["warnings"]} - {
            "columns_guessed"
        }
        return (
            [row["fields"]["text"] for row in texts.feedback_rows("t")],
            texts.live("t")["n_labelled"],
            codes,
        )

    inputs, comments = (
        [own["text"] for own in TEXTS],
        [f"We phoned the customer {n} times" for n in range(40)],
    )
    with pytest.raises(InvalidInput, match="text_column"):
        stored("id,label,Subject", inputs)
    texts.predict("t", TEXTS[:30])
    assert stored("id,label,comment", comments) == (inputs[:30], 30, {"unknown_ids"})
    assert stored("id,label,Subject", inputs) == (inputs, 0, {"not_measured_live"})
    assert stored("Ticket ID,label,text", inputs, sampling="random") == (inputs, 30, set())
    texts.refit("t", feedback=True)
    texts.clear_feedback("t")
    assert texts.live("t")["n_labelled"] == 30


def test_an_erasure_reads_an_id_as_feedback_does(texts, tmp_path):
    texts.predict("t", [{"id": "1001.0", "text": "Swordfish"}])
    assert (texts.erase("t", ids=[1001])["rows"], copies(tmp_path, "Swordfish")) == (1, 0)


def test_live_treats_rows_that_are_out_of_scope_or_repeated_as_an_evaluation_does(scores):
    rows = traffic(90)
    scores.predict("t", rows)
    scores.feedback(
        "t",
        [*labels(rows[:60]), *({"id": own["id"], "label": "junk"} for own in rows[60:])],
        out_of_scope="junk",
    )
    found = scores.live("t")
    assert (found["n_out_of_scope"], found["accuracy"]) == (
        30,
        pytest.approx(scores.evaluate("t", rows[:60])["report"]["accuracy"]),
    )
    assert found["answered_error"]["value"] == pytest.approx(1 - found["accuracy"]["value"] * 60 / 90)
    scores.predict("t", rows * 9)
    assert scores.live("t")["accuracy"] == pytest.approx(found["accuracy"])
    scores.refit("t", relabel={"a": "b"})
    scores.feedback("t", [{"id": own["id"], "label": "b"} for own in rows])
    assert [own["code"] for own in scores.live("t")["warnings"]] == ["labels_merged_since"]


def test_inputs_that_are_not_texts_are_never_handed_out_to_label(texts):
    scored = [{"log_probs": dict.fromkeys(texts.interface("t")["labels"], -1.0 - n)} for n in range(30)]
    texts.predict("t", [*scored, " ", *TEXTS[:10]])
    items = texts.to_label("t", count=10)["items"]
    assert sorted(own["id"] for own in items) == [own["id"] for own in TEXTS[:10]]


@pytest.mark.parametrize("removal", ["clearing", "expiry"])
def test_picked_rows_stay_unmeasured_once_the_texts_that_nobody_labelled_are_gone(
    texts, monkeypatch, removal
):
    texts.predict("t", TEXTS)
    texts.feedback("t", TRUTH[:20], sampling="selected")
    texts.to_label("t", count=16)
    before = texts.refit("t", feedback=True, activate=False)["report"]["n_rows"]
    texts.clear_pool("t") if removal == "clearing" else days_later(monkeypatch, 31)
    assert (texts.pool("t")["size"], texts.refit("t", feedback=True)["report"]["n_rows"], before) == (
        0,
        24,
        24,
    )
