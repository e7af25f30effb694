"""Writes the core's arrays as the predictions of a response."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from quadcal.arrays import Bools, Floats
from quadcal.pipeline.answers import Answers
from quadcal.pipeline.kinds import KINDS
from quadcal.schemas.responses import Prediction
from quadcal.task.rows import Row
from quadcal.task.task import Task

_PREDICTIONS = TypeAdapter(list[Prediction])


def as_predictions(
    answers: Answers, rows: Sequence[Row], task: Task, top_k: int | None = None
) -> list[Prediction]:
    """Return a prediction for each row, with every label's probability or with only the `top_k` likeliest."""
    kind, judged, labels = KINDS[task.kind], answers.is_judged, answers.labels()
    raw: list[dict[str, Any]] = [{"label": label} for label in answers.labels(raw=True)]
    columns: dict[str, Sequence[Any]] = {
        "label": labels,
        "id": [row.id for row in rows],
        "novelty": _where(judged, answers.judged.novelty.tolist()),
        "atypical": _where(judged, answers.judged.atypical.tolist()),
        "truncated": answers.truncated.tolist(),
        "censored": answers.censored.tolist(),
        "answered_by": np.where(answers.by_student, "student", "model").tolist(),
    }
    has_raw = ~np.isnan(answers.raw[:, 0])
    if "probabilities" in kind.supports:
        columns["probabilities"] = _by_label(answers.names, answers.probabilities, top_k)
        columns["confidence"] = answers.probabilities.max(axis=1).tolist()
        for own, probabilities in zip(
            raw, _by_label(answers.names, answers.raw, top_k) if has_raw.any() else ()
        ):
            own["probabilities"] = probabilities
    columns["raw"] = _where(has_raw, raw)
    if rows and kind.choices(rows[0]):
        columns["index"] = [(row.choices or []).index(label) for row, label in zip(rows, labels)]
    if answers.given is not None:
        columns["labels"] = answers.listed(answers.given)
    if answers.sets is not None:
        columns["prediction_set"] = answers.listed(answers.sets)
    if answers.decisions is not None:
        decided = answers.listed(answers.decisions)
        columns["decision"] = [own[0] for own in decided] if answers.given is None else decided
    if answers.abstain is not None:
        columns["abstain"] = answers.abstain.tolist()
    return _PREDICTIONS.validate_python([dict(zip(columns, values)) for values in zip(*columns.values())])


def _where(known: Bools, values: Sequence[Any]) -> list[Any]:
    return [value if is_known else None for is_known, value in zip(known.tolist(), values)]


def _by_label(names: Sequence[Sequence[str]], probabilities: Floats, top_k: int | None) -> list[Any]:
    if top_k is None:
        return [dict(zip(own, row)) for own, row in zip(names, probabilities.tolist())]
    likeliest = np.argsort(-probabilities, axis=1, kind="stable")[:, :top_k]
    values = np.take_along_axis(probabilities, likeliest, axis=1)
    return [
        {own[column]: value for column, value in zip(columns, row) if column < len(own)}
        for own, columns, row in zip(names, likeliest.tolist(), values.tolist())
    ]
