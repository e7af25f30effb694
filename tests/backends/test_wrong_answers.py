"""A worker that gives wrong answers, behind a real API. Each must be a 502 that leaves nothing stored."""

import gzip
import json
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from fastapi import Response

from quadcal.backends.remote import RemoteScorer
from quadcal.scoring.base import Embeddings, NextTokens, Scores
from quadcal.scoring.wire import PROTOCOL, PROTOCOL_HEADER, from_bytes, to_bytes
from quadcal.settings import WorkerSettings
from quadcal.worker.app import create_worker
from tests.calls import TEMPLATE
from tests.servers import problem, running_api, serving
from tests.tiny import TICKETS

PROBE = {"examples": TICKETS[:12], "prompt": TEMPLATE, "method": "probe"}
FITS = {
    "scores": {"labels": ["a", "b"], "examples": ["one", "two", "three"], "method": "bc"},
    "states": PROBE,
    "vectors": PROBE | {"options": {"features": "encoder"}},
    "choices": {"kind": "choice", "method": "none"},
    "generation": {"kind": "generation", "max_tokens": 2},
}
CHOICES = [{"text": "x", "choices": ["a", "b"]}, {"text": "y", "choices": ["a", "b", "c"]}]
MARKED = {PROTOCOL_HEADER: PROTOCOL}
RESULTS = {"/score": Scores, "/embed": Embeddings, "/next-tokens": NextTokens}


@pytest.fixture(scope="module")
def setup(tmp_path_factory, scorer):
    """An API with one task of each sort, whose worker passes its answers at `path` through `lie`."""
    worker, state = create_worker(scorer), SimpleNamespace(path=None, lie=None)

    async def lying(scope, receive, send):
        if scope.get("path", "") != state.path:
            return await worker(scope, receive, send)
        parts = []

        async def keep(message):
            parts.append(message.get("body", b""))

        await worker(scope, receive, keep)
        answer = state.lie(b"".join(parts))
        return await (answer if isinstance(answer, Response) else Response(answer, headers=MARKED))(
            scope, receive, send
        )

    with (
        serving(lying) as url,
        closing(RemoteScorer(WorkerSettings(url))) as remote,
        running_api(tmp_path_factory.mktemp("store"), remote) as state.api,
    ):
        for task_id, body in FITS.items():
            state.api.post("/calibrators", json=body | {"task_id": task_id}).raise_for_status()
        yield state
        # The wrong answers have left nothing behind that refuses right ones.
        assert [predict(state.api, task_id).status_code for task_id in FITS] == [200] * len(FITS)


@pytest.fixture
def liar(setup):
    yield setup
    setup.path = None


def predict(api, task_id):
    inputs = CHOICES if task_id == "choices" else ["one", "two"]
    return api.post("/predict", json={"task_id": task_id, "inputs": inputs})


def assert_refused(liar, task_id, path, lie, fit=False):
    liar.path, liar.lie = path, lie
    responses = [predict(liar.api, task_id)]
    if fit:
        responses.append(liar.api.post("/calibrators", json=FITS[task_id] | {"task_id": "new"}))
    for response in responses:
        assert "s3cret" not in problem(response, 502)
    assert liar.api.get("/calibrators/new").status_code == 404


def with_last(value):
    def change(array):
        array.flat[-1] = value
        return array

    return change


WRONG_LAYOUTS = {
    "one row": lambda array: array[:1],
    "no rows": lambda array: array[:0],
    "an extra row": lambda array: np.concatenate([array, array[:1]]),
    "an extra axis": lambda array: array[..., None],
    "a scalar": lambda array: np.array(array.flat[0]),
    "another dtype": lambda array: np.zeros(array.shape, np.int8),
    "text": lambda array: array.astype("U8"),
    "missing": lambda array: None,
}
NOT_REAL = {"NaN": with_last(np.nan), "infinity": with_last(np.inf)}
NARROWER = {"narrower": lambda array: array[..., :-1]}
# A fit checks its answers in the same way as a prediction, so only these faults are tried on both.
WITH_A_FIT = (WRONG_LAYOUTS["one row"], NOT_REAL["NaN"], NARROWER["narrower"])
WRONG_ARRAYS = {
    ("scores", "/score", "log_probs"): WRONG_LAYOUTS
    | NOT_REAL
    | NARROWER
    | {"impossible": with_last(-np.inf), "positive": with_last(3), "vast": with_last(-1e300)},
    ("scores", "/score", "truncated"): WRONG_LAYOUTS | {"2": lambda array: (array.view("u1") + 2).view(bool)},
    ("scores", "/score", "censored"): {"one row": lambda _: np.zeros((1, 2), bool)},
    ("scores", "/score", "states"): {"unasked": lambda _: np.zeros((2, 3, 32), np.float16)},
    ("states", "/score", "states"): WRONG_LAYOUTS | NOT_REAL | NARROWER,
    ("choices", "/score", "log_probs"): {"no padding": lambda array: np.nan_to_num(array, neginf=-1)},
    ("vectors", "/embed", "vectors"): WRONG_LAYOUTS | NOT_REAL | NARROWER | {"long": with_last(9)},
    ("vectors", "/embed", "truncated"): WRONG_LAYOUTS,
    ("generation", "/next-tokens", "tokens"): WRONG_LAYOUTS
    | NARROWER
    | {"negative": with_last(-1), "unknown": with_last(800), "repeated": np.zeros_like},
    ("generation", "/next-tokens", "log_probs"): WRONG_LAYOUTS
    | NOT_REAL
    | {"reversed": lambda array: array[:, ::-1], "all certain": np.zeros_like},
    ("generation", "/next-tokens", "truncated"): WRONG_LAYOUTS,
}


