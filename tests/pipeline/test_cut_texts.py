"""A prediction is `truncated` whenever a model that answered did not read all of its text."""

from contextlib import closing

import numpy as np
import pytest

from quadcal.backends.remote import RemoteScorer
from quadcal.bench.cache import CachedScorer
from quadcal.limits import DEFAULT_LIMITS
from quadcal.methods.blocks import ENTAILMENT, SCORES
from quadcal.pipeline.dry_run import dry_run
from quadcal.pipeline.features import compute_features
from quadcal.pipeline.model import ModelClient
from quadcal.schemas.questions import QuestionsRequest
from quadcal.schemas.requests import FitRequest, PoolRequest
from quadcal.service import tasks
from quadcal.service.pool import add_inputs
from quadcal.service.questions import answer_questions
from quadcal.service.service import Service
from quadcal.settings import WorkerSettings
from quadcal.store.folder import FolderStore
from quadcal.task.prompt import Prompt
from quadcal.task.rows import Row
from quadcal.task.task import Task
from quadcal.worker.app import create_worker
from tests import tiny
from tests.calls import TEMPLATE, distill, evaluate, fit, predict, probabilities, refit, warnings
from tests.servers import serving

ROWS = [row | {"text": row["text"][:30]} for row in tiny.TICKETS]
# Each ~ is a token. The language model reads 1,024, the helper models 512, and a student 256.
SHORT, PAST_STUDENT, PAST_HELPERS = "My card was charged", "~" * 300 + " refund", "~" * 600 + " refund"
PAST_BOUND = "Hello. " * 6000
ON_ENCODER = {"prompt": TEMPLATE, "method": "probe", "options": {"features": "encoder"}}
LONG_ROW = {"text": PAST_HELPERS, "label": "billing"}


def flags(response):
    return [each.truncated for each in response.predictions]


@pytest.mark.parametrize("place", ["in process", "on a worker", "behind the cache"])
def test_the_encoders_cut_is_reported(tmp_path, scorer, place):
    with (
        serving(create_worker(scorer)) as url,
        closing(RemoteScorer(WorkerSettings(url))) as remote,
        closing(CachedScorer(scorer, tmp_path / "cache")) as cached,
    ):
        chosen = {"in process": scorer, "on a worker": remote, "behind the cache": cached}[place]
        service = Service(FolderStore(tmp_path / "store"), chosen)
        assert "truncated" not in warnings(fit(service, examples=ROWS[:16], **ON_ENCODER))
        for _ in range(2):
            assert flags(predict(service, [PAST_HELPERS, SHORT, PAST_HELPERS])) == [True, False, True]


def test_a_fit_its_dry_run_and_an_evaluation_name_the_rows_that_a_model_in_use_cut(service):
    for body, cuts in (ON_ENCODER, True), ({"prompt": TEMPLATE, "method": "bc"}, False):
        body = body | {"examples": [*ROWS[:16], LONG_ROW]}
        responses = [
            dry_run(FitRequest(**body), service.scorer, DEFAULT_LIMITS),
            fit(service, **body),
            evaluate(service, [*ROWS[20:36], LONG_ROW | {"text": PAST_HELPERS + "!"}]),
        ]
        for response in responses:
            found = [each.detail for each in response.warnings if each.code == "truncated"]
            assert [detail.endswith(" examples[16].") for detail in found] == [True] * cuts
        assert flags(predict(service, [PAST_HELPERS])) == [cuts]


def test_a_refit_warns_of_a_new_row_that_is_cut(service):
    fit(service, examples=ROWS[:16], **ON_ENCODER)
    assert "truncated" in warnings(refit(service, examples=[LONG_ROW]))


def test_a_task_with_no_labels_and_a_typed_question(service):
    fit(service, method="auto", labels=["billing", "shipping"], examples=[row["text"] for row in ROWS[:16]])
    assert flags(predict(service, [SHORT, PAST_HELPERS, PAST_BOUND])) == [False, False, True]
    questions = {
        "t": {"type": "choice", "criteria": {"billing": None, "shipping": None}},
        "free": {"type": "choice", "criteria": {"refund": None, "parcel": None}},
        "whole": {"type": "noul", "instructions": "Angry?"},
    }
    for state, expected in (SHORT, [False] * 3), (PAST_HELPERS, [False, True, False]):
        answers = answer_questions(service, QuestionsRequest(state=state, questions=questions)).answers
        assert [each.truncated for each in answers.values()] == expected


def test_a_pair_that_the_entailment_model_cuts(encoder_folder):
    task = Task({"a": ["yes"], "b": ["no"]}, Prompt(template="{x} {y} {label}"))
    rows = [Row("", {"x": text, "y": text}) for text in (SHORT, PAST_STUDENT)]
    model = ModelClient(tiny.scorer(entailment_model=encoder_folder), task)
    assert compute_features(task, rows, model, {ENTAILMENT, SCORES}).truncated.tolist() == [False, True]
    assert not compute_features(task, rows, model, {SCORES}).truncated.any()


@pytest.mark.parametrize("kind", ["classification", "multilabel"])
def test_a_student_defers_what_it_cuts(service, kind):
    examples = [*ROWS[:24], LONG_ROW | {"text": PAST_STUDENT}]
    if kind == "multilabel":
        examples = [{"text": row["text"], "labels": [row["label"]]} for row in examples]
    fit(service, kind=kind, examples=examples, **({} if kind == "multilabel" else {"method": "bc"}))
    pool = [f"{n} {ROWS[n % 50]['text'][:12]}" if n % 25 else f"{n} {PAST_STUDENT}" for n in range(200)]
    add_inputs(service, "t", PoolRequest(inputs=pool))
    info = distill(service, max_disagreement=0.99).student

    calibrator = tasks.load(service, "t", None)[2]
    n_cut = info.n_held_out - len(calibrator.student.trial.student)
    assert 0 < n_cut <= round(info.deferred_share * info.n_held_out)
    same = (calibrator.student.held_out.probabilities == calibrator.last.held_out.probabilities).all(axis=1)
    training = service.registry.history("t").open(2).training_set()
    assert same.tolist() == [row.fields["text"] == PAST_STUDENT for row in training.rows]

    texts = [SHORT, PAST_STUDENT + "!", PAST_BOUND]
    served, teacher = predict(service, texts), predict(service, texts, version=1)
    assert [each.answered_by for each in served.predictions] == ["student", "model", "model"]
    assert flags(served) == [False, False, True]
    np.testing.assert_allclose(probabilities(served)[1:], probabilities(teacher)[1:], atol=1e-3)
    assert served.predictions[1].novelty == pytest.approx(teacher.predictions[1].novelty, abs=0.01)
    alone = predict(service, texts, defer=False, target_recall={"billing": 0.5})
    assert flags(alone) == [False, True, True]
    assert "for 2 texts" in warnings(alone)["truncated"]
