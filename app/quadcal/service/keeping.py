"""Carries a version's student over to its refit, so that the refit is as fast."""

from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from quadcal.calibrator import Fit
from quadcal.errors import Conflict, InvalidInput, Notice, Unavailable
from quadcal.failures import Abandoned, Transient
from quadcal.pipeline.cost import with_times
from quadcal.pipeline.distill import MIN_HELD_OUT, in_front, train_student, with_student
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.revision import Revision
from quadcal.pipeline.specs import DistillSpec, RefitSpec
from quadcal.registry.history import History
from quadcal.registry.log import Log
from quadcal.scoring.training import MAX_ROWS, Start, TrainedStudent
from quadcal.service.pool import usable_texts
from quadcal.service.student import new_student, taught
from quadcal.stages.student import Student
from quadcal.student.deferral import rows_needed
from quadcal.student.graph import without_words
from quadcal.student.student import StudentFiles
from quadcal.summary import Summary
from quadcal.task.rows import Row


@dataclass(frozen=True)
class Parent:
    """Holds the student of the version that is being refitted."""

    version: int
    summary: Summary
    stage: Student | None = None  # These two are None if the student's files are damaged.
    files: StudentFiles | None = None

    @classmethod
    def of(cls, history: History, version: int) -> "Parent":
        stored = history.open(version)
        try:
            return cls(version, stored.summary(), stored.calibrator().student, stored.student_files())
        except Conflict:
            return cls(version, stored.summary())


def keep_student(
    history: History,
    log: Log,
    parent: Parent,
    fit: Fit,
    revision: Revision,
    request: RefitSpec,
    model: ModelClient,
    is_erased: Callable[[Row], bool] | None,
) -> Fit:
    """Return the refit with a student, or with a warning that says why it has none.

    Except in a rename, the old weights are not used if they reflect a row that is gone or is being erased.
    """
    info = parent.summary.student
    assert info
    names = [revision.change.names[name] for name in parent.summary.labels]
    columns = [names.index(name) if name in names else None for name in fit.calibrator.task.labels]
    same_labels = names == list(fit.calibrator.task.labels)
    stage, files = (None, None) if is_erased else (parent.stage, parent.files)
    is_kept = stage and same_labels and _only_renames(parent.summary, stage, fit, revision, request)
    if stage and not (is_kept and request.relabel) and _has_lost_rows(log, stage):
        stage = files = None
    if stage and files and is_kept:
        passed = parent.summary.cost.model_share if parent.summary.cost else None
        info = info.model_copy(update={"teacher_version": None})
        fit.summary.warnings += [own for own in parent.summary.warnings if own.code == "weak_student"]
        return in_front(fit, stage, files, info, passed)

    settings = DistillSpec(
        max_disagreement=info.max_disagreement,
        limit=min(info.n_trained + info.n_held_out, MAX_ROWS),
        seed=fit.summary.seed,
    )
    try:
        if not (stage and files and (texts := _earlier_texts(log, stage, fit))):
            return new_student(history, log, fit, settings, model, is_erased)
        if same_labels and request.draft:  # Someone who is labelling waits for it.
            [held] = taught(history, fit, model, texts[0])
            trained, learned = TrainedStudent(info.encoder, *files), stage.learned
        else:
            held, lesson = taught(history, fit, model, *texts)
            weights = b64encode(without_words(files.onnx)).decode()
            start = Start(revision=info.encoder.revision, onnx=weights, columns=columns)
            trained, keys = train_student(fit, lesson, settings.seed, model.scorer, start)
            learned = [*keys, *sorted(set(stage.learned).difference(keys))]
        return with_student(with_times(fit, model), trained, learned, held, texts[0] + texts[1], settings)
    except (Transient, Abandoned):
        raise
    except (InvalidInput, Unavailable) as error:
        detail = f"The student of version {parent.version} could not be kept, so this version is slower."
        hint = f"{error.hint} Then distil this version.".lstrip()
        fit.summary.warnings.append(Notice("student_dropped", f"{detail} {error.detail}", hint))
        return fit


def _only_renames(old: Summary, student: Student, fit: Fit, revision: Revision, request: RefitSpec) -> bool:
    """Return whether the teacher learned from the same rows in the same way, whatever their names."""
    new, before, after = fit.summary, student.held_out, fit.calibrator.last.held_out
    same_rows = np.array_equal(before.y, after.y) if before and after else before is after
    same_fit = (old.model, old.n_examples) == (new.model, new.n_examples)
    asks_more = request.method or request.prompt or request.pool or request.out_of_scope or revision.pending
    return same_rows and same_fit and not (asks_more or request.model_fields_set & {"options", "priors"})


def _has_lost_rows(log: Log, student: Student) -> bool:
    keys = list(filter(None, student.learned))
    return not log.records(keys).keys() >= set(keys)


def _earlier_texts(log: Log, student: Student, fit: Fit) -> tuple[list[Row], list[Row]] | None:
    """Return the pool's texts that the student was tried on and trained on, if enough of them are left."""
    records = log.records(keys := [*student.held, *filter(None, student.learned)])
    texts = log.rows(
        [own for key in keys if (own := records.get(key)) and own.batch.route in ("pool", "logged")]
    )
    rows, tried = usable_texts(texts, fit.calibrator.task, fit.training_set.rows), set(student.held)
    held, others = [row for row in rows if row.key in tried], [row for row in rows if row.key not in tried]
    needed = max(MIN_HELD_OUT // 2, rows_needed(student.max_disagreement))
    return (held, others) if others and len(held) >= needed else None
