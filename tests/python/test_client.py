import asyncio
import io
import json
import pickle
import subprocess
import sys
import typing
from types import SimpleNamespace

import httpx
import numpy as np
import pandas as pd
import pytest
from fastapi import FastAPI, Request, Response
from huggingface_hub import InferenceClient, constants

from quadcal import AsyncClient, Client, QuadCalError, answers, errors
from quadcal.datasets import SAMPLE
from quadcal.server.access import Access
from quadcal.settings import ServerSettings
from tests import data
from tests.servers import Holding, running_api, serving, until
from tests.tiny import TICKETS


class Flaky(httpx.HTTPTransport):
    """Loses the answers to the first few requests, which the server has carried out."""

    def __init__(self, *faults):
        super().__init__()
        self.faults = list(faults)

    def handle_request(self, request):
        response = super().handle_request(request)
        if not self.faults:
            return response
        response.close()
        if isinstance(fault := self.faults.pop(0), Exception):
            raise fault
        return fault


@pytest.fixture
def client(api):
    with Client(str(api.base_url)) as client:
        yield client


def test_its_import_is_light():
    code = "import sys; from quadcal import Client; print(*{'torch', 'sklearn', 'numpy'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
        == "\n"
    )


def test_every_call_and_the_types_of_its_answer(client, tmp_path):
    seen = []
    (path := tmp_path / "tickets.csv").write_bytes(b"".join(SAMPLE.read_bytes().splitlines(True)[:25]))
    fitted = client.fit(
        str(path), task_id="client", method="bc", label_column="label", on_progress=seen.append
    )
    assert (fitted["method"], seen[-1]["status"], client.get("client")) == ("bc", "succeeded", fitted)
    predicted = client.predict("client", np.array(["a", "b"]), coverage=np.float64(0.8))
    with path.open("rb") as file:
        evaluation = client.evaluate("client", file)
    for kind, value in (
        (answers.Calibrator, fitted),
        (answers.Report, fitted["report"]),
        (answers.Standing, fitted["report"]["methods"][0]),
        (answers.Job, seen[-1]),
        (answers.Predictions, predicted),
        (answers.Prediction, predicted["predictions"][1]),
        (answers.Evaluation, evaluation),
    ):
        assert kind.__required_keys__ <= set(value), typing.get_type_hints(kind)
    assert len(client.predict("client", "one text")["predictions"]) == 1
    assert client.dry_run(TICKETS)["method"] == "auto"
    assert client.feedback("client", [{"text": "new", "label": "billing"}])["accepted"] == 1
    assert client.suggest("client", ["new", "newer"])[0]["index"] == 1
    assert client.drift("client", hours=1)["n_predictions"] == 3
    assert client.refit("client", feedback=True)["comparison"]["old_version"] == 1
    assert client.activate("client", 1)["active"]
    assert [each["active"] for each in client.versions("client")] == [True, False]
    client.delete("client")
    assert "client" not in [each["task_id"] for each in client.calibrators()]


def test_a_data_frame(client):
    frame = (
        pd.DataFrame(TICKETS[:20]).set_axis(["Body", "Equipo"], axis=1).assign(at=pd.Timestamp("2025-01-01"))
    )
    assert client.fit(frame, task_id="frame", label_column="Equipo", method="bc")["n_examples"] == 20
    assert len(client.predict("frame", frame.assign(text=None))["predictions"]) == 20
    frame = frame.set_axis([f"row {n % 19}" for n in range(20)])
    answer, predicted = client.predict("frame", frame), client.predict_frame("frame", frame, batch_rows=7)
    assert (list(predicted.index), predicted.attrs["version"]) == (list(frame.index), 1)
    assert list(predicted["label"]) == [each["label"] for each in answer["predictions"]]
    expected = [each["probabilities"]["billing"] for each in answer["predictions"]]
    assert list(predicted["p_billing"]) == pytest.approx(expected, abs=1e-3)
    from_series = client.predict_frame("frame", frame["Body"][5:7], costs={})
    assert from_series["decision"].to_dict() == predicted["label"][5:7].to_dict()
    assert list(client.predict_frame("frame", frame[:0])["label"]) == []


