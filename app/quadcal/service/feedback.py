"""Collects, lists and removes a task's corrected labels."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice

from quadcal.actor import ACTOR
from quadcal.errors import InvalidInput, NotFound, Notice, listed, quoted
from quadcal.pipeline.kinds import KINDS
from quadcal.pipeline.labelled import speaking_of, with_current_names
from quadcal.pipeline.relabel import changed_task, read_change
from quadcal.pipeline.revision import Feedback, Revision, marks_in, with_feedback
from quadcal.registry import events
from quadcal.registry.handouts import count_draws
from quadcal.registry.log import Log, NewRow, Record
from quadcal.registry.log_files import Run
from quadcal.registry.rows import change_log, discard_damaged, read_log, tidy
from quadcal.schemas.examples import FeedbackRow, FeedbackRowList
from quadcal.schemas.requests import FeedbackRequest
from quadcal.schemas.responses import FeedbackReceipt, FeedbackStatus
from quadcal.service import tasks
from quadcal.service.capture import current_log
from quadcal.service.paging import first_page
from quadcal.service.service import Service
from quadcal.service.truth import match_logged, read_feedback_rows, unmeasured_notices
from quadcal.task.label_ids import current_names
from quadcal.task.labels import match_labels, out_of_scope_names
from quadcal.task.rows import Batch, Row, as_object, fold, in_batch, label_text, place_of
from quadcal.task.task import Task
from quadcal.task.values import id_text

# A row's ID is its batch and its position there. A name without a position stands for a damaged file.
HANDLE_PATTERN = r"^[0-9a-f]{20}-(0|[1-9][0-9]{0,14})$"
REMOVABLE_PATTERN = r"^[0-9a-f]{20}(-(0|[1-9][0-9]{0,14}))?$"
_ROWS_AT_A_TIME = 200


def add_feedback(
    service: Service,
    task_id: str,
    request: FeedbackRequest,
    key: str | None = None,
    columns: Collection[str] = (),
) -> FeedbackReceipt:
    """Store labelled rows. A request that repeats the idempotency `key` of an earlier one adds nothing."""
    log = current_log(service, service.registry.history(task_id))
    digests = () if key is None else tuple(map(_digest, (ACTOR.get().own(key), request.model_dump_json())))
    if earlier := _earlier_rows(log, digests):
        return _receipt(task_id, request, earlier, [])
    history, version, calibrator = tasks.load(service, task_id, request.version, needs="feedback")
    service.limits.check_scores(len(request.examples), len((task := calibrator.task).labels))
    rows, by_id, notices = read_feedback_rows(history, task, request)
    if request.out_of_scope:
        KINDS[task.kind].require("out_of_scope")
    marks = [*(request.out_of_scope or ()), *marks_in(_batches(log), task)]
    known = set(map(fold, task.example_labels))
    if marks := [name for name in out_of_scope_names(marks[::-1]) if fold(name) not in known]:
        task = changed_task(task, read_change(task, {}, marks))
    rows, renamed = with_current_names(task, rows)
    rows, respelled = match_labels(rows, task.example_labels)
    matches = match_logged(log, [row for row in rows if row.key in by_id])
    notices = renamed + respelled + notices + matches.notices
    if request.sampling is None:
        notices += unmeasured_notices(log, [row for row in rows if row.key not in by_id])
    if not (rows := [row for row in rows if row.key not in by_id or row.key in matches.found]):
        return _receipt(task_id, request, [], notices)

    latest = max((run.batch.at for run in log.runs("fit", "refit", "feedback")), default=0)
    batch_id, sender = Batch.new_id(after=latest), ACTOR.get().name
    whole = task.naming(
        Batch(batch_id, "feedback", version=version, listed=True, request=digests, by=sender), rows
    )
    # Rows that lack some labels measure nothing.
    sampling = request.sampling if (batch := speaking_of(whole, task, columns)) == whole else "selected"
    numbered = in_batch([replace(row, sampling=sampling or "selected") for row in rows], batch)
    new = [
        _about(NewRow.of(own), matches.found.get(row.key), is_truth=sampling != "selected")
        for row, own in zip(rows, numbered)
    ]

    def with_rows(log: Log) -> Log:
        held = log.holding(row.record.entry.digest or "" for row in new if not row.line)
        # A logged input that has just been erased does not come back.
        kept = [row for row in new if row.line or row.record.entry.digest in held]
        return log if _earlier_rows(log, digests) else log.plus(kept)

    log = change_log(history, with_rows)
    stored = _earlier_rows(log, digests) or list(log.records([row.key for row in numbered]).values())
    replaced = _replaced(log.listed("feedback", contents={own.entry.content for own in stored}), task)
    notices += _disagreements(rows, [replaced.get(own.key) for own in numbered])
    if matches.found:
        service.pending.watched.add(task_id)
    return _receipt(task_id, request, stored, notices)


def read_feedback(log: Log) -> Feedback:
    return Feedback(log.rows(log.listed("feedback")), count_draws(log))


def feedback_status(service: Service, task_id: str, version: int | None = None) -> FeedbackStatus:
    history, version, calibrator = tasks.load(service, task_id, version, needs="feedback")
    feedback, task, pending = read_feedback(read_log(history)), calibrator.task, 0
    if feedback.rows:
        # If the examples were erased, nothing shows which feedback the version has, so all of it is pending.
        dataset, rows = history.examples_if_kept(version)
        change = read_change(task, {}, marks_in(feedback.batches, task))
        pending = with_feedback(Revision(changed_task(task, change), dataset, rows, change), feedback).pending
    return FeedbackStatus(task_id=task_id, version=version, received=len(feedback.rows), pending=pending)


def list_feedback(service: Service, task_id: str, cursor: str | None, limit: int) -> FeedbackRowList:
    history, _, calibrator = tasks.load(service, task_id, None)
    records = sorted((log := read_log(history)).listed("feedback"), key=lambda own: place_of(own.key))
    replaced, start = _replaced(records, calibrator.task), place_of(cursor) if cursor else ("", 0)

    def shown(later: Iterator[Record]) -> Iterator[FeedbackRow]:
        while some := list(islice(later, _ROWS_AT_A_TIME)):
            yield from (_shown(row, calibrator.task, replaced.get(row.key)) for row in log.rows(some))

    items, has_more = first_page(
        shown(own for own in records if place_of(own.key) > start), limit, service.limits
    )
    return FeedbackRowList(items=items, next=items[-1].row if has_more else None)


def remove_feedback_row(service: Service, task_id: str, row: str) -> None:
    """Take back one row, so that no refit learns from it. A label key can take back only its own."""
    (history := service.registry.history(task_id)).require()
    is_admin, sender = ACTOR.get().role == "admin", ACTOR.get().name
    if "-" not in row:
        found = is_admin and discard_damaged(history, row)
    elif found := any(
        own.key == row and (is_admin or own.batch.by == sender)
        for own in read_log(history).listed("feedback")
    ):
        # A version from before the log has its own copy of the row, under the row's name.
        name = "feedback {}[{}]".format(*place_of(row))
        tidy(history, lambda log: log.without(lambda own: own.key == row or own.entry.where == name))
    if not found:
        hint = f"GET /calibrators/{task_id}/feedback/rows lists them."
        raise NotFound("unknown_row", f"There is no row {quoted(row)}.", hint=hint)
    events.record(service.store, task_id, "delete_feedback", all=False)


def clear_feedback(service: Service, task_id: str) -> None:
    """Empty the list of feedback. The rows that a version was fitted on stay, as its examples."""

    def unlisted(run: Run) -> Run:
        is_feedback = run.batch.route in ("feedback", "draw", "handout")
        return Run(replace(run.batch, listed=False), run.entries) if is_feedback else run

    (history := service.registry.history(task_id)).require()
    tidy(history, lambda log: log.revised(unlisted))
    events.record(service.store, task_id, "delete_feedback", all=True)


def _batches(log: Log) -> list[Batch]:
    return [run.batch for run in log.runs("feedback") if run.batch.listed]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def _about(row: NewRow, logged: Record | None, is_truth: bool) -> NewRow:
    """Give a row the input of the logged one that its ID names, which the log has already."""
    if logged is None:
        return row
    same = {key: getattr(logged.entry, key) for key in ("digest", "content", "id")}
    return NewRow(Record(row.record.batch, row.record.entry._replace(**same, is_truth=is_truth)), b"")


def _receipt(
    task_id: str, request: FeedbackRequest, stored: Sequence[Record], notices: list[Notice]
) -> FeedbackReceipt:
    kept = {id_text(own.entry.id) for own in stored if own.entry.id is not None}
    rows = map(as_object, request.examples) if len(stored) < len(request.examples) else ()
    sent = (
        row.get("id")
        for row in rows
        if label_text(row.get("label")) is not None or row.get("labels") is not None
    )
    return FeedbackReceipt(
        task_id=task_id,
        accepted=len(stored),
        first_row=stored[0].key if stored else None,
        unknown_ids=[own for own in sent if own is not None and id_text(own) not in kept],
        warnings=notices,
    )


def _earlier_rows(log: Log, digests: tuple[str, ...]) -> list[Record]:
    """Return the rows of the request that had the same idempotency key."""
    runs = [run for run in log.runs("feedback") if digests and run.batch.request[:1] == digests[:1]]
    if runs and runs[0].batch.request != digests:
        detail = "This Idempotency-Key came before with another request."
        raise InvalidInput("idempotency_key_reused", detail, hint="Use a new key for each request.")
    return [Record(batch, entry) for batch, entries in runs for entry in entries]


def _replaced(records: Sequence[Record], task: Task) -> dict[str, tuple[str, ...]]:
    """Return the labels that each row contradicts, which are those of the last feedback on its input."""
    last: dict[str, Record] = {}
    found = {}
    for record in records:
        earlier, last[record.entry.content] = last.get(record.entry.content), record
        if earlier and earlier.batch.id != record.batch.id and (task.prompt or earlier.entry.id is not None):
            ids = {str(own.entry.id) for own in (earlier, record) if own.entry.id is not None}
            old, new = (current_names(own.without_input(), task) for own in (earlier, record))
            if len(ids) < 2 and old is not None and old != new:
                found[record.key] = old
    return found


def _disagreements(rows: Sequence[Row], earlier: Sequence[tuple[str, ...] | None]) -> list[Notice]:
    pairs = [(row.where, old) for row, old in zip(rows, earlier) if old is not None]
    if not pairs:
        return []
    places = listed(f"{where} (before: {listed(map(quoted, old)) or 'no label'})" for where, old in pairs)
    detail = f"Earlier feedback gave {len(pairs)} of these inputs another label: {places}."
    return [
        Notice(
            "labels_disagree", detail, params={"earlier": {where: list(old) for where, old in pairs[:100]}}
        )
    ]


def _shown(row: Row, task: Task, replaced: tuple[str, ...] | None) -> FeedbackRow:
    assert row.batch
    current, has_tags = current_names(row, task), row.labels is not None
    return FeedbackRow(
        row=row.key,
        id=row.id,
        fields=row.fields,
        log_probs=dict(row.log_probs) if row.log_probs else None,
        label=row.label,
        labels=list(row.names) if has_tags else None,
        current_label=(current[0] or None) if current and not has_tags else None,
        current_labels=list(current) if current is not None and has_tags else None,
        earlier_labels=None if replaced is None else list(replaced),
        sampling=row.sampling,
        by=row.batch.by,
        received_at=datetime.fromtimestamp(row.batch.at // 10**6, UTC),
    )
