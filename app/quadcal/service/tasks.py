"""Loads, activates, prunes and deletes stored tasks and their versions."""

from contextlib import suppress

from quadcal.actor import ACTOR
from quadcal.calibrator import Calibrator
from quadcal.errors import Conflict, Notice, QuadCalError, Unavailable
from quadcal.pipeline.kinds import KINDS
from quadcal.pipeline.sources import models_in_use
from quadcal.registry import events
from quadcal.registry.history import History
from quadcal.registry.rows import tidy
from quadcal.schemas.responses import TaskInterface
from quadcal.schemas.versions import CalibratorInfo
from quadcal.service.catalogue import active_version, version_info
from quadcal.service.service import Service


def load(
    service: Service, task_id: str, version: int | None, needs: str | None = None
) -> tuple[History, int, Calibrator]:
    """Return the task's history, its serving version and that version's calibrator.

    `needs` names an operation, such as "feedback". A kind of task that does not support it is refused.
    """
    history = service.registry.history(task_id)
    info = service.registry.serving_version(history, version)
    calibrator = service.registry.calibrator(history, info)
    if needs:
        KINDS[calibrator.task.kind].require(needs)
    return history, info.version, calibrator


def interface(service: Service, task_id: str, version: int | None) -> TaskInterface:
    _, version, calibrator = load(service, task_id, version)
    task = calibrator.task
    return TaskInterface(
        task_id=task_id,
        version=version,
        kind=task.kind,
        labels=list(task.labels),
        descriptions=(task.descriptions or {}) if ACTOR.get().role != "predict" else {},
        out_of_scope=list(task.out_of_scope),
        fields=task.fields,
        columns=task.columns,
        has_student=calibrator.student is not None,
    )


def activate(service: Service, task_id: str, version: int, expected: int | None = None) -> CalibratorInfo:
    (before := service.registry.history(task_id)).require(version)
    previous = active_version(service, before)
    before.activate(version, expected)
    events.record(service.store, task_id, "activate", version, previous=previous)
    history, active, calibrator = load(service, task_id, None)
    info = version_info(history, active, active)
    with suppress(QuadCalError):  # an unreachable scorer gives no reason to warn
        info.warnings += model_notices(service, calibrator) if service.scorer else []
    return info


def model_notices(service: Service, calibrator: Calibrator) -> list[Notice]:
    """Warn if this server lacks a model that the calibrator's predictions run."""
    if service.registry.runs(calibrator):
        return []
    needed = " and ".join(map(str, models_in_use(calibrator).values()))
    running = service.scorer.identity() if service.scorer else "no model"
    detail = f"It needs {needed}, but this server runs {running}."
    if calibrator.student:
        return [Notice("student_alone", f"{detail} So its student answers every text itself.")]
    return [Notice("model_mismatch", f"{detail} So it answers 409 until it is refitted.")]


def delete_version(service: Service, task_id: str, version: int) -> None:
    """Remove a version. If it is the last, the task's pool and feedback go with it."""
    check_removable(service, task_id, version)
    service.store.remove(task_id, version)
    events.record(service.store, task_id, "delete_version", version)
    if not service.store.versions(task_id):
        events.record(service.store, task_id, "delete", versions=[version])
    _tidy(service, task_id)


def check_removable(service: Service, task_id: str, version: int) -> History:
    history = service.registry.history(task_id)
    history.require(version)
    if _is_in_use(service, history, version):
        detail = f"Version {version} of {task_id!r} is the active one, or its fit on this server's model."
        raise Conflict("version_active", detail, hint="Activate another first, or delete the task.")
    return history


def prune(service: Service, task_id: str, keep: int) -> list[int]:
    """Remove all but the latest `keep` versions and the active one's fit on each model."""
    history = service.registry.history(task_id)
    history.require()
    removed, needed = [], history.needed()
    for version in history.versions[:-keep]:
        if history.has_successor():  # A rollback during the pruning must not lose its version.
            history = service.registry.history(task_id)
            needed = history.needed()
        if version not in needed:
            service.store.remove_earlier(task_id, version)
            removed.append(version)
    if removed:
        events.record(service.store, task_id, "delete_version", versions=removed)
        _tidy(service, task_id)
    return removed


def remove_earlier_drafts(service: Service, task_id: str) -> None:
    history = service.registry.history(task_id)
    for version in history.drafts()[:-1]:
        if history.claim_draft(version, b"removed"):  # Otherwise it has just been promoted.
            service.store.remove_earlier(task_id, version)
            events.record(service.store, task_id, "delete_version", version, draft=True)
            _tidy(service, task_id)


def delete(service: Service, task_id: str) -> None:
    before = service.registry.history(task_id)
    # This runs even if there is no version, to finish a delete that was interrupted.
    service.store.delete(task_id)
    service.registry.history(task_id)  # reading the empty history drops the task from memory
    before.require()
    events.record(service.store, task_id, "delete", versions=before.versions)


def _tidy(service: Service, task_id: str) -> None:
    """Remove the rows that only removed versions had. Reading an empty history drops the task from memory."""
    if (history := service.registry.history(task_id)).versions:
        with suppress(Unavailable, Conflict):  # The hourly clean-up tries again.
            tidy(history)


def _is_in_use(service: Service, history: History, version: int) -> bool:
    try:
        history.info(version)
    except Conflict:  # a version whose manifest is damaged serves nobody
        return False
    if not history.active:
        return False
    return version in (history.active[0].version, service.registry.serving_version(history).version)
