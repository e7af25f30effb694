"""Distils a version into a student, and exports that student."""

from collections.abc import Callable, Sequence

import numpy as np

from quadcal.calibrator import Fit
from quadcal.errors import Conflict
from quadcal.pipeline.cost import with_times
from quadcal.pipeline.distill import (
    CHUNK_ROWS,
    Lesson,
    check_pool_size,
    check_trainable,
    divided,
    teacher_answers,
    train_student,
    with_student,
)
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.specs import DistillSpec
from quadcal.registry.features import open_table
from quadcal.registry.history import History
from quadcal.registry.log import Log
from quadcal.registry.pool import pool_size
from quadcal.registry.rows import read_log, save_features
from quadcal.schemas.requests import DistillRequest
from quadcal.service import tasks
from quadcal.service.capture import current_log
from quadcal.service.pool import require_text, sampled_texts
from quadcal.service.service import Service
from quadcal.service.versions import FitContext, version_files
from quadcal.student.export import export_zip
from quadcal.task.rows import Row


def check_distillable(service: Service, task_id: str, request: DistillRequest) -> int:
    """Refuse a request that cannot succeed, and return the version that it is about."""
    history, version, calibrator = tasks.load(service, task_id, request.version, needs="distill")
    require_text(calibrator.task)
    history.open(version).contents()  # The examples may have been erased.
    check_pool_size(size := pool_size(current_log(service, history)), request)
    service.limits.check_scores(min(size, request.limit), len(calibrator.task.labels))
    return version


def distill(service: Service, task_id: str, request: DistillRequest, context: FitContext) -> dict[str, bytes]:
    """Make the files of a version that has a student. The caller publishes them."""
    history = service.registry.history(task_id)
    version = service.registry.serving_version(history, request.version, strict=True).version
    log, (fit, contents) = read_log(history), history.open(version).fit()
    model = ModelClient.of(fit.calibrator, service.scorer, table := open_table(log.folder))
    result = new_student(history, log, fit, request, model)
    # A version that has a student may share its full calibrator with an earlier one.
    assert result.summary.student
    earlier = fit.summary.student.teacher_version if fit.summary.student else None
    result.summary.student.teacher_version, result.summary.comparison = earlier or version, None
    # A task that was deleted meanwhile must not come back.
    service.registry.history(task_id).require(version)
    lineage = context.lineage("distill", request.activate, version)
    return version_files(result, contents.dataset, context, lineage, table)


def new_student(
    history: History,
    log: Log,
    fit: Fit,
    request: DistillSpec,
    model: ModelClient,
    is_erased: Callable[[Row], bool] | None = None,
) -> Fit:
    """Return the fit with a student that is trained from the start, on a sample of the pool."""
    check_pool_size(pool_size(log), request)
    rows = sampled_texts(log, fit.calibrator.task, fit.training_set.rows, request.seed, request.limit)
    rows = [row for row in rows if not (is_erased and is_erased(row))]
    check_pool_size(len(rows), request)
    if len(rows) > CHUNK_ROWS:
        check_trainable(fit.calibrator, rows, model.scorer)
    held, lesson = taught(history, fit, model, *divided(rows, request.max_disagreement))
    trained, learned = train_student(fit, lesson, request.seed, model.scorer)
    return with_student(with_times(fit, model), trained, learned, held, rows, request)


def taught(history: History, fit: Fit, model: ModelClient, *sets: Sequence[Row]) -> list[Lesson]:
    """Return the teacher's answers to each set. Features are stored as they come, to survive a restart."""
    assert model.table
    chunks, rows = [], [row for own in sets for row in own]
    for chunk in teacher_answers(fit.calibrator, rows, model):
        chunks.append(chunk[1:])
        save_features(history, model.table)
        model.table.chunks.clear()
    ends = np.cumsum([len(own) for own in sets[:-1]], dtype=int)
    return list(map(Lesson, sets, *(np.split(np.concatenate(own), ends) for own in zip(*chunks))))


def export(service: Service, task_id: str, version: int | None) -> tuple[int, bytes]:
    """Return the version's number, and its student as a zip."""
    history, version, calibrator = tasks.load(service, task_id, version)
    if (files := history.open(version).student_files()) is None:
        hint = f"POST /calibrators/{task_id}/distill makes one."
        raise Conflict("no_student", f"Version {version} of {task_id!r} has no student.", hint=hint)
    task = calibrator.task
    longest = task.working_focus.limit if task.working_focus else None
    return version, export_zip(
        *files, list(task.labels), task.text_fields, task.text_prompt, longest, calibrator.thresholds
    )
