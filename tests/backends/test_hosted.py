"""The openai backend against a stand-in for OpenAI's API."""

import json
import math
from types import SimpleNamespace

import numpy as np
import pytest

from quadcal.backends import upstream
from quadcal.errors import QuadCalError
from tests.backends import chat_stand_ins
from tests.backends.external import ask, code_of, connect, relay
from tests.servers import serving

KEY = "sk-0123456789"


@pytest.fixture(scope="module")
def servers():
    app = chat_stand_ins.openai()
    with serving(app) as url, relay(url) as proxy:
        yield SimpleNamespace(state=app.state, proxy=proxy, url=proxy.url)


@pytest.fixture
def hosted(servers):
    servers.state.listed, servers.state.requests, servers.proxy.faults = chat_stand_ins.LISTED, [], []
    return servers


def refusal(status, message, code=None):
    content = json.dumps({"error": {"message": message, "type": code, "param": None, "code": code}})
    return {"status_code": status, "content": content}


def test_a_model_that_takes_the_usual_request_gets_no_other(hosted):
    with connect("openai", hosted.url, "gpt-4o") as scorer:
        assert ask(scorer, labels=["b", "zzz"]).log_probs == [[-2, -20]]
        assert len(scorer.identity().probe) == 15
    usual = {"model": "gpt-4o", "temperature": 0, "logprobs": True, "top_logprobs": 20, "max_tokens": 1}
    assert [body | {"messages": 0} for body in hosted.state.requests] == [usual | {"messages": 0}] * 4


def test_a_reasoning_model_gets_the_request_that_it_accepts(hosted):
    with connect("openai", hosted.url, "gpt-5.4") as scorer:
        scorer.identity()
        hosted.state.requests.clear()
        assert ask(scorer, labels=["b", "zzz"]).log_probs == [[-2, -5]]
        assert len(hosted.state.requests) == 1
        # Such a model lists one token if it is sure, and the other labels must not tie with that one.
        hosted.state.listed = [{"token": "b", "logprob": math.log(0.999)}]
        result = ask(scorer, labels=["b", "zzz"])
    np.testing.assert_allclose(np.exp(result.log_probs), [[0.999, 0.001]])
    assert result.censored == [["zzz"]]


@pytest.mark.parametrize("others", [[], [-9999.0], [None]])
def test_the_other_labels_do_not_tie_with_a_sure_answer(hosted, others):
    with connect("openai", hosted.url, "gpt-4o") as scorer:
        scorer.identity()
        hosted.state.listed = [{"token": t, "logprob": value} for t, value in zip("ba", [0.0, *others])]
        result = ask(scorer, labels=["a", "b", "c"])
    np.testing.assert_allclose(np.exp(result.log_probs), [[5e-10, 1, 5e-10]])
    assert result.censored == [["a", "c"]]


@pytest.mark.parametrize(("model", "code"), [("gpt-5-nano", "no_log_probs"), ("gpt-0", "model_not_found")])
def test_a_model_that_cannot_score_is_not_ready(hosted, model, code):
    with connect("openai", hosted.url, model) as scorer, pytest.raises(QuadCalError) as raised:
        scorer.identity()
    assert (raised.value.status, raised.value.code) == (502, code)


def test_one_empty_answer_does_not_leave_reasoning_off(hosted):
    with connect("openai", hosted.url, "gpt-4o") as scorer:
        hosted.proxy.faults = [{"content": '{"choices": [{"logprobs": null}]}'}]
        assert code_of(scorer) == (502, "no_log_probs")
        assert ask(scorer, labels=["a", "b"]).log_probs == [[-1, -2]]


def test_a_quota_is_final_and_a_rate_limit_is_waited_out(hosted, monkeypatch):
    assert sum(upstream._RATE_LIMIT_DELAYS_S) > 10
    monkeypatch.setattr(upstream, "_RATE_LIMIT_DELAYS_S", [0 for _ in upstream._RATE_LIMIT_DELAYS_S])
    limited = refusal(429, "Rate limit reached.", "rate_limit_exceeded")
    with connect("openai", hosted.url, "gpt-4o") as scorer:
        hosted.proxy.faults = [limited] * 5
        assert ask(scorer, labels=["a", "b"]).log_probs == [[-1, -2]]
        for fault, calls, code, wait in (
            (limited, 6, "worker_busy", None),
            (limited | {"headers": {"retry-after-ms": "60500"}}, 1, "worker_busy", 60.5),
            (
                refusal(429, "You exceeded your current quota.", "insufficient_quota"),
                1,
                "quota_exhausted",
                None,
            ),
        ):
            hosted.proxy.faults = [fault] * 9
            with pytest.raises(QuadCalError) as raised:
                ask(scorer)
            error = raised.value
            assert (9 - len(hosted.proxy.faults), error.code, error.retry_after) == (calls, code, wait)


def test_a_refusal_repeats_neither_a_users_text_nor_the_key(hosted):
    def detail(message):
        hosted.proxy.faults = [refusal(400, message)] * 20
        with pytest.raises(QuadCalError) as raised:
            ask(scorer, inputs=["s3cret"])
        hosted.proxy.faults = []
        return str(raised.value)

    with connect("openai", hosted.url, "gpt-4o", worker_token=KEY) as scorer:
        # The first requests are for the fingerprint, which has no user's text.
        assert "Not in your region." in detail("Not in your region.")
        assert "6789" not in detail("The key sk-***6789 is for another service.")
        for message, named in (
            ("Bad messages: s3cret", "named messages"),
            ("Over the context length: s3cret", "long"),
        ):
            scorer.identity()
            said = detail(message)
            assert (named in said, "s3cret" in said) == (True, False)
