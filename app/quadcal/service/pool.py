"""Collects, lists and discards a task's unlabelled texts."""

from collections.abc import Sequence
from dataclasses import replace

from quadcal.errors import InvalidInput, Notice, QuadCalError, listed
from quadcal.limits import MB
from quadcal.pipeline.resolve import resolve_fit
from quadcal.registry import pool
from quadcal.schemas.requests import FitRequest, PoolRequest
from quadcal.schemas.responses import PoolPage, PoolReceipt, PoolRow
from quadcal.service import tasks
from quadcal.service.service import Service
from quadcal.task.prompt import Prompt
from quadcal.task.rows import RawRow, Row, as_object, is_reserved, read_rows
from quadcal.task.task import Task


def add_inputs(service: Service, task_id: str, request: PoolRequest) -> PoolReceipt:
    task = tasks.load(service, task_id, request.version, needs="pool")[2].task
    rows, blank = [], []
    for row in _read_texts(task, require_text(task), request.inputs):
        if any(map(str.strip, row.fields.values())):
            rows.append(row)
        else:
            blank.append(row.where)
    added, size = pool.add_to_pool(service.store, task_id, rows, service.limits)
    detail = f"Left out {len(blank)} of {len(request.inputs)} rows, which have no text: {listed(blank)}."
    warnings = [Notice("blank_rows", detail)] if blank else []
    return PoolReceipt(
        task_id=task_id, accepted=added, duplicates=len(rows) - added, size=size, warnings=warnings
    )


def keep_unlabelled(service: Service, task_id: str, request: FitRequest) -> Notice | None:
    """Add to the pool the unlabelled texts of a fit that has made its version. Warn if that fails."""
    try:
        pool.add_to_pool(service.store, task_id, _unlabelled(request), service.limits)
    except QuadCalError as error:
        detail = f"The unlabelled texts did not join the pool, so add them to it again. {error.detail}"
        return Notice("pool_not_filled", detail)
    return None


def require_room(service: Service, task_id: str, request: FitRequest) -> None:
    """Refuse a fit whose unlabelled texts the pool could not take."""
    pool.require_room(service.store, task_id, _unlabelled(request), service.limits)


def list_pool(service: Service, task_id: str, cursor: int, limit: int) -> PoolPage:
    service.registry.history(task_id).require()
    size, rows = pool.read_some(
        service.store,
        task_id,
        lambda size: range(cursor, min(cursor + limit, size)),
        service.limits.max_answer_mb * MB,
    )
    items = [PoolRow(index=index, id=row.id, fields=row.fields) for index, row in rows.items()]
    return PoolPage(task_id=task_id, size=size, items=items, next=next_cursor(cursor, len(rows), size))


def clear_pool(service: Service, task_id: str) -> None:
    service.registry.history(task_id).require()
    pool.clear_pool(service.store, task_id)


def require_text(task: Task) -> Prompt:
    if task.prompt is None:
        detail = "This task was fitted on log_probs and cannot read text, so it has no pool and no student."
        raise InvalidInput("scores_required", detail)
    return task.prompt


def next_cursor(cursor: int, count: int, size: int) -> str | None:
    return str(cursor + count) if cursor + count < size else None


def _unlabelled(request: FitRequest) -> list[Row]:
    task, examples, _ = resolve_fit(request)
    texts = sorted(
        (row for row in examples if row.answer is None and row.content.strip()),
        key=lambda row: (len(row.key), row.key),
    )
    prompt = task.prompt
    return [Row(row.where, prompt.normalised(row.fields), id=row.id) for row in texts] if prompt else []


def _read_texts(task: Task, prompt: Prompt, inputs: Sequence[RawRow]) -> list[Row]:
    """Return each input's id, and its fields as the model reads them. Even a malformed label is ignored."""

    def unlabelled(given: RawRow) -> RawRow:
        row = task.columns.apply(as_object(given)) if task.columns else as_object(given)
        return {
            key: None if is_reserved(key) and key not in ("id", "_line") else value
            for key, value in row.items()
        }

    rows = read_rows([unlabelled(row) for row in inputs], task.fields, "inputs")
    return [replace(row, fields=prompt.normalised(row.fields)) for row in rows]
