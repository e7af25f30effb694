"""Training a student, in this process and on a real worker."""

import json
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
import torch
from fastapi import Response

from quadcal.backends import training_wire
from quadcal.backends.remote import RemoteScorer
from quadcal.backends.torch import training
from quadcal.backends.torch.student import Student
from quadcal.caller import CALLER, Caller
from quadcal.errors import InvalidInput, QuadCalError
from quadcal.failures import Abandoned
from quadcal.scoring.base import ScoreQuery
from quadcal.scoring.training import Start, TrainingQuery
from quadcal.settings import WorkerSettings
from quadcal.student.graph import without_words
from quadcal.student.network import Network
from quadcal.task.prompt import Prompt
from quadcal.worker.app import create_worker
from tests import tiny
from tests.servers import problem, serving, until

PREDICTION = ScoreQuery(
    prompt=Prompt(template="{text}: {label}"), inputs=[{"text": "Hi"}], words=[["a"], ["b"]]
)


@pytest.fixture(scope="module")
def worker(scorer):
    """A real worker. If `lie` is set, that response is sent in place of its own."""
    app, state = create_worker(scorer), SimpleNamespace(lie=None)

    async def lying(scope, receive, send):
        await (state.lie or app)(scope, receive, send)

    with serving(lying) as state.url, closing(RemoteScorer(WorkerSettings(state.url))) as state.remote:
        yield state


@contextmanager
def started(scorer, query):
    """A training on another thread: its caller and its future. It is cancelled at the end."""
    caller = Caller()
    with ThreadPoolExecutor(1, initializer=CALLER.set, initargs=[caller]) as thread:
        try:
            yield caller, thread.submit(scorer.train, query)
        finally:
            caller.cancelled.set_result(None)


def code_of(scorer, query):
    with pytest.raises(QuadCalError) as raised:
        scorer.train(query)
    return raised.value.status, raised.value.code


def test_it_learns_a_rule_and_follows_the_weights(scorer, query, monkeypatch):
    # A random encoder has more to learn than a real one.
    monkeypatch.setattr(training, "_ENCODER_RATE", 1e-2)
    monkeypatch.setattr(training, "_MAX_EPOCHS", 15)
    # Most rows contradict the rule, but they weigh little.
    wrong = np.roll(query.targets, 1, axis=1)
    mixed = TrainingQuery(
        query.texts * 3, np.concatenate([query.targets, wrong, wrong]), np.repeat([20.0, 1, 1], 24)
    )
    student = scorer.train(mixed)
    found = Network(student.onnx, student.tokenizer).run(query.texts).log_probs
    assert found.argmax(axis=1).tolist() == query.targets.argmax(axis=1).tolist()


def test_a_worker_trains_the_same_student(worker, query, trained, encoder_folder):
    with started(worker.remote, query) as (caller, future):
        assert future.result() == trained
    assert vars(caller.progress) == {"stage": "training", "done": 240, "total": 240}
    assert trained.model.name == encoder_folder


@pytest.mark.parametrize("remote", [False, True])
def test_predictions_go_on_and_a_cancel_frees_the_worker(scorer, worker, query, monkeypatch, remote):
    scorer, plan = worker.remote if remote else scorer, training.plan_batches
    before = scorer.score(PREDICTION).log_probs
    # With the seed 1, a training is too long to end by itself.
    monkeypatch.setattr(
        training, "plan_batches", lambda rows, seed, _: plan(rows, seed)[:1] * 10 ** (6 * seed)
    )
    with started(scorer, replace(query, seed=1)) as (first, endless):
        done = until(lambda: first.progress.done)
        np.testing.assert_array_equal(scorer.score(PREDICTION).log_probs, before)
        with started(scorer, query) as (second, waiting):
            until(lambda: second.progress.stage == "training" and first.progress.done > done + 100)
            assert (second.progress.total, endless.done()) == (0, False)
    assert [type(future.exception()) for future in (endless, waiting)] == [Abandoned] * 2
    with started(scorer, query) as (_, last):
        assert last.result(30).onnx


def test_a_training_that_stands_still_times_out(worker, query, monkeypatch):
    monkeypatch.setattr(training, "_load_student", lambda *_: CALLER.get().cancelled.result(30))
    with closing(RemoteScorer(WorkerSettings(worker.url, worker_timeout=0.4))) as impatient:
        assert code_of(impatient, query) == (503, "worker_timeout")


@pytest.mark.parametrize(
    ("error", "code"), [(torch.OutOfMemoryError(), "out_of_memory"), (KeyError(), "worker_failed")]
)
def test_a_failed_step_is_reported_and_leaves_the_worker_sound(worker, query, monkeypatch, error, code):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(Student, "forward", fail)
    assert code_of(worker.remote, query) == (503, code)
    assert worker.remote.score(PREDICTION).log_probs.shape == (1, 2)


def test_an_encoder_that_cannot_be_trained_is_refused(query, model_folder, tmp_path):
    encoders = ("none", model_folder, str(tmp_path))
    assert [code_of(tiny.scorer(encoder=encoder), query) for encoder in encoders] == [
        (422, "no_encoder"),
        (422, "unsuitable_encoder"),
        (503, "encoder_not_loaded"),
    ]


