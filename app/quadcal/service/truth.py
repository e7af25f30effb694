"""Reads feedback that gives only an ID and a label, and finds the logged input that it is about."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.pipeline.labelled import checked_labelled
from quadcal.pipeline.predict import read_inputs
from quadcal.registry import logged
from quadcal.registry.history import History
from quadcal.registry.log import Log, Record
from quadcal.schemas.requests import FeedbackRequest
from quadcal.task.rows import Row, as_object
from quadcal.task.task import Task

_LABEL_KEYS = {"id", "label", "labels", "_line"}


class Matches(NamedTuple):
    found: dict[str, Record]  # This has the logged row for a row's key.
    notices: list[Notice]


def read_feedback_rows(
    history: History, task: Task, request: FeedbackRequest
) -> tuple[list[Row], set[str], list[Notice]]:
    """Return the labelled rows, the keys of those that only name a logged input, and warnings."""
    given = [
        task.columns.apply(as_object(row)) if task.columns else as_object(row) for row in request.examples
    ]
    if not history.logging.number and all(row.keys() <= _LABEL_KEYS and "id" in row for row in given):
        detail = "These rows have only an id and a label, but this task's inputs have never been logged."
        hint = f"Send each input too, or turn on logging with PUT /calibrators/{history.task_id}/logging."
        raise InvalidInput("no_logged_rows", detail, hint=hint)
    by_id = [
        history.logging.number and row.get("id") is not None and not _has_input(row, task) for row in given
    ]
    blank: dict[str, object] = dict.fromkeys(task.fields, "") | ({} if task.prompt else {"log_probs": {}})
    filled = [
        {**as_object(row), **blank} if is_named else row for row, is_named in zip(request.examples, by_id)
    ]
    rows = read_inputs(task, filled, "examples")
    keys = {row.key for row, is_named in zip(rows, by_id) if is_named}
    rows, notices = checked_labelled(task, request.examples, rows, "Feedback", request.skip_unlabelled, keys)
    return rows, keys, notices


def match_logged(log: Log, rows: Sequence[Row]) -> Matches:
    """Find the latest logged input that has each row's ID."""
    by_id = logged.with_ids(log, (row.id for row in rows)) if rows else {}
    own = {row.key: by_id.get(logged.id_text(row.id)) for row in rows}
    unknown, notices = [row for row in rows if not own[row.key]], []
    if unknown:
        detail = f"No logged row has {len(unknown):,} of these {len(rows):,} IDs, so they were left out"
        hint = (
            "An input is logged only by chance, and only with the id that it was sent with. It then expires."
        )
        notices.append(Notice("unknown_ids", f"{detail}: {listed(quoted(row.id) for row in unknown)}.", hint))
    if reused := [
        name for name, records in by_id.items() if len({each.entry.content for each in records}) > 1
    ]:
        detail = (
            f"Different inputs were logged under {listed(map(quoted, reused))}. The latest got the label."
        )
        notices.append(Notice("ids_reused", detail, "Give each input an id of its own."))
    return Matches({key: records[-1] for key, records in own.items() if records}, notices)


def _has_input(row: Mapping[str, object], task: Task) -> bool:
    values = (row.get(key) for key in ("log_probs", *task.fields))
    return any(own.strip() if isinstance(own, str) else own is not None for own in values)
