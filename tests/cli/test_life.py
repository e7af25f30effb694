"""Erasing, stale activations, and labelling while other people change the task."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from quadcal import Client, QuadCalError
from quadcal.cli import label
from quadcal.cli.label_saving import names_in
from tests.cli.calls import line_with
from tests.tiny import TICKETS

ROWS = [row | {"id": f"T-{number}"} for number, row in enumerate(TICKETS[:24])]


@pytest.fixture
def client(api, served):
    with Client(str(api.base_url)) as client:
        client.fit(ROWS, task_id="life", method="bc", prompt={"shots": 0})
        client.add_to_pool("life", [f"Ticket {number}" for number in range(12)])
        yield client
        client.delete("life")


def label_as(answers, monkeypatch, capfd):
    """Run `quadcal label`. The generator `answers` is sent each text shown, and yields what is typed."""

    def readline():
        printed.append(capfd.readouterr().out)
        return answers.send(printed[-1].rpartition("] ")[2].partition("\n")[0])

    printed = []
    next(answers)
    with monkeypatch.context() as patch, Client() as client, ThreadPoolExecutor(2) as threads:
        patch.setattr(sys, "stdin", SimpleNamespace(readline=readline))
        label._Session(client, client.get("life"), threads, may_fit=True).run(None)
    return "".join(printed)


def test_erasing_on_a_store(quadcal, model_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("QUADCAL_STORE", str(tmp_path / "store"))
    fit = "fit", "-", "--task-id", "t", "--method", "bc", "--config", '{"prompt": {"shots": 1}}'
    info = json.loads(quadcal(*fit, "--model", model_folder, "--json", given=json.dumps(ROWS)))
    shown = info["prompt"]["demonstrations"][0]["text"]
    first, second, *_ = (row for row in ROWS if row["text"] != shown)

    monkeypatch.setenv("QUADCAL_TEXT", shown)
    assert "Nothing is named" in quadcal("erase", "t", status=1)
    assert "nothing was erased" in quadcal("erase", "t", "--id", "T-99")
    with monkeypatch.context() as patch:
        patch.setattr("quadcal.cli.erase.sys", SimpleNamespace(stdin=SimpleNamespace(isatty=lambda: True)))
        assert "Erase 1 text from 't'" in quadcal("erase", "t", "--text", shown, given="n\n", status=1)
    erased = quadcal("erase", "t", "--ids-file", "-", given=f"{first['id']}\r{second['id']}\r\n\n")
    assert erased == "Erased 2 rows from t.\n"
    erased = quadcal("erase", "t", "--text", shown)
    assert "Version 1 showed an erased text" in erased
    assert "Version 2 was fitted without it" in erased
    assert len(quadcal("examples", "t").splitlines()) == 21


def test_activation_and_feedback_name_a_version(quadcal, client):
    old = client.get("life")["version"]
    swap = "--rename", "billing=account", "--rename", "account=billing"
    assert f"Points of accuracy gained over version {old}" in quadcal("refit", "life", *swap)
    quadcal("feedback", "life", "-", "--version", old, given="text,label\nHello,billing\n")
    assert "another label" in quadcal("feedback", "life", "-", given="text,label\nHello,shipping\n")
    listed, (first, second) = quadcal("feedback", "life", "--list"), client.feedback_rows("life")
    assert line_with(first["row"], listed).endswith("billing account - Hello")
    assert line_with(second["row"], listed).endswith('shipping shipping ["account"] Hello')
    assert f"is {old + 1}, not {old}" in quadcal("activate", "life", old, "--expected", old, status=1)
    assert f"{old} active" in quadcal("activate", "life", old, "--expected", old + 1)


def test_answers_follow_a_swap_and_a_deleted_version(client, monkeypatch, capfd):
    def answers():
        yield
        shown = client.get("life")["version"]
        client.refit("life", relabel={"billing": "account", "account": "billing", "shipping": "parcels"})
        yield "billing"
        client.delete_version("life", shown)
        yield "shipping"
        yield "billing"

    with pytest.raises(QuadCalError, match="labels have changed"):
        label_as(answers(), monkeypatch, capfd)
    assert [row["current_label"] for row in client.feedback_rows("life")] == ["account", "parcels"]


def test_a_pause_a_disagreement_and_an_undo(client, monkeypatch, capfd):
    def answers():
        text = yield
        client.feedback("life", [{"text": text, "label": "account"}])
        yield "billing"
        client.feedback("life", [{"text": text, "label": "shipping"}])
        assert (yield "<") == text
        assert [row["label"] for row in client.feedback_rows("life")] == ["account", "shipping"]
        # Someone else labels all but two of the texts during a long pause.
        *taken, last = (f"Ticket {number}" for number in range(12) if f"Ticket {number}" != text)
        client.feedback("life", [{"text": own, "label": "account"} for own in taken])
        monkeypatch.setattr(label, "time", SimpleNamespace(time=lambda: time.time() + 720))
        assert (yield "") == last
        yield "."

    assert "Someone labelled this text account before" in label_as(answers(), monkeypatch, capfd)


def test_a_name_that_passed_to_a_new_label_is_not_trusted():
    def version(**words):
        return {"labels": list(words), "label_words": words}

    shown = version(a=["a"], b=["b"])
    assert names_in(version(c=["a", "b"]), shown, ["a", "b"]) == ["c"]
    assert names_in(version(x=["x"], a=["a"], b=["b"]), shown, ["a"]) is None
