"""What fitting any kind of task gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from quadcal.arrays import Floats
from quadcal.errors import Notice
from quadcal.evaluation.report import Report, accuracy_report
from quadcal.evaluation.sampling import row_groups
from quadcal.methods.base import Method
from quadcal.service.evidence import truncation_notices
from quadcal.service.responses import Prediction
from quadcal.task.rows import Row


@dataclass(frozen=True)
class Fitted:
    method: Method
    report: Report | None
    notices: list[Notice]
    arrays: dict[str, Floats] = field(default_factory=dict)


def measured(method: Method, rows: Sequence[Row], predict: Callable[[list[Row]], list[Prediction]]) -> Fitted:
    """For a method that learns nothing from the examples, so that all of them are held out."""
    if not (labelled := [row for row in rows if row.label is not None]):
        return Fitted(method, None, [])
    predictions = predict(labelled)
    right, raw_right = np.array(
        [[is_right(row, p.label), is_right(row, (p.raw or p).label)] for row, p in zip(labelled, predictions)]
    ).T
    notices = truncation_notices(labelled, np.array([p.truncated for p in predictions]))
    return Fitted(method, accuracy_report(right, raw_right, row_groups(labelled)), notices)


def is_right(row: Row, answer: str) -> bool:
    """An exact match, but for spaces at the ends."""
    return answer.strip() == (row.label or "").strip()
