"""Trains a student on a calibrator's answers, and measures the two together."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np

from quadcal.arrays import Floats
from quadcal.calibrator import Calibrator, Fit
from quadcal.caller import CALLER, Progress, run_as
from quadcal.errors import InvalidInput, Notice
from quadcal.pipeline.features import compute_features, target_matrix
from quadcal.pipeline.model import ModelClient, call_with_retries
from quadcal.pipeline.specs import DistillSpec
from quadcal.pipeline.student_measures import measure_student, student_novelty, with_cut_rows_deferred
from quadcal.scoring.base import Scorer
from quadcal.scoring.training import MAX_ROWS, TrainingQuery
from quadcal.stages.student import Student, student_texts
from quadcal.student.calibration import best_scale, best_scale_and_offsets
from quadcal.student.deferral import Trial, rows_needed
from quadcal.student.graph import with_calibration
from quadcal.student.network import Network
from quadcal.student.stand_ins import stand_ins
from quadcal.student.student import StudentFiles, StudentInfo
from quadcal.task.copies import copy_groups
from quadcal.task.language import is_multilingual
from quadcal.task.rows import Row

# A fifth of the texts is held out, within these bounds, unless `max_disagreement` needs more.
_HELD_OUT_SHARE, _MIN_HELD_OUT, _MAX_HELD_OUT = 0.2, 100, 2000
# A true label counts as much as this many of the teacher's answers.
_LABEL_WEIGHT = 2.0
# The teacher's answers are handed over for storing after this many texts.
CHUNK_ROWS = 512
_MUCH_DEFERRED = 0.5


@dataclass(frozen=True)
class Teacher:
    fit: Fit  # Its calibrator has no student.
    version: int
    checksum: str


def check_pool_size(size: int, request: DistillSpec) -> None:
    """Refuse a pool that has too few texts to hold enough out, and to train on as many again."""
    if min(size, request.limit) < (needed := 2 * max(_MIN_HELD_OUT, rows_needed(request.max_disagreement))):
        found, hint = f"limit is {request.limit:,}", "Raise it."
        if size < needed:
            found, hint = f"the pool has {size:,} that can be used", "Add more to it."
        detail = (
            f"A student with a max_disagreement of {request.max_disagreement:g} needs {needed:,} unlabelled "
            f"texts, and {found}."
        )
        hint += " About 2,000 texts give a good student."
        raise InvalidInput("pool_too_small", detail, hint=hint, params={"needed": needed})


def check_trainable(calibrator: Calibrator, rows: Sequence[Row], scorer: Scorer) -> None:
    """Train a student on one blank row, so that a worker that cannot train fails before hours of scoring."""
    texts, labels = [[""] * len(calibrator.task.fields)], len(calibrator.task.labels)
    multilingual, independent = (
        is_multilingual([row.fields for row in rows]),
        calibrator.thresholds is not None,
    )
    query = TrainingQuery(texts, np.eye(1, labels), np.ones(1), multilingual, independent=independent)
    run_as(replace(CALLER.get(), progress=Progress()), lambda: call_with_retries(scorer.train, query))


def teacher_answers(
    calibrator: Calibrator, rows: Sequence[Row], model: ModelClient
) -> Iterator[tuple[Sequence[Row], Floats]]:
    """Yield the rows in chunks, each with the calibrator's probabilities."""
    progress = CALLER.get().progress
    progress.stage, progress.done, progress.total = "scoring", 0, len(rows)
    for start in range(0, len(rows), CHUNK_ROWS):
        chunk = rows[start : start + CHUNK_ROWS]
        blocks = compute_features(calibrator.task, chunk, model, calibrator.method.reads()).blocks
        progress.stage, progress.done = "scoring", start + len(chunk)
        yield chunk, calibrator.probabilities(blocks, calibrator.priors)


