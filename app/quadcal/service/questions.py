"""Answers typed questions: each with the task of its name, or else with no labels."""

import hashlib
import re
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from quadcal.actor import ACTOR
from quadcal.arrays import Floats
from quadcal.errors import InvalidInput, listed, quoted
from quadcal.failures import ModelMismatch
from quadcal.pipeline.kinds import KINDS
from quadcal.pipeline.questions import ask, prepare
from quadcal.schemas.questions import (
    MAX_OPTIONS,
    Content,
    NoulQuestion,
    Question,
    QuestionsRequest,
    QuestionsResponse,
    TypedAnswer,
    as_text,
)
from quadcal.schemas.requests import PredictRequest
from quadcal.service.predict import predict
from quadcal.service.service import Service
from quadcal.task.defaults import default_instruction
from quadcal.task.descriptions import MAX_DESCRIPTION_CHARS, with_guide, with_telling_words
from quadcal.task.labels import declared_labels
from quadcal.task.language import is_multilingual
from quadcal.task.prompt import Prompt
from quadcal.task.rows import fold
from quadcal.task.task import TASK_ID_PATTERN, Task


def answer_questions(service: Service, request: QuestionsRequest) -> QuestionsResponse:
    state = as_text(request.state)
    service.limits.check("max_text_chars", len(state), "state has {} characters")
    # Every question is checked before any is answered, so that a refused request counts in no task's drift.
    tasks = {name: task for name in request.questions if (task := _task_named(service, name))}
    inputs = {name: _as_input(name, task, request.state) for name, task in tasks.items()}
    for name, question in request.questions.items():
        service.limits.check(
            "max_text_chars", len(question.model_dump_json()), "A question has {} characters"
        )
        if name in tasks:
            _matching_labels(name, question, tasks[name].labels)
    answers = {
        name: _without_labels(service, question, state)
        for name, question in request.questions.items()
        if name not in tasks
    }
    answers |= {name: _from_task(service, name, request.questions[name], inputs[name]) for name in tasks}
    return QuestionsResponse(answers={name: answers[name] for name in request.questions})


def _task_named(service: Service, name: str) -> Task | None:
    if not (re.fullmatch(TASK_ID_PATTERN, name) and ACTOR.get().reaches(name)):
        return None
    history = service.registry.recent_history(name, None)
    if not history.active:
        return None
    task = service.registry.calibrator(
        history, service.registry.serving_version(history, remembered=True)
    ).task
    if not task.labels or "tags" in KINDS[task.kind].supports:
        detail = f"The question {name!r} names a {task.kind} task, which does not choose one of a fixed set."
        raise InvalidInput("invalid_request", detail, hint="Use POST /predict, or rename the question.")
    return task


def _as_input(name: str, task: Task, state: Content) -> dict[str, object]:
    if isinstance(state, dict):
        row = task.columns.apply(state) if task.columns else state
        if row.keys() >= set(keys := task.fields or ["log_probs"]):
            return {
                key: as_text(row[key]) if task.fields and isinstance(row[key], dict | list) else row[key]
                for key in keys
            }
    if len(task.fields) != 1:
        needed = listed(map(quoted, task.fields or ["log_probs"]))
        raise InvalidInput("missing_field", f"For the task {name!r}, state must be an object with {needed}.")
    return {task.fields[0]: as_text(state)}


def _matching_labels(name: str, question: Question, labels: Collection[str]) -> Sequence[str]:
    """Return the task's label for each option. Case and spacing matter only where they tell labels apart."""
    by_fold = {fold(label): label for label in labels}
    for options in question.spellings():
        found = [option if option in labels else by_fold.get(fold(option), option) for option in options]
        if sorted(found) == sorted(labels):
            return found
    options, own = (listed(map(quoted, each), MAX_OPTIONS) for each in (question.spellings()[0], labels))
    detail = (
        f"The question {name!r} has the options {options}, but the task of that name has the labels {own}."
    )
    raise InvalidInput("options_mismatch", detail, hint="Make them the same, or rename the question.")


def _from_task(service: Service, name: str, question: Question, row: dict[str, object]) -> TypedAnswer:
    response = predict(service, PredictRequest(task_id=name, inputs=[row]))
    [prediction] = response.predictions
    chances = prediction.probabilities or {}
    # Another version may have become active since the options were checked.
    answer = question.answer(
        np.array([chances[label] for label in _matching_labels(name, question, chances)])
    )
    details = prediction.model_dump(include={"novelty", "answered_by", "truncated"})
    return answer.model_copy(update=details | {"source": "task", "version": response.version})


def _without_labels(service: Service, question: Question, state: str) -> TypedAnswer:
    if len(question.options()) == 1:
        return question.answer(np.ones(1))
    key = hashlib.sha256(question.model_dump_json().encode()).digest(), is_multilingual([{"text": state}])
    with service.lock:
        prepared = service.questions.get(key)
    with suppress(ModelMismatch):  # The question is prepared again for the model that runs now.
        if prepared:
            return _answered(question, *ask(prepared, state, service.scorer))
    prepared = prepare(*_as_task(question), state, service.scorer)
    with service.lock:
        service.questions[key] = prepared
    return _answered(question, *ask(prepared, state, service.scorer))


def _answered(question: Question, probabilities: Floats, truncated: bool) -> TypedAnswer:
    lengths = (len(" ".join(text.split())) for text in question.options().values())
    truncated |= max(lengths) > MAX_DESCRIPTION_CHARS
    return question.answer(probabilities).model_copy(update={"truncated": truncated})


def _as_task(question: Question) -> tuple[Task, dict[str, str]]:
    instructions = as_text(question.instructions).strip()
    described = {
        name: " ".join(text.split())[:MAX_DESCRIPTION_CHARS]
        for name, text in question.options().items()
        if text.strip()
    }
    if isinstance(question, NoulQuestion):
        words = {"true": ["Yes"], "false": ["No"]}
        meanings = [f"{words[name][0]} means: {text}" for name, text in described.items()]
        prompt = Prompt(template="Text: {text}\nQuestion: {question}\nAnswer (Yes or No): {label}", trim=True)
        return Task(words, prompt), {"question": " ".join([instructions, *meanings]).strip()}
    labels = with_telling_words(declared_labels(list(question.options())), described)
    opening = f"{instructions}\n\n" * bool(instructions) + default_instruction(labels)
    prompt = Prompt(instruction=opening, template="Text: {text}\nCategory: {label}", trim=True)
    return Task(labels, with_guide(prompt, labels, described), descriptions=described), {}
