"""The typed-question format, called with its official client on a local server."""

import asyncio
import json
from dataclasses import replace

import numpy as np
import pytest
import zstandard
from typesafe_sdk import AsyncTypeSafeClient, Choice, Image, Noul, Score, TypeSafeClient, TypeSafeError

from quadcal.limits import DEFAULT_LIMITS
from quadcal.schemas.questions import ChoiceQuestion, QuestionsRequest, ScoreQuestion
from quadcal.server.access import Access
from quadcal.service.questions import answer_questions
from quadcal.service.service import Service
from quadcal.settings import ServerSettings
from quadcal.store.folder import FolderStore
from tests import data
from tests.calls import fit
from tests.servers import problem, running_api
from tests.tiny import TICKETS

TEAMS = dict.fromkeys(["technical", "shipping", "billing", "account"])
STATE = "I was charged twice"
FREE = {
    "Topic": Choice(instructions="Which {text}?", criteria={"refund": "Money back", "parcel": None}),
    "angry": Noul(instructions="Is the writer {label} angry?"),
    "urgent": Score(instructions="How urgent?", criteria=["It can wait", "Today", "At once"]),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory, scorer):
    service = Service(FolderStore(folder := tmp_path_factory.mktemp("questions")), scorer)
    fit(service, task_id="team", examples=TICKETS[:24], method="bc")
    fit(service, task_id="spam", examples=data.rows([6, 6], names=["no", "Yes"]), method="bc")
    fit(service, task_id="stars", examples=data.rows([4, 4, 4], names=["low", "high", "mid"]), method="bc")
    fit(service, task_id="open", kind="generation")
    # Until it is activated, the question of this name is answered with no labels.
    fit(service, task_id="angry", examples=data.rows([4, 4]), method="bc", activate=False)
    access, limits = (
        Access.from_settings(ServerSettings(), "admin", "caller"),
        replace(DEFAULT_LIMITS, max_body_mb=1),
    )
    with running_api(folder, scorer, limits, access) as client:
        client.headers["Authorization"] = "Bearer admin"
        yield client


@pytest.fixture
def sdk(server):
    with TypeSafeClient(api_key="caller", base_url=str(server.base_url)) as client:
        yield client


def predicted(server, task_id, row):
    return server.post("/predict", json={"task_id": task_id, "inputs": [row]}).json()["predictions"][0]


def test_a_task_answers_its_question_and_the_others_need_no_labels(server, sdk):
    reply = sdk.system_one(state=STATE, questions={"team": Choice(criteria=TEAMS), **FREE})
    assert server.get("/calibrators/team/drift").json()["n_predictions"] == 1
    expected, team = predicted(server, "team", STATE), reply.choices["team"]
    assert (team.choice, team.probabilities) == (expected["label"], pytest.approx(expected["probabilities"]))
    assert team.confidence == pytest.approx((expected["confidence"] - 0.25) / 0.75)
    answers = reply.raw_http_response.json()["answers"]
    assert [own["source"] for own in answers.values()] == ["task", *["label_free"] * 3]
    assert 0 < reply.nouls["angry"].noul < 1
    assert (0 < reply.scores["urgent"].score < 2, answers["urgent"]["legend"]["2"]) == (True, "At once")
    assert (bool(reply.request_id), sdk.models.list().models[0].name) == (True, reply.model)
    assert len(server.get("/calibrators").json()["items"]) == 5


def test_the_async_client_with_a_state_that_it_compresses(server):
    async def ask():
        async with AsyncTypeSafeClient(api_key="caller", base_url=str(server.base_url)) as client:
            return await client.system_one(state={"notes": [STATE] * 60}, questions=FREE)

    reply = asyncio.run(ask())
    assert reply.raw_http_response.request.headers["Content-Encoding"] == "zstd"
    assert sum(reply.choices["Topic"].probabilities.values()) == pytest.approx(1)


