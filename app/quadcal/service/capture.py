"""Logs a random share of a task's predictions, and changes that share."""

import logging
import random
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

from quadcal import metrics
from quadcal.arrays import Floats
from quadcal.calibrator import Calibrator
from quadcal.errors import NotFound, QuadCalError
from quadcal.logs import fields
from quadcal.pipeline.kinds import KINDS
from quadcal.registry import events, logged
from quadcal.registry.history import History
from quadcal.registry.log import Log
from quadcal.registry.rows import change_log, expire, read_log
from quadcal.schemas.live import LoggingRequest, LoggingStatus
from quadcal.service import tasks
from quadcal.service.pending import PendingRow
from quadcal.service.service import Service
from quadcal.task.rows import Row

logger = logging.getLogger(__name__)

WRITE_INTERVAL_S = 1.0
# Whoever asks for a task's rows to be written also waits for a write that is under way.
_WRITING = [threading.Lock() for _ in range(32)]


def capture(
    service: Service,
    history: History,
    version: int,
    calibrator: Calibrator,
    rows: Sequence[Row],
    predictions: Sequence[Mapping[str, Any]],
    probabilities: Floats,
) -> None:
    """Keep each of these inputs with the task's chance, together with the answer that it got."""
    task, share = calibrator.task, history.logging.share
    chosen = [index for index in range(len(rows)) if random.random() < share]
    if not (chosen and "feedback" in KINDS[task.kind].supports):
        return
    kept, names = [], set[str]()
    for index, confidence in zip(
        chosen, calibrator.space.confidence(probabilities[chosen]).round(4).tolist()
    ):
        row, said = rows[index], predictions[index]
        if has_text := bool(task.prompt) and row.log_probs is None:
            # A text is kept as the pool keeps it, so that the two share their input.
            row = Row("", task.text_prompt.trimmed(row.fields), id=row.id)
            has_text = any(map(str.strip, row.fields.values()))
        answer, decision = said.get("labels", said["label"]), said.get("decision")
        names.update(*([own] if isinstance(own, str) else own for own in (answer, decision or ())))
        given = logged.Given(answer, confidence, said.get("abstain", False), decision, has_text)
        kept.append(PendingRow(row.input_line, row.content_digest, row.id, given))
    service.pending.add(history.task_id, version, task, names, kept)


def write_pending(service: Service, task_id: str) -> None:
    """Move the task's rows from this process's memory to the store. If that fails, they stay there."""
    with _WRITING[hash(task_id) % len(_WRITING)]:
        if not (rows := service.pending.take(task_id)):
            return
        try:
            history = service.registry.history(task_id)
            # The task may have been deleted since, and its ID may now be another task's.
            deleted = history.listing.deleted()
            own = [row for row in rows if (row.record.batch.version or 0) > deleted]
            log = change_log(history, lambda log: logged.with_logged(log, own, service.limits))
        except NotFound:
            return
        except QuadCalError as error:
            logger.warning("Logged rows wait for the store", extra=fields(task=task_id, code=error.code))
            service.pending.put_back(task_id, rows)
            return
        batches = {row.record.batch.id for row in rows}
        kept = sum(len(run.entries) for run in log.runs("logged") if run.batch.id in batches)
        metrics.LOGGED.labels("kept").inc(kept)
        metrics.LOGGED.labels("dropped").inc(len(rows) - kept)
        service.pending.watched.add(task_id)


def current_log(service: Service, history: History) -> Log:
    """Return the task's log, with all that this process has logged."""
    history.require()
    write_pending(service, history.task_id)
    return read_log(history)


def settle_logged(service: Service, history: History) -> None:
    """Make sure that no input which has been predicted by now reaches the log later, from any server."""
    if history.logging.number and history.versions:
        now = time.time_ns() // 1000
        write_pending(service, history.task_id)
        if history.logging.share:  # Other servers get the time to write their rows, so that none is lost.
            time.sleep(1.5 * WRITE_INTERVAL_S)
        change_log(history, lambda log: logged.refusing_earlier(log, now))


def logging_status(service: Service, task_id: str) -> LoggingStatus:
    log = current_log(service, history := service.registry.history(task_id))
    return LoggingStatus(
        task_id=task_id,
        share=history.logging.share,
        days=history.logging.days,
        n_rows=sum(len(run.entries) for run in log.runs("logged")),
        is_full=logged.is_full(log, service.limits),
    )


def set_logging(service: Service, task_id: str, request: LoggingRequest) -> LoggingStatus:
    (history := service.registry.history(task_id)).require()
    if request.share and history.active:
        tasks.load(service, task_id, None, needs="feedback")
    days = request.days or history.logging.days
    logged.write_setting(service.store, task_id, history.listing, request.share, days)
    events.record(service.store, task_id, "logging", share=request.share, days=days)
    expire(history := service.registry.history(task_id), history.log())
    return logging_status(service, task_id)
