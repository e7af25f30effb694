"""Moves a version from one server to another, as a zip."""

from dataclasses import replace

from quadcal.calibrator import Calibrator
from quadcal.errors import Notice, QuadCalError
from quadcal.pipeline.compatibility import works_on
from quadcal.pipeline.plan import check_task_size
from quadcal.pipeline.sources import models_in_use
from quadcal.registry import archive
from quadcal.registry.format import with_calibrator
from quadcal.schemas.responses import CalibratorInfo
from quadcal.service import tasks
from quadcal.service.fit import active_task
from quadcal.service.service import Service
from quadcal.task.origins import imported_origins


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
    files, calibrator = archive.unpack(content, service.limits)
    check_task_size(calibrator.task, 0, service.limits)
    task, active = calibrator.task, active_task(service, task_id)
    if active and (origins := imported_origins(active, task)) != task.origins:
        files = with_calibrator(files, replace(calibrator, task=replace(task, origins=origins)))
    problem = _model_problem(service, calibrator)
    # A version that may not work here must not replace one that does.
    held_back = activate and problem is not None and bool(history.versions)
    count = history.activation_count if activate and not held_back else None
    info = tasks.describe(service, task_id, service.store.add(task_id, archive.with_lineage(files, count)))
    if problem:
        state = " It was left inactive." * held_back
        if problem.code != "model_mismatch":
            advice = " Activate it once the model can be reached." * held_back
        elif archive.has_examples(files):
            advice = f' To refit it, POST /calibrators/{task_id}/refit with {{"version": {info.version}}}.'
        else:
            advice = " To refit it here, export it again with its examples."
        info.warnings.append(Notice(problem.code, problem.detail + state + advice))
    return info


def _model_problem(service: Service, calibrator: Calibrator) -> Notice | None:
    """Return why the calibrator may not work on this server's models, or None if it does."""
    if calibrator.model is None:
        return None
    fitted_on = " and ".join(map(str, dict.fromkeys([calibrator.model, *models_in_use(calibrator).values()])))
    try:
        if service.scorer and works_on(calibrator, service.scorer):
            return None
        running = service.scorer.identity() if service.scorer else "no model"
    except QuadCalError as error:
        return Notice(
            "model_not_checked", f"It needs {fitted_on}, which could not be checked. {error.detail}"
        )
    return Notice("model_mismatch", f"It was fitted on {fitted_on}, but this server runs {running}.")
