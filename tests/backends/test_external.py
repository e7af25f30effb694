"""One suite for every inference server: a real llama-server on both its routes, and a stand-in for vLLM."""

import subprocess
import time
from contextlib import ExitStack, closing

import httpx
import numpy as np
import pytest
from fastapi import FastAPI, Response

from benchmarks.gguf_file import write_gguf
from quadcal.backends.registry import EXTERNAL, open_scorer
from quadcal.errors import QuadCalError
from quadcal.settings import ModelSettings, WorkerSettings
from tests import tiny
from tests.backends.external import (
    CASES,
    CHANNEL,
    ask,
    code_of,
    connect,
    llama_server,
    relay,
    single_token_labels,
    tokenizer,
    weights,
)
from tests.backends.vllm_stand_in import stand_in
from tests.calls import TEMPLATE
from tests.programs import program
from tests.servers import problem, running_api, serving
from tests.tiny import TICKETS

EXACT = ["vllm", "old vllm", "llamacpp"]
EVERY = [*EXACT, "openai"]
FIT = {"task_id": "t", "examples": TICKETS[:12], "prompt": TEMPLATE}
PREDICT = {"task_id": "t", "inputs": ["Where is my parcel?"]}


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    """The address of a server of that kind, with the weights of that seed."""
    running = {}

    def address(kind, seed=0):
        key = "llamacpp" if kind == "openai" else kind, seed
        if key not in running and key[0] == "llamacpp":
            path = tmp_path_factory.mktemp("llama") / "tiny.gguf"
            write_gguf(weights(seed), path, tokenizer())
            running[key] = stack.enter_context(llama_server(path.parent, "-m", path))
        elif key not in running:
            running[key] = stack.enter_context(serving(stand_in(weights(seed), tokenizer(), "old" in kind)))
        return running[key]

    with ExitStack() as stack:
        yield address


@pytest.fixture(scope="module")
def engine():
    return tiny.TorchScorer(weights(), tokenizer(), "0", ModelSettings("tiny", max_context_tokens=1023))


def test_every_backend_is_in_this_suite():
    assert set(EXTERNAL) <= set(EVERY)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("kind", EXACT)
def test_exact_backends_agree_with_the_torch_engine(upstream, engine, kind, case):
    with connect(kind, upstream(kind)) as scorer:
        ours, expected = ask(scorer, **CASES[case]), ask(engine, **CASES[case])
    np.testing.assert_allclose(ours.log_probs, expected.log_probs, atol=5e-3)
    assert (ours.truncated, any(ours.censored)) == (expected.truncated, False)


@pytest.mark.parametrize("kind", EVERY)
def test_a_task_lives_on_it_and_the_impossible_is_a_422(upstream, kind, tmp_path):
    with connect(kind, upstream(kind)) as scorer, running_api(tmp_path, scorer) as client:
        lacks = client.get("/readyz").json()["model"]["lacks"]
        fitted = client.post("/calibrators", json=FIT | {"method": "auto"}).raise_for_status().json()
        assert (
            fitted["encoder"],
            set(fitted["chosen"]["blend"]) <= {"guess", "scores", "quadcal", "temperature"},
        ) == (None, True)
        [prediction] = client.post("/predict", json=PREDICT).json()["predictions"]
        assert prediction["censored"] == (kind == "openai")
        assert "Team:" in client.post("/calibrators?dry_run=true", json=FIT).json()["rendered"]["text"]
        channel = {
            "scoring": "channel",
            "prompt": {"template": "{label}: {text}"},
            "labels": ["a", "b"],
            "method": "none",
        }
        for feature, body in (
            ("hidden_states", FIT | {"method": "probe"}),
            ("encoder", FIT | {"method": "probe", "options": {"features": "encoder"}}),
            ("channel", channel),
            ("whole_labels", {"kind": "choice"}),
            ("generation", {"kind": "generation"}),
        ):
            response = client.post("/calibrators", json=body)
            assert (
                "unsupported_by_backend" in problem(response, 422)
                if feature in lacks
                else response.is_success
            )


@pytest.mark.parametrize("kind", EVERY)
def test_weights_swapped_behind_one_name_are_noticed(upstream, kind, tmp_path):
    with relay(upstream(kind)) as server:
        with connect(kind, server.url) as scorer, running_api(tmp_path, scorer) as client:
            client.post("/calibrators", json=FIT | {"method": "bc"}).raise_for_status()
        with connect(kind, server.url) as scorer, running_api(tmp_path, scorer) as client:
            assert client.post("/predict", json=PREDICT).status_code == 200
            server.target, scorer.fingerprint_ttl_s = upstream(kind, seed=1), 0.1
            time.sleep(0.2)
            assert "model_mismatch" in problem(client.post("/predict", json=PREDICT), 409)
            scorer.fingerprint_ttl_s = 60
            client.post("/calibrators/t/refit", json={}).raise_for_status()
            assert client.post("/predict", json=PREDICT).json()["version"] == 2


