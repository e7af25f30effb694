"""Reads feedback that gives only an ID and a label, and finds the logged input that it is about."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.pipeline.labelled import checked_labelled, read_labelled
from quadcal.pipeline.predict import read_inputs
from quadcal.registry import logged
from quadcal.registry.history import History
from quadcal.registry.log import Log, Record
from quadcal.schemas.requests import FeedbackRequest
from quadcal.service.capture import current_log
from quadcal.service.service import Service
from quadcal.task.column_names import names_text
from quadcal.task.rows import Row, as_object, fold
from quadcal.task.task import Task
from quadcal.task.values import id_text

LABEL_KEYS = {"id", "label", "labels", "_line"}
_COMPARED = 50


class Matches(NamedTuple):
    found: dict[str, Record]  # This has the logged row for a row's key.
    notices: list[Notice]


def read_feedback_rows(
    history: History, task: Task, request: FeedbackRequest
) -> tuple[list[Row], set[str], list[Notice]]:
    """Return the labelled rows, the keys of those that only name a logged input, and warnings."""
    objects = map(as_object, request.examples)
    given = map(task.columns.apply, objects) if task.columns else objects
    if not history.logging.number:
        if all(row.keys() <= LABEL_KEYS and "id" in row for row in given):
            detail = "These rows have only an id and a label, but this task's inputs have never been logged."
            path = f"/calibrators/{history.task_id}/logging"
            hint = f"Send each input too, or turn on logging with PUT {path}."
            raise InvalidInput("no_logged_rows", detail, hint=hint)
        rows, notices = read_labelled(task, request.examples, "Feedback", request.skip_unlabelled)
        return rows, set(), notices
    by_id = [row.get("id") is not None and not _has_input(row, task) for row in given]
    blank: dict[str, object] = dict.fromkeys(task.fields, "") | ({} if task.prompt else {"log_probs": {}})
    filled = [
        {**as_object(row), **blank} if is_named else row for row, is_named in zip(request.examples, by_id)
    ]
    rows = read_inputs(task, filled, "examples")
    keys = {row.key for row, is_named in zip(rows, by_id) if is_named}
    rows, notices = checked_labelled(task, request.examples, rows, "Feedback", request.skip_unlabelled, keys)
    return rows, keys, notices


def has_inputs(
    service: Service, history: History, task: Task, rows: Sequence[Mapping[str, Any]], guess: str | None
) -> bool:
    """Return whether a file that has IDs has the inputs too. `guess` is a column that was taken for the text.

    That column may hold something else, such as an agent's comment, which the logged texts then show.
    """
    if not any(
        row.get("log_probs") is not None or (task.fields and row.keys() >= set(task.fields)) for row in rows
    ):
        return False
    if guess is None:
        return True
    log, texts = current_log(service, history), {id_text(row.get("id")): str(row.get("text")) for row in rows}
    if known := log.rows([own[-1] for own in logged.with_ids(log, texts).values()][:_COMPARED]):
        return 2 * sum(
            fold(row.fields.get("text", "")) == fold(texts[id_text(row.id)]) for row in known
        ) > len(known)
    if history.logging.share and not names_text(guess):
        detail = (
            f"None of the file's IDs was logged, and it is not clear that {quoted(guess)} holds the inputs."
        )
        raise InvalidInput(
            "missing_column", detail, hint="If it does, name it with text_column (--text-column)."
        )
    return True


def unmeasured_notices(log: Log, rows: Sequence[Row]) -> list[Notice]:
    """Say that rows with their inputs do not count in `live`, although those inputs were logged."""
    by_id = logged.with_ids(log, (row.id for row in rows if row.id is not None))
    detail = (
        f"{len(by_id):,} of these inputs were logged, but are taken for picked rows, so live leaves them out."
    )
    hint = 'If the rows were not picked, add "sampling": "random", or send only their IDs and labels.'
    return [Notice("not_measured_live", detail, hint)] if by_id else []


def match_logged(log: Log, rows: Sequence[Row]) -> Matches:
    """Find the latest logged input that has each row's ID."""
    by_id = logged.with_ids(log, (row.id for row in rows))
    own = {row.key: by_id.get(id_text(row.id)) for row in rows}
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
