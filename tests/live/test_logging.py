"""Which inputs are logged, and that limits, expiry and erasure remove them."""

import random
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
from tests.live.traffic import TEXTS, TRUTH, labels, traffic
from tests.servers import running_api
from tests.tiny import TICKETS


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


def test_a_share_is_random_within_a_request(service):
    fit(service, examples=data.rows([10, 10, 10]))
    capture.set_logging(service, "t", LoggingRequest(share=0.1))
    random.seed(0)
    predict(service, traffic(3000))
    log = capture.current_log(service, service.registry.history("t"))
    ids = [own.entry.id - 1000 for own in log.listed("logged")]
    assert (len(ids), np.mean(ids)) == (pytest.approx(300, abs=50), pytest.approx(1500, abs=150))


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


def test_an_erasure_reads_an_id_as_feedback_does(texts, tmp_path):
    texts.predict("t", [{"id": "1001.0", "text": "Swordfish"}])
    assert (texts.erase("t", ids=[1001])["rows"], copies(tmp_path, "Swordfish")) == (1, 0)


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
