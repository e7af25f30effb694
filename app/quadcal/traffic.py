"""Counts each task's predictions in memory, for Prometheus and for measuring drift."""

import threading
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from prometheus_client import Counter, Gauge

from quadcal.arrays import Floats

if TYPE_CHECKING:
    from quadcal.schemas.responses import Prediction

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
_prediction_series: set[tuple[str, str]] = set()
_drift_series: set[tuple[str, str]] = set()
_lock = threading.Lock()


class TrafficCounts:
    """Holds hourly sums over predictions until `monitoring` saves them to the database."""

    def __init__(self) -> None:
        self._unsaved: dict[Key, Floats] = {}
        self._active_tasks: set[str] = set()

    def record(
        self, task_id: str, version: int, labels: Sequence[str], predictions: Sequence["Prediction"]
    ) -> None:
        hour, columns = current_hour(), {label: column for column, label in enumerate(labels)}
        with _lock:
            for each in predictions:
                # With no fixed labels, an answer is a user's text, which must not name a series.
                for label in each.labels or [each.label if labels and each.labels is None else ""]:
                    series = task_id, label[:100]
                    if len(_prediction_series) < _MAX_SERIES:
                        _prediction_series.add(series)
                    _PREDICTIONS.labels(*(series if series in _prediction_series else ("", ""))).inc()
                if labels:
                    sums = [1, each.confidence, each.atypical is not None, bool(each.atypical)]
                    column = columns[each.label] if each.labels is None else len(labels)
                    self._add((task_id, version, hour, column), np.array(sums, float))
                    for label in each.labels or ():
                        self._add((task_id, version, hour, columns[label]), np.array([1.0, 0, 0, 0]))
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


def remove_task_series(task_id: str) -> None:
    """Remove a deleted task's series from the Prometheus metrics."""
    with _lock:
        for known, families in ((_prediction_series, [_PREDICTIONS]), (_drift_series, _DRIFT)):
            for series in [series for series in known if series[0] == task_id]:
                known.remove(series)
                for family in families:
                    family.remove(*series)
