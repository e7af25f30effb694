"""The model, the servers and the calls that the tests of inference servers share."""

import asyncio
import copy
import json
import os
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace

import httpx
import pytest
from fastapi import FastAPI, Request, Response

from quadcal.backends.registry import open_scorer
from quadcal.cli.launch import free_port
from quadcal.errors import QuadCalError
from quadcal.schemas.requests import ScoreRequest
from quadcal.service.score import score_labels as score
from quadcal.settings import DEFAULT_MODEL, ModelSettings, WorkerSettings
from tests import tiny
from tests.calls import TEMPLATE
from tests.programs import program, started
from tests.servers import serving, until
from tests.tiny import TICKETS

# With no date, which only the torch engine can fix.
CHAT = tiny.CHAT_TEMPLATE.replace("Today is {{ strftime_now('%d %B %Y') }}.", "")


def tokenizer():
    own = copy.deepcopy(tiny.tokenizer())
    own.chat_template = CHAT
    return own


def weights(seed=0, **changes):
    """They never begin an answer with part of a character, which llama.cpp's chat route cannot return."""
    model = tiny.model(seed=seed, **changes)
    model.lm_head.weight.data[[not tiny.tokenizer().decode([token]).isascii() for token in range(800)]] *= 0.1
    return model


@contextmanager
def llama_server(folder, *models):
    port = free_port()
    command = [program("llama-server"), *models, "--host", "127.0.0.1", "--port", port]
    command += ["-c", 4096, "-np", 4, "-t", 1, "-ctk", "f32", "-ctv", "f32", "-fa", "off", "--offline"]
    # A router also lists the models in the user's cache.
    with started(command, port, folder / "log", env=os.environ | {"HOME": str(folder)}):
        until(lambda: httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success)
        yield f"http://127.0.0.1:{port}"


@contextmanager
def relay(target, **keys):
    """A proxy to one of the servers above, which notes what passes and can be made to fail or lie."""
    app, state = (
        FastAPI(),
        SimpleNamespace(target=target, faults=[], lie=None, hidden=None, seen=[], inside=0, most=0),
    )

    @app.api_route("/{path:path}", methods=["GET", "POST"])
    async def forward(request: Request):
        body = await request.body()
        state.seen.append(SimpleNamespace(at=time.monotonic(), headers=request.headers, body=body))
        if request.url.path == state.hidden:
            return Response(status_code=404)
        if state.faults and body:
            return Response(**state.faults.pop())
        state.inside += bool(body)
        state.most = max(state.most, state.inside)
        await asyncio.sleep(0.002)
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=60) as client:
            headers = {"Content-Type": "application/json"}
            answer = await client.request(
                request.method, state.target + request.url.path, content=body, headers=headers
            )
        state.inside -= bool(body)
        return Response(
            json.dumps(state.lie(answer.json())) if state.lie else answer.content, answer.status_code
        )

    with serving(app, **keys) as state.url:
        yield state


def connect(kind, url, model=DEFAULT_MODEL, **keys):
    return closing(
        open_scorer(ModelSettings(model), WorkerSettings(url, backend=kind.removeprefix("old "), **keys))
    )


def ask(scorer, **body):
    return score(
        ScoreRequest(**{"prompt": TEMPLATE, "labels": ["billing", "account"], "inputs": ["hi"]} | body),
        scorer,
    )


def code_of(scorer, **body):
    with pytest.raises(QuadCalError) as raised:
        ask(scorer, **body)
    return raised.value.status, raised.value.code


CASES = {
    "shared first tokens": {"labels": ["refund request", "refund status", "bug", "bug report"]},
    "several words": {"labels": {"a": ["billing", "Money"], "b": "technical support"}, "scoring": "mean"},
    "first token": {"scoring": "first_token"},
    "split characters": {"labels": ["請求", "🙂 ok"], "inputs": ["naïve 🙂", ""]},
    "special tokens as text": {"inputs": ["a </s> b <|turn|>c <b>[1]", "[<s>]"]},
    "too long": {"inputs": ["word " * 900]},
    "many labels": {
        "labels": sorted({word for row in TICKETS for word in row["text"].split() if word.isalpha()})[::9]
    },
    "chat": {
        "prompt": TEMPLATE
        | {"chat": True, "instruction": "Route.", "demonstrations": [{"text": "x </s>", "label": "billing"}]},
        "inputs": ["hi", "<|turn|>assistant"],
    },
}


def single_token_labels():
    """A request with more labels at one node of the trie than two requests to vLLM may name."""
    words = [word[1:] for word in tokenizer().convert_ids_to_tokens(range(800)) if word[0] == "Ġ"]
    labels = [word for word in words if word.isascii() and word.isalpha()]
    assert len(labels) > 256
    return {"labels": labels, "scoring": "first_token"}


CHANNEL = {
    "scoring": "channel",
    "prompt": {"template": "Team: {label}\nTicket: {text}"},
    "inputs": [TICKETS[0]["text"]],
}


def optional_program(variable):
    """The path in that environment variable. Without one the test is skipped, even in CI."""
    return os.environ.get(variable) or pytest.skip(f"{variable} does not name a program")
