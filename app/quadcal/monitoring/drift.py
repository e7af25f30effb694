"""Saves prediction counts by hour and label to the database every few seconds, and measures drift."""

import threading
from contextlib import suppress

import numpy as np
from pydantic import BaseModel
from sqlalchemy import delete, func, insert, select, update
from sqlalchemy.exc import IntegrityError

from quadcal.arrays import Floats
from quadcal.database.connection import Database
from quadcal.database.schema import TRAFFIC
from quadcal.errors import Notice, QuadCalError, Unavailable
from quadcal.evaluation.drift import Counts, Drift, measure
from quadcal.service import tasks
from quadcal.service.service import Service
from quadcal.traffic import Key, current_hour, set_drift_gauges

KEPT_HOURS = 30 * 24
USUAL_HOURS = 24
_SAVE_INTERVAL_S = 2.0

_KEY = TRAFFIC.c.task_id, TRAFFIC.c.version, TRAFFIC.c.hour, TRAFFIC.c.label
_SUMS = [TRAFFIC.c[name] for name in Counts._fields]


class _Window(BaseModel):
    task_id: str
    version: int
    hours: int


class TaskDrift(Drift, _Window):
    warnings: list[Notice]


class DriftMonitor:
    """Saves this process's prediction counts and updates the drift gauges, in a background thread."""

    def __init__(self, service: Service, database: Database) -> None:
        self._service, self._database = service, database
        self._pruned_hour = 0  # Old counts were last removed in this hour.
        self._saving = threading.Lock()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="traffic", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join(_SAVE_INTERVAL_S)

    def drift(self, task_id: str, version: int | None, hours: int) -> TaskDrift:
        """Measure drift over all replicas, in the current hour and the `hours` before it."""
        _, version, calibrator = tasks.load(self._service, task_id, version, needs="drift")
        sums, warnings = np.zeros((len(calibrator.task.labels) + 1, len(_SUMS))), []
        earliest = current_hour() - hours
        window = TRAFFIC.c.task_id == task_id, TRAFFIC.c.version == version, TRAFFIC.c.hour >= earliest
        query = select(TRAFFIC.c.label, *map(func.sum, _SUMS)).where(*window).group_by(TRAFFIC.c.label)
        # No counts may move to the database between reading it and adding those that are still in memory.
        with self._saving:
            try:
                with self._database.reading() as connection:
                    for label, *values in connection.execute(query.where(TRAFFIC.c.label < len(sums))):
                        sums[label] = values
            except Unavailable as error:
                detail = f"Only this server's latest predictions are counted. {error.detail}"
                warnings.append(Notice("drift_incomplete", detail, error.hint))
            for (owner, number, hour, label), counts in self._service.traffic.unsaved().items():
                if (owner, number) == (task_id, version) and hour >= earliest and label < len(sums):
                    sums[label] += counts
        held_out, novelty = calibrator.expected(calibrator.priors), calibrator.novelty
        references = novelty.rows if novelty else 0
        drift = measure(Counts(*sums.T), held_out, list(calibrator.task.labels), references, calibrator.space)
        if calibrator.task.out_of_scope:  # The counts do not say which rows had none of the labels.
            drift.label_shares.corrected = None
        return TaskDrift(task_id=task_id, version=version, hours=hours, warnings=warnings, **dict(drift))

    def _save(self) -> None:
        with self._saving:
            counts = self._service.traffic.take()
            try:
                # If another replica adds one of the rows first, the counts are saved the next time.
                with suppress(IntegrityError):
                    self._write(counts)
                    counts = {}
            finally:
                self._service.traffic.put_back(counts)

    def _write(self, counts: dict[Key, Floats]) -> None:
        if not counts:
            return
        with self._database.writing() as connection:
            if self._pruned_hour != current_hour():
                connection.execute(delete(TRAFFIC).where(TRAFFIC.c.hour < current_hour() - KEPT_HOURS))
                self._pruned_hour = current_hour()
            # Every replica writes in the same order, so that they cannot deadlock.
            for key in sorted(counts):
                sums = dict(zip(_SUMS, counts[key].tolist()))
                row = update(TRAFFIC).where(*(column == value for column, value in zip(_KEY, key)))
                if not connection.execute(
                    row.values({column: column + increment for column, increment in sums.items()})
                ).rowcount:
                    connection.execute(insert(TRAFFIC).values(dict(zip(_KEY, key)) | sums))

    def _run(self) -> None:
        while not self._stopped.wait(_SAVE_INTERVAL_S):
            active_tasks = self._service.traffic.take_active_tasks()
            with suppress(QuadCalError):
                self._save()
            for task_id in active_tasks:
                with suppress(QuadCalError):
                    self._update_gauges(self.drift(task_id, None, USUAL_HOURS))
        with suppress(QuadCalError):
            self._save()

    def _update_gauges(self, drift: TaskDrift) -> None:
        shares, confidence, atypical = drift.label_shares, drift.confidence, drift.atypical_rate
        signals = {
            "label_shares": (shares.distance, 0.0, shares.drifted),
            "confidence": (confidence.live, confidence.expected, confidence.drifted),
            "atypical_rate": (atypical.live, atypical.expected, atypical.drifted),
        }
        set_drift_gauges(drift.task_id, signals)