def train_student(
    teacher: Teacher, rows: Sequence[Row], answers: Floats, request: DistillSpec, scorer: Scorer
) -> Fit:
    """Return the teacher's fit with a student added. `rows` are texts of the pool, in random order."""
    fit, calibrator, task = teacher.fit, teacher.fit.calibrator, teacher.fit.calibrator.task
    held = int(np.clip(_HELD_OUT_SHARE * len(rows), _MIN_HELD_OUT, _MAX_HELD_OUT))
    rows, answers, held = _held_out_first(rows, answers, max(held, rows_needed(request.max_disagreement)))
    labelled = [
        row
        for row in task.demonstrations + fit.training_set.rows
        if (row.label in task.labels or row.labels is not None) and row.log_probs is None
    ]
    labelled = labelled[: MAX_ROWS - len(rows[held:])]
    query = TrainingQuery(
        student_texts(task, (row.fields for row in [*rows[held:], *labelled])),
        np.concatenate([answers[held:], target_matrix(task, labelled)]),
        np.repeat([1.0, _LABEL_WEIGHT], [len(rows) - held, len(labelled)]),
        is_multilingual([row.fields for row in rows]),
        request.seed,
        independent=calibrator.thresholds is not None,
    )
    trained = call_with_retries(scorer.train, query)
    CALLER.get().progress.stage = "fitting"

    texts = student_texts(task, (row.fields for row in rows[:held]))
    uncalibrated = Network(trained.onnx, trained.tokenizer)
    first = uncalibrated.run(texts)
    # A text that the student cuts is always deferred, so only the others say when to trust it. If they are
    # too few, all of the texts are used, which can only overstate the disagreement.
    whole = ~first.truncated
    tested = whole | (whole.sum() < max(rows_needed(request.max_disagreement), _MIN_HELD_OUT // 2))
    if query.independent:
        # Offsets change the answers, so they are not fitted on the texts that choose the threshold.
        seen = slice(min(len(rows) - held, _MAX_HELD_OUT))
        calibration = best_scale_and_offsets(
            uncalibrated.run(query.texts[seen]).log_probs, query.targets[seen]
        )
    else:
        # A temperature changes neither the student's labels nor the order of its certainties, so these texts
        # can still choose the threshold.
        calibration = best_scale(first.log_probs[tested], answers[:held][tested]), np.zeros(len(task.labels))
    del uncalibrated
    files = StudentFiles(with_calibration(trained.onnx, *calibration), trained.tokenizer)
    network, started = Network(*files), time.perf_counter()
    own = np.exp(network.run(texts).log_probs)
    rows_per_second = held / (time.perf_counter() - started)

    shares = calibrator.shares if calibrator.priors is None else calibrator.priors
    everything = Trial(own, answers[:held], shares, calibrator.thresholds)
    trial = replace(everything, student=own[tested], teacher=answers[:held][tested])
    out_of_fold = calibrator.expected(calibrator.priors)
    student = Student(network, trial, request.max_disagreement, teacher.checksum)

    def standing_in(source: Trial) -> Student:
        if out_of_fold is None:
            return student
        probabilities = stand_ins(out_of_fold.probabilities, source, request.seed)
        return replace(student, held_out=replace(out_of_fold, probabilities=probabilities))

    def in_front(stage: Student) -> Calibrator:
        return replace(calibrator, stages=(stage, *calibrator.stages))

    deferring = standing_in(trial)
    deferring = replace(deferring, novelty=student_novelty(deferring, fit, rows))
    distilled = in_front(with_cut_rows_deferred(deferring, fit))
    report = measure_student(distilled, fit, defer=True)
    # A student that does not defer answers the texts that it cuts too.
    alone = measure_student(in_front(standing_in(everything)), fit, defer=False)
    deferred, same = student.decide(own, None)[1] | ~whole, ~trial.space.differ(own, everything.teacher)
    info = StudentInfo(
        encoder=trained.model,
        teacher_version=teacher.version,
        n_trained=len(query.texts),
        n_held_out=held,
        max_disagreement=request.max_disagreement,
        agreement=np.mean(same | deferred),
        deferred_share=deferred.mean(),
        agreement_alone=same.mean(),
        accuracy_alone=alone.accuracy if alone else None,
        micro_f1_alone=alone.micro_f1 if alone else None,
        rows_per_second=round(rows_per_second, 1),
    )
    changes = {"created_at": datetime.now(UTC), "report": report, "comparison": None, "student": info}
    summary = fit.summary.model_copy(
        update=changes | {"warnings": _notices(fit.summary.warnings, info, 1 - whole.mean())}
    )
    return Fit(distilled, fit.training_set, summary, files)


def _held_out_first(rows: Sequence[Row], answers: Floats, held: int) -> tuple[list[Row], Floats, int]:
    """Return the texts to hold out followed by those to train on, their answers, and how many are held out.

    The student would agree on a near-copy of a text that it has learned. So each held-out text comes from a
    set of near-copies of its own, and the rest of that set is not used.
    """
    groups = copy_groups(rows)
    firsts = np.unique(groups, return_index=True)[1]
    held = min(held, len(firsts) // 2)
    order = np.append(firsts[:held], np.flatnonzero(groups >= held))
    return [rows[index] for index in order.tolist()], answers[order], held


def _notices(earlier: list[Notice], info: StudentInfo, cut_share: float) -> list[Notice]:
    notices = [
        notice
        for notice in earlier
        if notice.code not in ("not_activated", "student_dropped", "weak_student")
    ]
    if info.deferred_share > _MUCH_DEFERRED:
        detail = f"The student defers {info.deferred_share:.0%} of the inputs, so it saves little time."
        advice = "Add texts to the pool, or raise max_disagreement."
        if cut_share > info.deferred_share / 2:
            detail += f" {cut_share:.0%} of the texts are longer than it reads."
            advice = "Send shorter ones."
        notices.append(Notice("weak_student", detail, advice))
    return notices