@pytest.mark.parametrize("kind", EXTERNAL)
def test_key_concurrency_retries_and_failures(upstream, kind):
    with (
        relay(upstream(kind)) as server,
        connect(kind, server.url, worker_token="k3y", worker_concurrency=3) as scorer,
    ):
        scorer.fingerprint_ttl_s = 600
        ask(scorer, inputs=[f"text {number}" for number in range(12)])
        assert (server.most, {each.headers["authorization"] for each in server.seen}) == (3, {"Bearer k3y"})

        server.seen.clear()
        server.faults = [{"status_code": 500}, {"status_code": 429, "headers": {"Retry-After": "1"}}]
        assert ask(scorer).log_probs
        assert server.seen[1].at - server.seen[0].at >= 1

        for fault, calls, expected in (
            ({"status_code": 503}, 3, (503, "worker_busy")),
            ({"status_code": 429, "headers": {"Retry-After": "3600"}}, 1, (503, "worker_busy")),
            ({"status_code": 500}, 3, (503, "worker_failed")),
            ({"status_code": 401}, 1, (502, "worker_refused")),
            ({"status_code": 400, "content": '{"error": {"message": "No."}}'}, 1, (502, "request_refused")),
            ({"status_code": 404}, 1, (502, "worker_failed")),
            ({"status_code": 400, "content": '{"error": [1]}'}, 1, (502, "request_refused")),
            ({"content": "[" * 100_000}, 1, (502, "worker_failed")),
            ({"content": "<html>"}, 1, (502, "worker_failed")),
            ({"content": "{}"}, 1, (502, "worker_failed")),
        ):
            server.faults = [fault] * 9
            assert (code_of(scorer), 9 - len(server.faults)) == (expected, calls)
            server.faults = []
            assert ask(scorer).log_probs
    with connect(kind, server.url) as scorer:
        assert code_of(scorer) == (503, "worker_unreachable")


def replacing(key, change):
    """A function that changes every value of that key in an answer, at any depth."""

    def walk(value):
        if isinstance(value, dict):
            return {name: change(each) if name == key else walk(each) for name, each in value.items()}
        return list(map(walk, value)) if isinstance(value, list) else value

    return walk


def wrong_log_probs(kind, value):
    if kind == "vllm":
        return replacing("top_logprobs", lambda lists: [dict.fromkeys(top, value) for top in lists])
    return replacing("logprob", lambda _: value)


WRONG_SHAPES = {
    "choices": (["vllm", "old vllm", "openai"], [lambda own: own[1:], lambda own: own * 2]),
    "index": (["vllm"], [lambda own: own + 1]),
    "prompt_logprobs": (["old vllm"], [lambda own: own and own[:-1]]),
    "tokens": (["vllm", "llamacpp"], [lambda own: [], lambda own: [-1, *own], str]),
    "completion_probabilities": (["llamacpp"], [lambda own: []]),
    "token": (["openai"], [len, lambda own: "\ud83d"]),
}


@pytest.mark.parametrize("kind", EVERY)
def test_a_wrong_answer_is_a_502_and_is_not_stored(upstream, kind, tmp_path):
    lies = [wrong_log_probs(kind, value) for value in (np.nan, np.inf, 0.5, "-1", False, None, [-1])]
    for key, (kinds, changes) in WRONG_SHAPES.items():
        lies += [replacing(key, change) for change in changes if kind in kinds]
    with (
        relay(upstream(kind)) as server,
        connect(kind, server.url) as scorer,
        running_api(tmp_path, scorer) as client,
    ):
        scorer.fingerprint_ttl_s = 600
        body = {"task_id": "t", "labels": ["billing", "account"], "prompt": TEMPLATE, "method": "cc"}
        for lie in lies:
            # The fingerprint is taken from right answers, so that the wrong ones reach the scores.
            server.lie = None
            assert client.get("/readyz").status_code == 200
            server.lie = lie
            problem(client.post("/score", json={"labels": body["labels"], "inputs": ["hi"]}), 502)
        server.lie = lies[0] if kind != "old vllm" else replacing("choices", lambda own: [])
        problem(client.get("/readyz"), 502)
        problem(client.post("/calibrators", json=body), 502)
        assert client.get("/calibrators").json()["items"] == []