@pytest.mark.parametrize(
    ("task_id", "path", "name", "change"),
    [
        pytest.param(*where, change, id=f"{where[0]}: {where[2]}: {fault}")
        for where, changes in WRONG_ARRAYS.items()
        for fault, change in changes.items()
    ],
)
def test_a_wrong_array(liar, task_id, path, name, change):
    def lie(body):
        result = from_bytes(RESULTS[path], body)
        return to_bytes(replace(result, **{name: change(getattr(result, name))}))

    assert_refused(liar, task_id, path, lie, fit=task_id != "choices" and change in WITH_A_FIT)


def failure(status, content, media_type="application/problem+json"):
    return lambda _: Response(content, status, media_type=media_type)


REFUSAL = {"status": 422, "detail": "s3cret", "hint": "", "params": {}}
WRONG_BODIES = {
    "empty": lambda _: b"",
    "a page": lambda _: b"<html>\ns3cret</html>",
    "other JSON": lambda _: b'["s3cret"]\n',
    "deep JSON": lambda _: b"[" * 100_000 + b"\n",
    "cut short": lambda body: body[:-1],
    "too long": lambda body: body + b"s3cret",
    "a negative size": lambda body: body.replace(b'"|b1", [', b'"|b1", [-'),
    "a vast size": lambda body: body.replace(b'"|b1", [', b'"|b1", [' + b"9" * 30),
    "objects": lambda body: body.replace(b"<f8", b"|O"),
    "an unknown array": lambda body: body.replace(b'"truncated"', b'"s3cret"'),
    "an array for the model": lambda body: body.replace(b'"truncated"', b'"model"'),
    "NaN in the identity": lambda body: body.replace(b'"name"', b'"tolerance": NaN, "name"'),
    "bad compression": lambda body: Response(body, headers={"Content-Encoding": "gzip"}),
    "a redirect": failure(307, "", "text/html"),
    "an error page": failure(422, "<html>s3cret", "text/html"),
    "an error that is not JSON": failure(422, "s3cret"),
    "an error with no code": failure(503, '{"detail": "s3cret"}'),
    "an error that is a list": failure(429, '["s3cret"]'),
    "an error with other types": failure(413, '{"code": ["x"], "detail": {"s3cret": 1}}'),
    "an error with a sentence for a code": failure(422, json.dumps(REFUSAL | {"code": "my s3cret"})),
    "an error with another's status": failure(422, json.dumps(REFUSAL | {"code": "model_mismatch"})),
}


@pytest.mark.parametrize("fault", WRONG_BODIES)
def test_a_wrong_body(liar, fault):
    assert_refused(liar, "scores", "/score", WRONG_BODIES[fault], fit=fault == "an error with no code")


def test_an_answer_that_unpacks_past_the_limit(liar, monkeypatch):
    liar.path, liar.lie = (
        "/score",
        lambda body: Response(gzip.compress(body), headers=MARKED | {"Content-Encoding": "gzip"}),
    )
    assert predict(liar.api, "scores").status_code == 200
    monkeypatch.setattr("quadcal.backends.upstream.MAX_ANSWER_BYTES", 2**20)
    liar.lie = lambda _: Response(gzip.compress(bytes(2**21)), headers={"Content-Encoding": "gzip"})
    assert "over 1 MB" in problem(predict(liar.api, "scores"), 502)


def with_keys(**keys):
    return lambda body: json.dumps(json.loads(body) | keys)


@pytest.mark.parametrize("texts", [[["a"]], [["a"], []], [["a"], ["b", "c"]], [["a"], [1]], None])
def test_wrong_completions(liar, texts):
    assert_refused(liar, "generation", "/complete", with_keys(texts=texts))


@pytest.mark.parametrize("keys", [{"text": None}, {"n_tokens": -1}, {"truncated": "no"}])
def test_a_dry_run_drops_a_wrong_rendering_with_a_warning(liar, keys):
    liar.path, liar.lie = "/render", with_keys(**keys)
    dry_run = liar.api.post("/calibrators?dry_run=true", json=FITS["scores"]).json()
    assert dry_run["rendered"]["label_tokens"] == {}
    assert "worker_failed" in [warning["code"] for warning in dry_run["warnings"]]


@pytest.mark.parametrize("keys", [{"revision": ""}, {"name": 1}, {"probe": {"a": np.inf}}, {"profile": "x"}])
def test_a_wrong_identity(liar, keys):
    liar.path, liar.lie = "/identity", with_keys(**keys)
    assert "worker_failed" in problem(liar.api.get("/readyz"), 502)
    fit = {"task_id": "new", "labels": ["a", "b"], "prompt": TEMPLATE, "method": "none"}
    assert "worker_failed" in problem(liar.api.post("/calibrators", json=fit), 502)
    assert liar.api.get("/calibrators/new").status_code == 404


@pytest.mark.parametrize("headers", [{}, {PROTOCOL_HEADER: "0"}])
def test_a_worker_of_another_release_is_refused(setup, headers):
    setup.path, setup.lie = "/score", lambda content: Response(content, headers=headers)
    answer = predict(setup.api, "scores")
    setup.path = None
    assert problem(answer, 502).startswith("worker_outdated")