@pytest.mark.parametrize(
    ("flags", "multilingual", "missing", "chosen"),
    [
        ({}, False, False, "student"),
        ({}, False, True, "encoder"),
        ({}, True, False, "multilingual"),
        ({"multilingual_encoder": "none"}, True, False, "student"),
        ({"encoder": "named"}, False, False, "named"),
    ],
)
def test_which_encoder_a_student_starts_from(tmp_path, monkeypatch, flags, multilingual, missing, chosen):
    monkeypatch.chdir(tmp_path)
    for name in {"student", "encoder", chosen} - ({"student"} if missing else set()):
        tiny.save_encoder(tmp_path / name)
    (tmp_path / "student").mkdir(exist_ok=True)
    monkeypatch.setattr("quadcal.backends.torch.helper_models.DEFAULT_STUDENT_ENCODER", "student")
    monkeypatch.setattr(
        "quadcal.settings.DEFAULT_HELPERS", {role: role for role in ("encoder", "multilingual")}
    )
    query = TrainingQuery([[""]], np.eye(1, 2), np.ones(1), multilingual)
    assert tiny.scorer(**{"encoder": None} | flags).train(query).model.name == chosen


def test_wrong_answers_are_refused(worker, query, trained, monkeypatch):
    def result(onnx=trained.onnx, tokenizer=trained.tokenizer, **changes):
        sizes = {"onnx_bytes": len(onnx), "tokenizer_bytes": len(tokenizer)}
        line = json.dumps({"model": trained.model.model_dump()} | sizes | changes)
        return line.encode() + b"\n" + onnx + tokenizer

    def outcome(content, status=200, query=query):
        monkeypatch.setattr(worker, "lie", Response(content, status))
        return code_of(worker.remote, query)

    zeros = np.zeros(3, np.float32).tobytes()
    wrong = [
        b"<html>\n",
        b"x" * 100_000,
        b'{"done": 2, "total": 1}\n',
        b'{"status": 422, "code": "queue_full", "detail": "", "hint": "", "params": {}}\n',
        result() + b"more",
        result(onnx_bytes=2**30),
        result(onnx=b"not a model"),
        result(tokenizer=b"{}"),
        result(onnx=trained.onnx.replace(b"J\x0c" + zeros, b"J\x0c" + b"\xff" * 12)),
        result(model={"name": "", "revision": "", "dtype": ""}),
    ]
    assert [outcome(content) for content in wrong] == [(502, "worker_failed")] * len(wrong)
    assert outcome(result(), query=replace(query, targets=np.full((24, 2), 0.5))) == (502, "worker_failed")
    for content in (b"", b'{"done": 1, "total": 2}\n', result()[:-1]):
        assert outcome(content) == (503, "worker_unreachable")
    assert outcome(b"", 404) == (502, "worker_failed")
    monkeypatch.setattr(worker, "lie", Response(result()))
    assert worker.remote.train(query) == trained


@pytest.mark.parametrize(
    "change",
    [
        {"texts": []},
        {"texts": [["a"]] * 23 + [["a", "b"]]},
        {"texts": [["a"] * 65] * 24},
        {"targets": np.ones((24, 3))},
        {"targets": np.ones((24, 1))},
        {"targets": np.full((24, 2), np.nan)},
        {"weights": np.zeros(24)},
        {"weights": np.ones(23)},
        {"seed": -1},
    ],
)
def test_a_bad_query_is_refused(query, change):
    with pytest.raises(InvalidInput, match="Training a student needs"):
        replace(query, **change)


def test_a_worker_refuses_a_bad_body(worker, query):
    body = json.loads(training_wire.request_body(query))
    with httpx.Client(base_url=worker.url, trust_env=False) as client:
        assert "n_labels" in problem(client.post("/train", json=body | {"n_labels": 1001}), 422)
        lines = client.post("/train", json=body | {"n_labels": 2}).text.splitlines()
    assert json.loads(lines[-1])["code"] == "invalid_request"


def test_a_large_query_is_made_to_fit_in_a_body(monkeypatch):
    monkeypatch.setattr(training_wire, "_MAX_BODY_BYTES", 30_000)
    targets = 0.9 * np.eye(1000)[:10] + 0.1 / 1000
    body = training_wire.request_body(TrainingQuery([["語" * 9000, "short"]] * 10, targets, np.ones(10)))
    received = training_wire.TrainingRequest.model_validate_json(body).query()
    assert 15_000 < len(body.encode()) <= 30_000
    assert received.texts[0][1] == "short"
    np.testing.assert_allclose(received.targets, targets)


def test_the_tokens_of_a_training_are_bounded():
    assert np.bincount(np.concatenate(training.plan_batches(np.full(2000, 20), 0))).tolist() == [3] * 2000
    assert 1_900_000 < 512 * sum(map(len, training.plan_batches(np.full(20_000, 512), 0))) <= 2_000_000


@pytest.mark.parametrize("columns", [[0, 1, 2], [2, 0, 1]])
def test_a_training_continues_from_an_earlier_student(worker, query, trained, monkeypatch, columns):
    monkeypatch.setattr(training, "_BRIEF_PACE", 0)
    onnx = b64encode(without_words(trained.onnx)).decode()
    start = Start(revision=trained.model.revision, onnx=onnx, columns=columns)
    again = worker.remote.train(replace(query, start=start))
    old, new = (Network(own.onnx, own.tokenizer).run(query.texts).log_probs for own in (trained, again))
    np.testing.assert_allclose(new, old[:, columns], atol=0.02)
    other = replace(query, start=start.model_copy(update={"revision": "another"}))
    assert worker.remote.train(other) == trained
