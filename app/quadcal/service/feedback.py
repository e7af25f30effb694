"""Collects, lists and removes a task's corrected labels."""

from dataclasses import replace

from quadcal.errors import NotFound, quoted
from quadcal.pipeline.feedback import follow_labels, label_names, merge_feedback, read_labelled
from quadcal.pipeline.kinds import KINDS
from quadcal.registry.feedback import (
    feedback_after,
    handle,
    read_feedback,
    received_at,
    remove_feedback,
    write_feedback,
)
from quadcal.schemas.examples import FeedbackRow, FeedbackRowList
from quadcal.schemas.requests import FeedbackRequest
from quadcal.schemas.responses import FeedbackReceipt, FeedbackStatus
from quadcal.service import tasks
from quadcal.service.paging import first_page
from quadcal.service.service import Service
from quadcal.task.labels import match_labels, out_of_scope_names
from quadcal.task.origins import LabelFinder, origins_to_keep
from quadcal.task.rows import Row, fold


def add_feedback(service: Service, task_id: str, request: FeedbackRequest) -> FeedbackReceipt:
    task = tasks.load(service, task_id, None, needs="feedback")[2].task
    service.limits.check_scores(len(request.examples), len(task.labels))
    rows, read_notices = read_labelled(task, request.examples, "Feedback", request.skip_unlabelled)
    if request.out_of_scope:
        KINDS[task.kind].require("out_of_scope")
    known = set(map(fold, task.example_labels))
    marks = [name for name in out_of_scope_names(request.out_of_scope) if fold(name) not in known]
    rows, notices = match_labels(rows, [*task.example_labels, *marks])
    notices += read_notices
    origins = {names: origins_to_keep(task, names) for names in set(map(label_names, rows))}
    rows = [replace(row, origins=origins[label_names(row)]) for row in rows]
    write_feedback(service.store, task_id, rows, request.sampling)
    try:
        service.registry.history(task_id).require()
    except NotFound:  # the task was deleted meanwhile
        service.store.clear_feedback(task_id)
        raise
    return FeedbackReceipt(task_id=task_id, accepted=len(rows), warnings=notices)


def feedback_status(service: Service, task_id: str, version: int | None = None) -> FeedbackStatus:
    history, version, calibrator = tasks.load(service, task_id, version, needs="feedback")
    feedback = read_feedback(service.store, task_id)
    # If the examples were erased, nothing shows which feedback the version has, so all of it is pending.
    fitted_on = history.training_set_if_kept(version).rows if feedback else []
    pending = merge_feedback(calibrator.task, fitted_on, feedback).pending
    return FeedbackStatus(task_id=task_id, version=version, received=len(feedback), pending=pending)


def list_feedback(service: Service, task_id: str, cursor: str | None, limit: int) -> FeedbackRowList:
    finder = LabelFinder(tasks.load(service, task_id, None)[2].task)
    rows = (_shown(row, finder) for row in feedback_after(service.store, task_id, cursor))
    items, has_more = first_page(rows, limit, service.limits)
    return FeedbackRowList(items=items, next=items[-1].row if has_more else None)


def remove_feedback_row(service: Service, task_id: str, row: str) -> None:
    service.registry.history(task_id).require()
    if not remove_feedback(service.store, task_id, row):
        detail = f"There is no row {quoted(row)}. GET /calibrators/{task_id}/feedback/rows lists them."
        raise NotFound("unknown_row", detail)


def clear_feedback(service: Service, task_id: str) -> None:
    service.registry.history(task_id).require()
    service.store.clear_feedback(task_id)


def _shown(row: Row, finder: LabelFinder) -> FeedbackRow:
    current = follow_labels(row, finder)
    return FeedbackRow(
        row=handle(row),
        id=row.id,
        fields=row.fields,
        log_probs=None if row.log_probs is None else dict(row.log_probs),
        label=row.label,
        labels=None if row.labels is None else list(row.labels),
        current_label=(current.label or None) if current else None,
        current_labels=None if current is None or current.labels is None else list(current.labels),
        sampling=row.sampling,
        received_at=received_at(row),
    )
