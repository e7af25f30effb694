"""Counts each task's predictions in memory, for Prometheus and for measuring drift."""

import threading
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from prometheus_client import Counter, Gauge

from quadcal.arrays import Floats

if TYPE_CHECKING:
    from quadcal.pipeline.answers import Answers

# A task's ID, a version, an hour since the epoch, and the index of a total in `drift.Counts`.
Key: TypeAlias = tuple[str, int, int, int]

# Past this many series, further tasks and labels are counted under empty names.
_MAX_SERIES = 10_000
# While the database is down, counts beyond this many are dropped.
_MAX_UNSAVED = 100_000

_PREDICTIONS = Counter("quadcal_predictions", "Predictions made.", ["task", "label"])
_DRIFT = [
    Gauge(f"quadcal_drift_{name}", description, ["task", "signal"])
    for name, description in (
        ("live", "Over the last day. For label_shares, the distance from the expected ones."),
        ("expected", "What the estimate set gave."),
        ("detected", "1 if the signal has moved by more than chance explains."),
    )
]
_LIVE = {
    name: Gauge(f"quadcal_live_{name}", f"{description}, in the task's logged rows.", ["task", "part"])
    for name, description in (
        ("accuracy", "The share of right answers"),
        ("answered_error", "The error among the answers that did not abstain"),
        ("calibration_error", "The expected calibration error"),
        ("labelled_share", "The share that has a label"),
    )
}
_prediction_series: set[tuple[str, str]] = set()
_drift_series: set[tuple[str, str]] = set()
_lock = threading.Lock()


class TrafficCounts:
    """Holds hourly sums over predictions until `monitoring` saves them to the database."""

    def __init__(self) -> None:
        self._unsaved: dict[Key, Floats] = {}
        self._active_tasks: set[str] = set()

    def record(self, task_id: str, version: int, labels: Sequence[str], answers: "Answers") -> None:
        count, given = len(answers.names), answers.given
        # A multilabel task has all of its predictions in the last total, and only a count for each label.
        columns = (
            answers.probabilities.argmax(axis=1) if given is None and labels else np.full(count, len(labels))
        )
        signals = (
            np.ones(count),
            answers.probabilities.max(axis=1),
            answers.is_judged,
            answers.judged.atypical,
        )
        sums = np.column_stack([np.bincount(columns, each, len(labels) + 1) for each in signals]).astype(
            float
        )
        # With no fixed labels, an answer is a user's text, which must not name a series.
        named = sums[:, 0].copy()
        if given is not None:
            named[:-1] = sums[:-1, 0] = given.sum(axis=0)
            named[-1] = np.count_nonzero(~given.any(axis=1))
        hour = current_hour()
        with _lock:
            for column in np.flatnonzero(named).tolist():
                series = task_id, labels[column][:100] if column < len(labels) else ""
                if len(_prediction_series) < _MAX_SERIES:
                    _prediction_series.add(series)
                _PREDICTIONS.labels(*(series if series in _prediction_series else ("", ""))).inc(
                    named[column]
                )
            for column in np.flatnonzero(sums[:, 0]).tolist() if labels else ():
                self._add((task_id, version, hour, column), sums[column])
                self._active_tasks.add(task_id)

    def unsaved(self) -> dict[Key, Floats]:
        with _lock:
            return dict(self._unsaved)

    def take(self) -> dict[Key, Floats]:
        """Remove and return the sums that have not been saved."""
        with _lock:
            taken, self._unsaved = self._unsaved, {}
        return taken

    def put_back(self, counts: Mapping[Key, Floats]) -> None:
        with _lock:
            for key, sums in counts.items():
                self._add(key, sums)

    def take_active_tasks(self) -> set[str]:
        """Return the tasks that have had predictions since the last call."""
        with _lock:
            tasks, self._active_tasks = self._active_tasks, set()
        return tasks

    def _add(self, key: Key, sums: Floats) -> None:
        if key in self._unsaved or len(self._unsaved) < _MAX_UNSAVED:
            self._unsaved[key] = self._unsaved.get(key, 0) + sums


def current_hour() -> int:
    return int(time.time() // 3600)


def set_drift_gauges(task_id: str, signals: Mapping[str, Sequence[float | None]]) -> None:
    with _lock:
        for signal, values in signals.items():
            if len(_drift_series) < _MAX_SERIES or (task_id, signal) in _drift_series:
                _drift_series.add((task_id, signal))
                for gauge, value in zip(_DRIFT, values):
                    gauge.labels(task_id, signal).set(float("nan") if value is None else value)


def set_live_gauges(task_id: str, values: Mapping[tuple[str, str], float | None]) -> None:
    for (name, part), value in values.items():
        _LIVE[name].labels(task_id, part).set(float("nan") if value is None else value)


def remove_task_series(task_id: str) -> None:
    """Remove a deleted task's series from the Prometheus metrics."""
    with _lock:
        for gauge in _LIVE.values():
            for part in ("value", "low", "high"):
                gauge.remove(task_id, part)
        for known, families in ((_prediction_series, [_PREDICTIONS]), (_drift_series, _DRIFT)):
            for series in [series for series in known if series[0] == task_id]:
                known.remove(series)
                for family in families:
                    family.remove(*series)