def test_a_frame_of_predictions_needs_pandas(client, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(errors.InvalidInput, match="need pandas"):
        client.predict_frame("none", ["a"])


def test_multilabel_rows_and_frames_in_every_layout(client):
    texts, tags = [row["text"] for row in TICKETS[:12]], [["x", "y"][: n % 3] for n in range(12)]
    flags = pd.DataFrame(
        {"text": texts, "x": [int("x" in own) for own in tags], "y": ["y" in own for own in tags]}
    )
    for examples, settings in (
        (pd.DataFrame({"text": texts, "tags": tags}), {}),
        (pd.DataFrame({"text": texts, "labels": list(map(np.array, tags))}), {}),
        (flags, {}),
        (flags.assign(other=flags["x"]), {"label_column": flags.columns[1:]}),
        ([{"text": text, "labels": set(own)} for text, own in zip(texts, tags)], {}),
        (
            [{"text": text, "labels": "+".join(own)} for text, own in zip(texts, tags)],
            {"label_separator": "+"},
        ),
    ):
        assert client.dry_run(examples, kind="multilabel", **settings)["label_counts"] == {"x": 8, "y": 4}
    client.fit(flags, task_id="flags", kind="multilabel")
    predicted = client.predict_frame("flags", flags)
    assert list(predicted["labels"]) == [
        each["labels"] for each in client.predict("flags", texts)["predictions"]
    ]
    assert not {"label", "confidence"} & set(predicted)


def test_a_refit_takes_rows_a_frame_or_a_file(client, tmp_path):
    client.fit(data.rows([4, 4]), task_id="grown", method="bc")
    rows = [row | {"label": "z", "channel": "mail"} for row in data.rows([3, 0], seed=1)]
    (file := tmp_path / "more.json").write_text(json.dumps(rows[2:]))
    assert client.refit("grown", examples=rows[:1], relabel={"a": "z"})["labels"] == ["z", "b"]
    assert client.refit("grown", pd.DataFrame(rows[1:2]), activate=False)["n_examples"] == 10
    assert client.refit("grown", file, version=3)["n_examples"] == 11
    frame = pd.DataFrame([*rows, rows[0] | {"label": "other"}])
    found = client.evaluate("grown", frame, baseline=1, by="channel", out_of_scope="other")
    counts = (
        found["comparison"]["n_rows"],
        found["slices"]["mail"]["n_rows"],
        found["report"]["out_of_scope"]["n_rows"],
    )
    assert counts == (3, 3, 1)


def test_history_takes_what_examples_take(client, tmp_path):
    trusted, past = data.rows([6, 6]), data.rows([4, 4], seed=1)
    (file := tmp_path / "past.json").write_text(json.dumps(past))
    for examples, history in (
        (trusted, iter(past)),
        (iter(trusted), file),
        (pd.DataFrame(trusted), past),
        (io.BytesIO(json.dumps(trusted).encode()), pd.DataFrame(past)),
    ):
        fitted = client.fit(examples, history=history, task_id="past", method="bc")
        assert (fitted["n_examples"], fitted["n_history"], fitted["report"]["n_rows"]) == (20, 8, 12)
    assert client.dry_run(pd.DataFrame(trusted), history=[])["n_examples"] == 12
    for seed, form in enumerate((list, pd.DataFrame), 2):
        assert client.refit("past", history=form(data.rows([1, 1], seed)))["n_history"] == 6 + 2 * seed
    assert sum("history" in row for row in client.examples("past")) == 12
    client.delete("past")


def test_a_fit_may_have_only_history(api):
    async def fit(history):
        async with AsyncClient(str(api.base_url)) as client:
            fitted = await client.fit(history=history, method="bc")
            await client.delete(fitted["task_id"])
            return fitted

    rows = data.rows([6, 6])
    for history in (rows, io.BytesIO(json.dumps(rows).encode())):
        fitted = asyncio.run(fit(history))
        assert (fitted["n_examples"], fitted["n_history"]) == (12, 12)
        assert "measures_history" in [own["code"] for own in fitted["warnings"]]


def test_a_retried_fit_makes_one_version(api):
    faults = (
        httpx.ReadError("lost"),
        httpx.Response(502, text="<html>"),
        httpx.Response(429, headers={"Retry-After": "1"}),
    )
    with Client(str(api.base_url), transport=Flaky(*faults)) as client:
        assert client.fit(data.rows([4, 4]), task_id="retried", method="bc")["version"] == 1
        assert len(client.versions("retried")) == 1
    with (
        Client(str(api.base_url), retries=1, transport=Flaky(*faults)) as client,
        pytest.raises(errors.UpstreamFailed),
    ):
        client.calibrators()


@pytest.mark.parametrize(
    ("call", "kind", "code"),
    [
        (lambda own: own.get("none"), errors.NotFound, "unknown_task"),
        (lambda own: own.delete(".."), errors.InvalidInput, "invalid_request"),
        (lambda own: own.get("a?b"), errors.InvalidInput, "invalid_request"),
        (lambda own: own.fit("missing.csv"), errors.InvalidInput, "invalid_file"),
        (lambda own: own.predict("t", [object()]), errors.InvalidInput, "invalid_request"),
        (
            lambda own: own.fit(labels=["a b", "a c"], method="cc", scoring="first_token"),
            errors.InvalidInput,
            "indistinct_labels",
        ),
        (lambda own: Client("localhost:8000"), errors.InvalidInput, "invalid_settings"),
    ],
)
def test_every_failure_is_of_one_tree(client, call, kind, code):
    with pytest.raises(QuadCalError) as raised:
        call(client)
    assert (type(raised.value), raised.value.code) == (kind, code)


def test_waiting_can_time_out_and_be_cancelled(tmp_path, scorer):
    model = Holding(scorer)
    with running_api(tmp_path, model) as server, Client(str(server.base_url), retries=0) as client:
        job = client.start_fit(["hold"], labels=["a", "b"], method="bc")
        with pytest.raises(errors.TimedOut):
            client.wait(job["id"], timeout=0.1)
        client.cancel(job["id"])
        with pytest.raises(errors.Conflict, match="cancelled"):
            client.wait(job["id"])
        model.release.set()
    with (
        Client(str(server.base_url), retries=0) as client,
        pytest.raises(errors.Unavailable, match="No answer"),
    ):
        client.calibrators()


def test_a_read_timeout_is_named_and_not_retried(tmp_path, scorer):
    model = Holding(scorer)
    with running_api(tmp_path, model) as server, Client(str(server.base_url), timeout=0.3) as client:
        server.post("/calibrators", json={"task_id": "t", "labels": ["a", "b"], "method": "none"})
        with pytest.raises(errors.Unavailable, match=r"timeout of 0\.3 s") as raised:
            client.predict("t", "hold")
        assert (raised.value.code, len(until(lambda: model.callers))) == ("server_timeout", 1)
        model.release.set()


@pytest.mark.parametrize("fault", [httpx.ReadError("lost"), httpx.Response(502), httpx.Response(504)])
def test_feedback_whose_answer_is_lost_is_stored_once(api, client, fault):
    client.fit(data.rows([4, 4]), task_id="once", method="bc")
    with Client(str(api.base_url), transport=Flaky(fault)) as flaky:
        assert flaky.feedback("once", data.rows([1, 0]))["accepted"] == 1
    assert client.feedback_status("once")["received"] == 1
    for _ in range(2):
        client.feedback("once", data.rows([0, 1]), idempotency_key="mine")
    assert client.feedback_status("once")["received"] == 2
    with pytest.raises(errors.InvalidInput, match="ASCII"):
        client.feedback("once", data.rows([0, 1]), idempotency_key="é")
    client.delete("once")


def test_an_activation_names_the_version_that_it_replaces(api, client):
    for _ in range(3):
        client.fit(data.rows([4, 4]), task_id="guarded", method="bc")
    with pytest.raises(errors.Conflict) as raised:
        client.activate("guarded", 1, expected=2)
    assert (raised.value.code, raised.value.params) == ("active_changed", {"active": 3, "expected": 2})
    with Client(str(api.base_url), transport=Flaky(httpx.ReadError("lost"))) as flaky:
        assert flaky.activate("guarded", 1, expected=3)["active"]
    client.delete("guarded")


def test_an_erasure_is_a_job(client):
    rows = [row | {"id": f"T-{number}"} for number, row in enumerate(TICKETS[:24])]
    client.fit(rows, task_id="forgetful", method="bc", prompt={"shots": 0})
    erasure = client.erase("forgetful", ids="T-1", texts=[rows[2]["text"].upper()])
    assert erasure == {
        "task_id": "forgetful",
        "rows": 2,
        "unknown_ids": 0,
        "removed_versions": [],
        "version": None,
    }
    job = client.jobs("forgetful")[0]
    assert (job["operation"], client.wait(job["id"])) == ("erase", erasure)
    assert len(client.examples("forgetful")) == 22
    client.delete("forgetful")


@pytest.fixture(scope="module")
def proxy():
    """A server that is not QuadCal. It gives the `answers` in turn, and repeats the last."""
    app, state = FastAPI(), SimpleNamespace(answers=[])

    @app.api_route("/{path:path}", methods=["GET", "POST", "PUT", "DELETE"])
    async def answer(request: Request):
        await request.body()
        return Response(*(state.answers.pop(0) if len(state.answers) > 1 else state.answers[0]))

    with serving(app) as state.url:
        yield state


def test_feedback_that_was_refused_is_sent_again(proxy):
    proxy.answers = [("", 429), ('{"accepted": 1}', 200)]
    with Client(proxy.url) as client:
        assert client.feedback("t", ["a"]) == {"accepted": 1}


@pytest.mark.parametrize(
    ("content", "status"),
    [
        ("<html>Bad Request</html>", 400),
        ("<html>Moved</html>", 301),
        ("<html>Timeout</html>", 504),
        ('{"code": 400, "detail": ["no"]}', 400),
        ("<html>Sign in</html>", 200),
        ('{"ok": true}', 200),
        ('{"id": 7, "items": "none", "next": null, "version": "1.0"}', 200),
        ("[]", 200),
        ("null", 200),
    ],
)
def test_another_servers_answer_is_unexpected_and_keeps_its_status(proxy, content, status):
    proxy.answers = [(content, status)]
    with Client(proxy.url, retries=0) as client:
        calls = [(call, ["t"]) for call in (client.get, client.versions, client.drift, client.delete)]
        calls += [(call, ["t"]) for call in (client.refit, client.wait, client.cancel)]
        calls += [(call, ["t", []]) for call in (client.predict, client.evaluate, client.feedback)]
        calls += [(call, []) for call in (client.fit, client.dry_run, client.calibrators)]
        calls += [(call, []) for call in (client.jobs, client.health, client.metrics)]
        calls += [(call, ["t"]) for call in (client.examples, client.feedback_rows, client.export_version)]
        for call, arguments in [*calls, (client.suggest, ["t", []]), (client.activate, ["t", 1])]:
            with pytest.raises(QuadCalError) as raised:
                call(*arguments)
            error = pickle.loads(pickle.dumps(raised.value))
            assert (error.code, error.status) == ("unexpected_answer", status), call


def test_hugging_faces_own_client(tmp_path, scorer, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    with running_api(
        tmp_path, scorer, access=Access.from_settings(ServerSettings(), "admin", "app")
    ) as server:
        with Client(str(server.base_url), "admin") as client:
            client.fit(TICKETS[:24], task_id="t", method="bc")
            expected = client.predict("t", "Where is it?")["predictions"][0]["probabilities"]
        theirs = InferenceClient(model=str(server.base_url.join("/models/t")), token="app")
        ranked = sorted(expected.items(), key=lambda pair: -pair[1])
        for keys, count in (({}, 4), ({"top_k": 2}, 2)):
            assert [
                (each.label, each.score) for each in theirs.text_classification("Where is it?", **keys)
            ] == ranked[:count]
        theirs.close()
        several = server.post(
            "/models/t", json={"inputs": ["a", "b"]}, headers={"Authorization": "Bearer app"}
        )
        assert list(map(len, several.json())) == [4, 4]
