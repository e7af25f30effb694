"""Distils a version into a student, and exports that student."""

import numpy as np

from quadcal.arrays import Floats
from quadcal.errors import Conflict, Notice
from quadcal.pipeline.distill import (
    CHUNK_ROWS,
    Teacher,
    check_pool_size,
    check_trainable,
    teacher_answers,
    train_student,
)
from quadcal.pipeline.model import ModelClient
from quadcal.registry import pool
from quadcal.registry.history import History
from quadcal.schemas.requests import DistillRequest
from quadcal.service import tasks
from quadcal.service.fit import FitContext, version_files
from quadcal.service.pool import require_text
from quadcal.service.service import Service
from quadcal.service.unlabelled import usable_texts
from quadcal.student.export import export_zip
from quadcal.task.rows import Row


def check_distillable(service: Service, task_id: str, request: DistillRequest) -> int:
    """Refuse a request that cannot succeed, and return the version that it is about."""
    history, version, calibrator = tasks.load(service, task_id, request.version, needs="distill")
    require_text(calibrator.task)
    history.open(version).training_set()  # The examples may have been erased.
    check_pool_size(size := pool.pool_size(service.store, task_id), request)
    service.limits.check_scores(min(size, request.limit), len(calibrator.task.labels))
    return version


def distill(service: Service, task_id: str, request: DistillRequest, context: FitContext) -> dict[str, bytes]:
    """Make the files of a version that has a student. The caller publishes them."""
    history = service.registry.history(task_id)
    version = service.registry.serving_version(history, request.version, strict=True).version
    teacher, active = _teacher(history, version), _active_original(history)
    calibrator = teacher.fit.calibrator
    rows = usable_texts(service.store, task_id, calibrator.task, teacher.fit.training_set.rows, request.seed)
    check_pool_size(len(rows), request)
    rows = rows[: request.limit]
    model = ModelClient.of(calibrator, service.scorer)
    answers = _label(service, task_id, teacher, rows, model)
    result = train_student(teacher, rows, answers, request, model.scorer)
    # A task that was deleted meanwhile must not come back.
    (history := service.registry.history(task_id)).require(version)
    # This job may run for hours, and must not undo a fit that became active meanwhile.
    if overtaken := request.activate and _active_original(history) != active:
        detail = "Another version became active while this one was being distilled, so it was left inactive."
        result.summary.warnings.append(Notice("not_activated", detail))
    return version_files(result, context, request.activate and not overtaken)


def export(service: Service, task_id: str, version: int | None) -> tuple[int, bytes]:
    """Return the version's number, and its student as a zip."""
    history, version, calibrator = tasks.load(service, task_id, version)
    if (files := history.open(version).student_files()) is None:
        detail = (
            f"Version {version} of {task_id!r} has no student. POST /calibrators/{task_id}/distill makes one."
        )
        raise Conflict("no_student", detail)
    task = calibrator.task
    return version, export_zip(
        *files, list(task.labels), task.fields, task.text_prompt.trim, calibrator.thresholds
    )


def _active_original(history: History) -> int | None:
    return history.active[0].original if history.active else None


def _teacher(history: History, version: int) -> Teacher:
    """Return the version's full calibrator. A version that has a student shares it with an earlier one."""
    stored = history.open(version)
    if (fit := stored.fit()).summary.student and (student := stored.calibrator().student):
        return Teacher(fit, fit.summary.student.teacher_version, student.teacher_checksum)
    return Teacher(fit, version, stored.checksum)


def _label(service: Service, task_id: str, teacher: Teacher, rows: list[Row], model: ModelClient) -> Floats:
    """Return the teacher's probabilities. They are stored as they come, so that no text is scored twice."""
    known = pool.read_answers(service.store, task_id, teacher.checksum)
    missing = [row for row in rows if pool.row_digest(row) not in known]
    if len(missing) > CHUNK_ROWS:
        check_trainable(teacher.fit.calibrator, rows, model.scorer)
    for chunk, probabilities in teacher_answers(teacher.fit.calibrator, missing, model):
        answers = dict(zip(map(pool.row_digest, chunk), probabilities))
        pool.write_answers(service.store, task_id, teacher.checksum, answers)
        known |= answers
    return np.array([known[pool.row_digest(row)] for row in rows])
