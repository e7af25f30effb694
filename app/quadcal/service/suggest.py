"""Chooses the unlabelled inputs that are most worth labelling."""

import random
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from quadcal.calibrator import Calibrator, TrainingSet
from quadcal.errors import InvalidInput, listed, quoted
from quadcal.limits import MB
from quadcal.pipeline.answers import Answers
from quadcal.pipeline.choosing import most_instructive
from quadcal.pipeline.features import check_text, compute_features
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.predict import answer_bytes, predict_rows, read_inputs
from quadcal.pipeline.specs import PredictSpec
from quadcal.registry.feedback import read_feedback
from quadcal.registry.pool import read_some
from quadcal.schemas.predictions import as_predictions
from quadcal.schemas.requests import POOL_ROWS_SCORED, SuggestRequest
from quadcal.schemas.responses import Suggestion, Suggestions
from quadcal.service import tasks
from quadcal.service.pool import next_cursor
from quadcal.service.predict import advising_refit
from quadcal.service.service import Service
from quadcal.task.copies import repeating
from quadcal.task.rows import Row
from quadcal.task.task import Task


def suggest_inputs(service: Service, task_id: str, request: SuggestRequest) -> Suggestions:
    """Return the most useful inputs, leaving out duplicates and those that have a label."""
    history, version, calibrator = tasks.load(service, task_id, request.version, needs="suggest")
    if request.inputs is None:
        rows, following = _from_pool(service, task_id, calibrator.task, request)
    elif request.cursor is None and request.limit is None:
        rows, following = dict(enumerate(read_inputs(calibrator.task, request.inputs, "inputs"))), None
    else:
        raise InvalidInput("invalid_request", "cursor and limit apply to the pool, so leave inputs out.")
    labelled = read_feedback(service.store, task_id) + calibrator.task.demonstrations
    training = history.training_set_if_kept(version)
    labelled += [row for row in training.rows if row.answer is not None]
    first_index: dict[object, int] = {}
    for (index, row), is_labelled in zip(rows.items(), repeating(list(rows.values()), labelled)):
        if not is_labelled and (row.log_probs or row.content.strip()):
            first_index.setdefault(row.duplicate_key or index, index)
    indices = list(first_index.values())

    candidates = [rows[index] for index in indices]
    service.limits.check_scores(len(candidates), len(calibrator.task.labels))
    with advising_refit(task_id):
        best, answers = _most_useful(service, calibrator, training, candidates, labelled, request.count)
    chosen = [candidates[position] for position in best]
    size = answer_bytes(calibrator.task, len(chosen), PredictSpec())
    service.limits.check_answer(size, len(chosen) * len(calibrator.task.labels), "Lower count.")
    items = [
        Suggestion(index=indices[position], input=row.fields, margin=margin, prediction=prediction)
        for position, row, margin, prediction in zip(
            best,
            chosen,
            calibrator.space.margins(answers.probabilities),
            as_predictions(answers, chosen, calibrator.task),
        )
    ]
    return Suggestions(task_id=task_id, version=version, items=items, next=following)


def _most_useful(
    service: Service,
    calibrator: Calibrator,
    training: TrainingSet,
    rows: list[Row],
    labelled: list[Row],
    count: int,
) -> tuple[list[int], Answers]:
    """Return the positions of the rows that are most worth labelling, and the predictions for those."""
    if calibrator.method.uses_some_labels and rows:
        # With few labels, the least sure inputs lie between the same two of them, so variety counts too.
        check_text(calibrator.method, rows)
        model = ModelClient.of(calibrator, service.scorer)
        blocks = compute_features(calibrator.task, rows, model, calibrator.blocks_read).blocks
        best = most_instructive(calibrator, training, blocks, labelled, count)[0]
        return best, predict_rows(calibrator, [rows[row] for row in best], PredictSpec(), service.scorer)
    answers = predict_rows(calibrator, rows, PredictSpec(), service.scorer)
    best = np.argsort(calibrator.space.margins(answers.probabilities), kind="stable")[:count].tolist()
    return best, answers.take(best)


def _from_pool(
    service: Service, task_id: str, task: Task, request: SuggestRequest
) -> tuple[dict[int, Row], str | None]:
    """Return the pool's rows that this request scores, by position, and the cursor that follows them."""
    limit, cursor = request.limit or min(POOL_ROWS_SCORED, service.limits.max_inputs), request.cursor
    service.limits.check("max_inputs", limit, "limit asks for {} rows of the pool")

    def choose(size: int) -> Sequence[int]:
        if cursor is not None:
            return range(cursor, min(cursor + limit, size))
        positions = sorted(random.sample(range(size), min(limit, size)))
        # Long texts may end the reading early, which must not always leave out the same rows.
        start = random.randrange(size) if size else 0
        return sorted(positions, key=lambda position: position < start)

    size, found = read_some(service.store, task_id, choose, service.limits.max_body_mb * MB)
    if not size:
        detail = (
            f"The task has no unlabelled texts. Give inputs, or POST some to /calibrators/{task_id}/pool."
        )
        raise InvalidInput("empty_pool", detail)
    rows = {
        position: replace(row, fields={name: row.fields[name] for name in task.fields})
        for position, row in sorted(found.items())
        if task.fields and row.fields.keys() >= set(task.fields)
    }
    if found and not rows and cursor is None:
        needed = listed(map(quoted, task.fields or ["log_probs"]))
        detail = f"The pool's texts were added for other fields, and this version needs {needed}."
        raise InvalidInput("missing_field", detail + " Clear the pool, and add them again.")
    return rows, None if cursor is None else next_cursor(cursor, len(found), size)
