"""Writes the core's arrays as the predictions of a response."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from pydantic_core import to_json

from quadcal.arrays import Bools, Floats
from quadcal.pipeline.answers import Answers
from quadcal.pipeline.kinds import KINDS
from quadcal.schemas.responses import Prediction, PredictResponse
from quadcal.task.rows import Row
from quadcal.task.task import Task

_PREDICTIONS = TypeAdapter(list[Prediction])


@dataclass(frozen=True)
class Predicted:
    """Holds a response whose predictions are still plain data, which is far quicker to make and to send."""

    head: PredictResponse  # It has no predictions.
    predictions: list[dict[str, Any]]

    def response(self) -> PredictResponse:
        return self.head.model_copy(update={"predictions": _PREDICTIONS.validate_python(self.predictions)})

    def json(self) -> bytes:
        return to_json(self.head.model_dump() | {"predictions": self.predictions}, inf_nan_mode="null")


def as_predictions(
    answers: Answers, rows: Sequence[Row], task: Task, top_k: int | None = None
) -> list[Prediction]:
    return _PREDICTIONS.validate_python(plain_predictions(answers, rows, task, top_k))


def plain_predictions(
    answers: Answers, rows: Sequence[Row], task: Task, top_k: int | None = None
) -> list[dict[str, Any]]:
    """Return each row's `Prediction` as it is sent, with all probabilities or only the `top_k` likeliest."""
    kind, judged, labels = KINDS[task.kind], answers.is_judged, answers.labels()
    has_raw, nothing = ~np.isnan(answers.raw[:, 0]), [None] * len(rows)
    shares = raw_shares = confidences = nothing
    if "probabilities" in kind.supports:
        shares = _by_label(answers.names, answers.probabilities, top_k)
        raw_shares = _by_label(answers.names, answers.raw, top_k) if has_raw.any() else nothing
        confidences = answers.probabilities.max(axis=1).tolist()
    raw = [{"label": label, "probabilities": own} for label, own in zip(answers.labels(raw=True), raw_shares)]
    predictions = [
        {
            "label": label,
            "probabilities": own,
            "confidence": confidence,
            "raw": own_raw,
            "novelty": novelty,
            "atypical": atypical,
            "truncated": truncated,
            "censored": censored,
            "answered_by": answered_by,
        }
        for label, own, confidence, own_raw, novelty, atypical, truncated, censored, answered_by in zip(
            labels,
            shares,
            confidences,
            _where(has_raw, raw),
            _where(judged, answers.judged.novelty.tolist()),
            _where(judged, answers.judged.atypical.tolist()),
            answers.truncated.tolist(),
            answers.censored.tolist(),
            answers.answered_by.tolist(),
        )
    ]
    # A prediction has these keys only where they have a value.
    optional: dict[str, Sequence[Any]] = {"id": [row.id for row in rows]}
    if rows and kind.choices(rows[0]):
        optional["index"] = [(row.choices or []).index(label) for row, label in zip(rows, labels)]
    if answers.given is not None:
        optional["labels"] = answers.listed(answers.given)
    if answers.sets is not None:
        optional["prediction_set"] = answers.listed(answers.sets)
    if answers.decisions is not None:
        decided = answers.listed(answers.decisions)
        optional["decision"] = [own[0] for own in decided] if answers.given is None else decided
    if answers.abstain is not None:
        optional["abstain"] = answers.abstain.tolist()
    for key, values in optional.items():
        for prediction, value in zip(predictions, values):
            if value is not None:
                prediction[key] = value
    return predictions


def _where(known: Bools, values: list[Any]) -> list[Any]:
    if known.all():
        return values
    return [value if is_known else None for is_known, value in zip(known.tolist(), values)]


def _by_label(names: Sequence[Sequence[str]], probabilities: Floats, top_k: int | None) -> list[Any]:
    if top_k is None:
        return list(map(dict, map(zip, names, probabilities.tolist())))
    likeliest = np.argsort(-probabilities, axis=1, kind="stable")[:, :top_k]
    values = np.take_along_axis(probabilities, likeliest, axis=1)
    return [
        {own[column]: value for column, value in zip(columns, row) if column < len(own)}
        for own, columns, row in zip(names, likeliest.tolist(), values.tolist())
    ]
