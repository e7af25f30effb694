"""Distils a version into a student, and exports that student."""

import numpy as np

from quadcal.arrays import Floats
from quadcal.errors import Conflict
from quadcal.pipeline.distill import (
    CHUNK_ROWS,
    Teacher,
    check_pool_size,
    check_trainable,
    teacher_answers,
    train_student,
)
from quadcal.pipeline.model import ModelClient
from quadcal.registry.features import open_table
from quadcal.registry.history import History
from quadcal.registry.pool import pool_size
from quadcal.registry.rows import read_log, save_features
from quadcal.schemas.requests import DistillRequest
from quadcal.service import tasks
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
    check_pool_size(size := pool_size(read_log(history)), request)
    service.limits.check_scores(min(size, request.limit), len(calibrator.task.labels))
    return version


def distill(service: Service, task_id: str, request: DistillRequest, context: FitContext) -> dict[str, bytes]:
    """Make the files of a version that has a student. The caller publishes them."""
    history = service.registry.history(task_id)
    version = service.registry.serving_version(history, request.version, strict=True).version
    log, stored = read_log(history), history.open(version)
    fit, contents = stored.fit()
    # A version that has a student shares its full calibrator with an earlier one.
    teacher = Teacher(
        fit, fit.summary.student.teacher_version if fit.summary.student else version, stored.checksum
    )
    check_pool_size(pool_size(log), request)
    rows = sampled_texts(log, fit.calibrator.task, fit.training_set.rows, request.seed, request.limit)
    check_pool_size(len(rows), request)
    model = ModelClient.of(fit.calibrator, service.scorer, table := open_table(log.folder))
    result = train_student(teacher, rows, _label(history, teacher, rows, model), request, model.scorer)
    # A task that was deleted meanwhile must not come back.
    service.registry.history(task_id).require(version)
    return version_files(result, contents.dataset, context, context.lineage(request.activate), table)


def export(service: Service, task_id: str, version: int | None) -> tuple[int, bytes]:
    """Return the version's number, and its student as a zip."""
    history, version, calibrator = tasks.load(service, task_id, version)
    if (files := history.open(version).student_files()) is None:
        hint = f"POST /calibrators/{task_id}/distill makes one."
        raise Conflict("no_student", f"Version {version} of {task_id!r} has no student.", hint=hint)
    task = calibrator.task
    return version, export_zip(
        *files, list(task.labels), task.fields, task.text_prompt.trim, calibrator.thresholds
    )


def _label(history: History, teacher: Teacher, rows: list[Row], model: ModelClient) -> Floats:
    """Return the teacher's probabilities. Features are stored as they come, to survive a restart."""
    assert model.table
    if len(rows) > CHUNK_ROWS:
        check_trainable(teacher.fit.calibrator, rows, model.scorer)
    answers = []
    for _, probabilities in teacher_answers(teacher.fit.calibrator, rows, model):
        answers.append(probabilities)
        save_features(history, model.table)
        model.table.chunks.clear()
    return np.concatenate(answers)