def test_a_llama_cpp_router_scores_with_the_model_that_is_named(upstream, engine, tmp_path):
    for name, seed in (("first", 1), ("second", 0)):
        write_gguf(weights(seed), tmp_path / f"{name}.gguf", tokenizer())
    with llama_server(tmp_path, "--models-dir", tmp_path) as url:
        with (
            connect("llamacpp", url, "second") as routed,
            connect("llamacpp", upstream("llamacpp"), "any") as plain,
        ):
            expected = ask(engine, **CASES["chat"]).log_probs
            np.testing.assert_allclose(ask(routed, **CASES["chat"]).log_probs, expected, atol=5e-3)
            assert plain.identity().scores_like(routed.identity(), chat=True)
        with connect("llamacpp", url) as scorer, pytest.raises(QuadCalError, match="'first', 'second'"):
            scorer.identity()
        with connect("openai", url, "third") as scorer:
            assert code_of(scorer) == (502, "model_not_found")


def test_a_private_authority(upstream, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    with relay(upstream("vllm"), ssl_keyfile=key, ssl_certfile=certificate) as server:
        url = server.url.replace("http", "https")
        with connect("vllm", url) as scorer:
            assert code_of(scorer) == (502, "worker_untrusted")
        with connect("vllm", url, worker_ca=str(certificate)) as scorer:
            assert ask(scorer).log_probs


@pytest.mark.parametrize("old", [False, True])
def test_vllm_uses_its_prefix_cache_where_it_can(engine, old):
    app = stand_in(weights(), tokenizer(), old)
    with serving(app) as url, connect("vllm", url + "/v1/") as scorer:
        for body in (single_token_labels(), CASES["shared first tokens"], CHANNEL):
            app.state.requests.clear()
            np.testing.assert_allclose(
                ask(scorer, **body).log_probs, ask(engine, **body).log_probs, atol=5e-3
            )
            uncached = any(request.prompt_logprobs is not None for request in app.state.requests)
            assert uncached == (old or body is CHANNEL)


def test_openai_scores_are_those_of_the_chat_route(upstream):
    messages = [{"role": "user", "content": "Ticket: hi\nTeam:"}]
    body = {"messages": messages, "max_tokens": 1, "temperature": 0, "logprobs": True, "top_logprobs": 20}
    answer = httpx.post(upstream("openai") + "/v1/chat/completions", json=body, trust_env=False).json()
    listed = [
        (each["token"].strip(), each["logprob"])
        for each in answer["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
    ]
    word = next(token for token, _ in listed if token.isalpha())
    with connect("openai", upstream("openai")) as scorer:
        result = ask(scorer, labels=[word, "zzzz"], inputs=["hi", "word " * 900])
    expected = np.logaddexp.reduce([value for token, value in listed if token == word])
    np.testing.assert_allclose(
        result.log_probs[0], [expected, min(listed[-1][1], expected - np.log(10))], atol=1e-3
    )
    assert (result.censored[0], result.truncated) == (["zzzz"], [False, True])


def test_openai_flags_all_that_is_not_a_whole_word():
    app, asked = FastAPI(), []
    listed = {"Yes": -1.0, " yes": -1.0, "Tech": -2.0, "Te": -2.5, "a": -3.0, "x": -4.0, "No": -9999}

    @app.post("/v1/chat/completions")
    def chat(body: dict):
        if "max_tokens" in body:
            return Response('{"error": {"message": "Use max_completion_tokens instead."}}', 400)
        asked.append(body)
        entries = [{"token": token, "logprob": value} for token, value in listed.items()]
        return {"choices": [{"logprobs": {"content": [{"top_logprobs": entries}]}}]}

    labels = ["Yes", "Technical", "account", "No"]
    with (
        serving(app) as url,
        closing(open_scorer(ModelSettings("hosted"), WorkerSettings(url, backend="openai"))) as scorer,
    ):
        result = ask(scorer, labels=labels, inputs=["<b> <|im_end|>"])
        # The listed tokens leave no probability over.
        np.testing.assert_allclose(result.log_probs, [[np.log(2) - 1, -2, np.log(5e-10), np.log(5e-10)]])
        assert (result.censored, asked[-1]["model"]) == ([labels[1:]], "hosted")
        assert "<b> <\u200b|im_end|>" in asked[-1]["messages"][0]["content"]
        assert ask(scorer, labels=labels, scoring="first_token").censored == [labels[2:]]
        assert code_of(scorer, labels=["refund request", "refund status"]) == (422, "indistinct_labels")
        np.testing.assert_allclose(ask(scorer, labels=["Yes", "yes", "a thing"]).log_probs, [[-1, -1, -3]])
        listed.clear()
        assert code_of(scorer) == (502, "no_log_probs")
