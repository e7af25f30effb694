"""Moves a version from one server to another, as a zip."""

from contextlib import suppress
from dataclasses import replace

from quadcal.calibrator import Calibrator
from quadcal.errors import Conflict, Notice, QuadCalError
from quadcal.pipeline.plan import check_task_size
from quadcal.pipeline.sources import models_in_use
from quadcal.registry import archive
from quadcal.registry.contents import ROWS
from quadcal.registry.format import StoredVersion
from quadcal.registry.history import History
from quadcal.registry.log import Record
from quadcal.registry.rows import read_log
from quadcal.schemas.versions import CalibratorInfo
from quadcal.service import catalogue, tasks
from quadcal.service.service import Service
from quadcal.service.versions import FitContext, active_task, publish, settle
from quadcal.task.label_ids import for_import
from quadcal.task.rows import Row


def export_version(
    service: Service, task_id: str, version: int | None, with_examples: bool
) -> tuple[int, bytes]:
    """Return the version's number, and its zip."""
    history = service.registry.history(task_id)
    number = service.registry.serving_version(history, version).version
    return number, archive.pack(history.open(number), with_examples)


def import_version(service: Service, task_id: str, content: bytes, activate: bool) -> CalibratorInfo:
    """Store an exported version as the task's next one. The task need not exist."""
    history = service.registry.history(task_id)
    stored, calibrator = archive.unpack(content, service.limits)
    check_task_size(task := calibrator.task, 0, service.limits)
    active = active_task(history) if task.labels else None
    labels, ids = for_import(active, task, _shared_rows(history, stored)) if active else (task.history, {})
    changed = replace(calibrator, task=replace(task, history=labels)) if labels != task.history else None
    problem = _model_problem(service, calibrator)
    # A version that may not work here must not replace one that does.
    held_back = (
        activate and problem is not None and problem.code != "student_alone" and bool(history.versions)
    )
    lineage = FitContext.of(history).lineage("import", activate and not held_back)
    version = publish(service, task_id, files := archive.imported_files(stored, lineage, changed, ids))
    settle(service, task_id)
    info = catalogue.describe(service, task_id, version)
    if problem:
        if problem.code == "model_not_checked":
            hint = "Activate it once the model can be reached." * held_back
        elif ROWS in files:
            hint = f'To refit it, POST /calibrators/{task_id}/refit with {{"version": {info.version}}}.'
        else:
            hint = "To refit it here, export it again with its examples."
        info.warnings.append(
            Notice(problem.code, problem.detail + " It was left inactive." * held_back, hint)
        )
    return info


def _shared_rows(history: History, imported: StoredVersion) -> list[tuple[Row, Row]]:
    """Pair the task's labelled rows with the import's examples that have the same inputs."""
    with suppress(Conflict):
        theirs = {row.content_digest: row for row in imported.contents().examples() if row.answer is not None}
        return [
            (Record(batch, own).without_input(), theirs[own.content])
            for batch, entries in read_log(history).runs("fit", "refit", "feedback")
            for own in entries
            if own.answer is not None and own.content in theirs
        ]
    return []


def _model_problem(service: Service, calibrator: Calibrator) -> Notice | None:
    """Return why the calibrator may not work on this server's models, or None if it does."""
    try:
        return next(iter(tasks.model_notices(service, calibrator)), None)
    except QuadCalError as error:
        needed = " and ".join(map(str, models_in_use(calibrator).values()))
        detail = f"It needs {needed}, which could not be checked. {error.detail}"
        return Notice("model_not_checked", detail, error.hint)