def test_tasks_answer_nouls_and_scores_by_their_labels_names(server, sdk):
    state = {"log_probs": {"no": -3.0, "Yes": -1.0, "low": -2.0, "mid": -1.0, "high": -4.0}}
    reply = sdk.system_one(
        state=state,
        questions={"spam": Noul(instructions="Spam?"), "stars": Score(criteria=["low", "mid", "high"])},
    )
    assert reply.nouls["spam"].noul == pytest.approx(predicted(server, "spam", state)["probabilities"]["Yes"])
    chances = predicted(server, "stars", state)["probabilities"]
    assert reply.scores["stars"].score == pytest.approx(chances["mid"] + 2 * chances["high"])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (
            "team",
            "options 'a', 'billing', but the task of that name has the labels 'account', 'billing', 'sh",
        ),
        ("spam", "state must be an object with 'log_probs'"),
        ("open", "names a generation task"),
    ],
)
def test_a_question_that_its_task_cannot_answer_is_refused(sdk, name, message):
    with pytest.raises(TypeSafeError, match=message):
        sdk.system_one(state=STATE, questions={name: Choice(criteria={"a": None, "billing": None})})


def test_bad_and_oversized_bodies(server):
    def post(content, encoding="zstd"):
        headers = {"Content-Type": "application/json", "Content-Encoding": encoding}
        return server.post("/v1/systemone", content=content, headers=headers)

    assert "too_large" in problem(post(zstandard.compress(bytes(2**21))), 413)
    assert "invalid_compression" in problem(post(b"not zstd"), 422)
    for questions in ({}, {"a": {"type": "box"}}, {str(n): {"type": "noul"} for n in range(65)}):
        body = json.dumps({"state": STATE, "questions": questions}).encode()
        assert "questions" in problem(post(zstandard.compress(body)), 422)


def test_structured_levels_come_back_as_they_were_sent(sdk):
    levels = ["It can wait", {"within": {"hours": 1.5}, "paged": False}, ["now", None, 3]]
    reply = sdk.system_one(state=STATE, questions={"when": Score(criteria=levels)})
    assert reply.scores["when"].legend == dict(enumerate(levels))


def test_a_question_about_an_image_gets_no_probability(server, sdk):
    with pytest.raises(TypeSafeError, match="reads only text"):
        sdk.system_one(state=["Look:", Image(b"\x89PNG\r\n\x1a\n" + bytes(20))], questions=FREE)
    noul, assets = {"type": "noul"}, {"assets": {"photo": {"type": "image", "data": "aGk="}}}
    for body in ({"questions": {"cat": noul}} | assets, {"questions": {"cat": noul | assets}}):
        assert "reads only text" in problem(server.post("/v1/systemone", json=body | {"state": "photo"}), 422)
    body = {"state": STATE, "questions": {"cat": noul}, "assets": None}
    assert server.post("/v1/systemone", json=body).status_code == 200


def test_confidence_follows_the_formats_definition():
    choice, score = (
        ChoiceQuestion(type="choice", criteria=dict.fromkeys("ab")),
        ScoreQuestion(type="score", criteria=["lo", "hi"]),
    )
    assert choice.answer(np.array([0.9, 0.1])).confidence == pytest.approx(0.8)
    assert (score.answer(np.array([0.25, 0.75])).score, score.answer(np.array([0.25, 0.75])).confidence) == (
        0.75,
        0.5,
    )
    three = ScoreQuestion(type="score", criteria=list("abc"))
    assert [
        three.answer(np.array(own)).confidence for own in ([0.1, 0.8, 0.1], [0.51, 0, 0.49])
    ] == pytest.approx([0.7, 0])
    assert ScoreQuestion(type="score", criteria=["only"]).answer(np.ones(1)).confidence == 1


def test_a_question_is_prepared_once_for_each_model_and_the_order_of_options_does_not_matter(
    service, scorer, monkeypatch
):
    def ask(options="ab"):
        question = {"type": "choice", "criteria": {f"{name} team": None for name in options}}
        return (
            answer_questions(service, QuestionsRequest(state=STATE, questions={"q": question}))
            .answers["q"]
            .probabilities
        )

    def recording(query):
        sizes.append(len(query.inputs))
        return replace(score(query), model=identity)

    sizes, score, identity = [], scorer.score, scorer.identity()
    monkeypatch.setattr(scorer, "score", recording)
    assert (ask() == ask(), sizes[1:]) == (True, [1, 1])
    identity = identity.model_copy(update={"revision": "new"})
    assert (ask() == pytest.approx(ask("ba"), abs=1e-4), sizes[3:6]) == (True, [1, sizes[0], 1])
    assert (ask("a"), service.store.task_ids()) == ({"a team": 1}, [])
