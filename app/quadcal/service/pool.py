"""Collects, lists, samples and discards a task's unlabelled texts."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace

from quadcal.errors import InvalidInput, Notice, listed
from quadcal.limits import MB
from quadcal.registry import events, logged, pool
from quadcal.registry.log import Log
from quadcal.registry.rows import change_log, read_log, tidy
from quadcal.schemas.requests import PoolRequest
from quadcal.schemas.responses import PoolPage, PoolReceipt, PoolRow
from quadcal.service import tasks
from quadcal.service.capture import current_log, settle_logged
from quadcal.service.service import Service
from quadcal.task.copies import repeating
from quadcal.task.dataset import as_read
from quadcal.task.prompt import Prompt
from quadcal.task.rows import Batch, RawRow, Row, as_object, is_reserved, read_rows
from quadcal.task.task import Task

# A sample ends early if its texts take more than this on average.
_TEXT_BYTES = 16_000


def add_inputs(service: Service, task_id: str, request: PoolRequest) -> PoolReceipt:
    history, _, calibrator = tasks.load(service, task_id, request.version, needs="pool")
    task, rows, blank = calibrator.task, [], []
    for row in _read_texts(task, require_text(task), request.inputs):
        if any(map(str.strip, row.fields.values())):
            rows.append(row)
        else:
            blank.append(row.where)
    addition = pool.as_addition(rows, batch_id := Batch.new_id())
    log = change_log(history, lambda log: pool.with_texts(log, addition, service.limits))
    added = sum(len(run.entries) for run in log.runs("pool") if run.batch.id == batch_id)
    size = pool.pool_size(log)
    detail = f"Left out {len(blank)} of {len(request.inputs)} rows, which have no text: {listed(blank)}."
    warnings = [Notice("blank_rows", detail)] if blank else []
    return PoolReceipt(
        task_id=task_id, accepted=added, duplicates=len(rows) - added, size=size, warnings=warnings
    )


def require_room(service: Service, task_id: str, rows: Sequence[Row]) -> None:
    """Refuse a fit whose unlabelled texts the pool could not take."""
    addition = pool.as_addition(rows, Batch.new_id())
    pool.with_texts(read_log(service.registry.history(task_id)), addition, service.limits)


def list_pool(service: Service, task_id: str, cursor: int, limit: int) -> PoolPage:
    size = pool.pool_size(log := current_log(service, service.registry.history(task_id)))
    rows = pool.read_texts(
        log, range(min(cursor, size), min(cursor + limit, size)), service.limits.max_answer_mb * MB
    )
    items = [PoolRow(index=index, id=row.id, fields=row.fields) for index, row in rows.items()]
    return PoolPage(task_id=task_id, size=size, items=items, next=next_cursor(cursor, len(rows), size))


def clear_pool(service: Service, task_id: str) -> None:
    """Erase the texts that have no label: the pool's, the logged ones, and a version's copies of either."""

    def cleared(log: Log) -> Log:
        texts = {entry.content for run in log.runs("pool") for entry in run.entries}
        kept = "logged", "draw"
        log = log.without(
            lambda own: (
                own.entry.answer is None and own.entry.content in texts and own.batch.route not in kept
            )
        )
        return logged.without_unlabelled(log, float("inf"))

    (history := service.registry.history(task_id)).require()
    settle_logged(service, history)
    tidy(history, cleared)
    events.record(service.store, task_id, "delete_pool")


def sampled_texts(log: Log, task: Task, examples: Sequence[Row], seed: int, count: int) -> list[Row]:
    """Return up to `count` texts that the version has no label for, in a random order that additions keep."""
    entries = [entry for run in pool.runs(log) for entry in run.entries]
    ranks = [hashlib.sha256(f"{seed} {entry.digest}".encode()).digest() for entry in entries]
    positions = sorted(range(len(entries)), key=ranks.__getitem__)[: count + len(examples)]
    texts = pool.read_texts(log, positions, _TEXT_BYTES * max(count, 2000)).values()
    return usable_texts(texts, task, examples)[:count]


def usable_texts(texts: Iterable[Row], task: Task, examples: Sequence[Row]) -> list[Row]:
    """Return the distinct texts as the task reads them, apart from those that have a label."""
    rows = list({tuple(own.fields.values()): own for row in texts if (own := as_read(row, task))}.values())
    labelled = task.demonstrations + [row for row in examples if row.answer is not None]
    return [row for row, seen in zip(rows, repeating(rows, labelled)) if not seen] if rows else []


def require_text(task: Task) -> Prompt:
    if task.prompt is None:
        detail = "This task was fitted on log_probs and cannot read text, so it has no pool and no student."
        raise InvalidInput("scores_required", detail)
    return task.prompt


def next_cursor(cursor: int, count: int, size: int) -> str | None:
    return str(cursor + count) if cursor + count < size else None


def _read_texts(task: Task, prompt: Prompt, inputs: Sequence[RawRow]) -> list[Row]:
    """Return each input's id, and its trimmed fields. Even a malformed label is ignored."""

    def unlabelled(given: RawRow) -> dict[str, object]:
        row = task.columns.apply(as_object(given)) if task.columns else as_object(given)
        return {
            key: None if is_reserved(key) and key not in ("id", "_line") else value
            for key, value in row.items()
        }

    nulls = dict.fromkeys(task.feature_fields)
    rows = read_rows([nulls | unlabelled(row) for row in inputs], task.fields, "inputs")
    return [replace(row, fields=prompt.trimmed(row.fields)) for row in rows]
