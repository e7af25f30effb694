"""Trains a student on a calibrator's answers, and measures the two together."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import compress
from typing import NamedTuple

import numpy as np

from quadcal.arrays import Bools, Floats
from quadcal.calibrator import Calibrator, Fit
from quadcal.caller import CALLER, Progress, run_as
from quadcal.errors import InvalidInput, Notice
from quadcal.methods.blocks import FROM_LANGUAGE_MODEL
from quadcal.pipeline.cost import STUDENT, cost_of, known_times
from quadcal.pipeline.features import target_matrix
from quadcal.pipeline.model import ModelClient, call_with_retries
from quadcal.pipeline.specs import DistillSpec
from quadcal.pipeline.stages import gated_features
from quadcal.pipeline.student_measures import measure_student, student_novelty, with_cut_rows_deferred
from quadcal.scoring.base import Scorer
from quadcal.scoring.training import MAX_ROWS, Start, TrainedStudent, TrainingQuery
from quadcal.stages.student import Student, student_texts, too_long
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
_HELD_OUT_SHARE, MIN_HELD_OUT, _MAX_HELD_OUT = 0.2, 100, 2000
# A true label counts as much as this many of the teacher's answers.
_LABEL_WEIGHT = 2.0
# The teacher's answers are handed over for storing after this many texts.
CHUNK_ROWS = 512
_MUCH_DEFERRED = 0.5


class Lesson(NamedTuple):
    """Holds texts of the pool, with the teacher's answers to them."""

    rows: Sequence[Row]
    answers: Floats
    by_model: Bools  # The teacher needed the language model for the row.


def check_pool_size(size: int, request: DistillSpec) -> None:
    """Refuse a pool that has too few texts to hold enough out, and to train on as many again."""
    if min(size, request.limit) < (needed := 2 * max(MIN_HELD_OUT, rows_needed(request.max_disagreement))):
        found, hint = f"limit is {request.limit:,}", "Raise it."
        if size < needed:
            found, hint = f"the pool has {size:,} that can be used", "Add more to it."
        detail = (
            f"A student that may disagree on {100 * request.max_disagreement:g}% of inputs needs {needed:,} "
            f"unlabelled texts, and {found}."
        )
        hint += " About 2,000 texts give a good student."
        raise InvalidInput("pool_too_small", detail, hint=hint, params={"needed": needed})


def check_trainable(calibrator: Calibrator, rows: Sequence[Row], scorer: Scorer) -> None:
    """Train a student on one blank row, so that a worker that cannot train fails before hours of scoring."""
    texts, labels = [[""] * len(calibrator.task.text_fields)], len(calibrator.task.labels)
    multilingual = is_multilingual([row.fields for row in rows])
    independent = calibrator.thresholds is not None
    query = TrainingQuery(texts, np.eye(1, labels), np.ones(1), multilingual, independent=independent)
    run_as(replace(CALLER.get(), progress=Progress()), lambda: call_with_retries(scorer.train, query))


def teacher_answers(calibrator: Calibrator, rows: Sequence[Row], model: ModelClient) -> Iterator[Lesson]:
    """Yield the rows in chunks, each with the calibrator's probabilities."""
    progress = CALLER.get().progress
    progress.stage, progress.done, progress.total = "scoring", 0, len(rows)
    for start in range(0, len(rows), CHUNK_ROWS):
        chunk = rows[start : start + CHUNK_ROWS]
        found = gated_features(calibrator.last, calibrator.task, chunk, model, calibrator.blocks_read)
        progress.stage, progress.done = "scoring", start + len(chunk)
        by_model = np.full(len(chunk), not FROM_LANGUAGE_MODEL.isdisjoint(found.blocks)) & ~found.spared
        yield Lesson(chunk, calibrator.probabilities(found.blocks, calibrator.priors), by_model)


def divided(rows: Sequence[Row], max_disagreement: float) -> tuple[list[Row], list[Row]]:
    """Return the texts to hold out and those to train on, given texts of the pool in random order.

    The student would agree on a near-copy of a text that it has learned. So each held-out text comes from a
    set of near-copies of its own, and the rest of that set is not used.
    """
    held = int(np.clip(_HELD_OUT_SHARE * len(rows), MIN_HELD_OUT, _MAX_HELD_OUT))
    groups = copy_groups(rows)
    firsts = np.unique(groups, return_index=True)[1]
    held = min(max(held, rows_needed(max_disagreement)), len(firsts) // 2)
    return [rows[index] for index in firsts[:held].tolist()], list(compress(rows, groups >= held))


def train_student(
    fit: Fit, lesson: Lesson, seed: int, scorer: Scorer, start: Start | None = None
) -> tuple[TrainedStudent, list[str]]:
    """Train on the lesson and the fit's labelled rows. Return the student, and the IDs of all those rows."""
    calibrator, task = fit.calibrator, fit.calibrator.task
    labelled = [
        row
        for row in task.demonstrations + fit.training_set.rows
        if (row.label in task.labels or row.labels is not None) and row.log_probs is None
    ]
    rows = [*lesson.rows, *labelled[: MAX_ROWS - len(lesson.rows)]]
    query = TrainingQuery(
        student_texts(task, (row.fields for row in rows)),
        np.concatenate([lesson.answers, target_matrix(task, rows[len(lesson.rows) :])]),
        np.where(np.arange(len(rows)) < len(lesson.rows), 1.0, _LABEL_WEIGHT),
        is_multilingual([row.fields for row in lesson.rows]),
        seed,
        calibrator.thresholds is not None,
        start,
    )
    trained = call_with_retries(scorer.train, query)
    CALLER.get().progress.stage = "fitting"
    if query.independent:
        # Offsets change the answers, so they are not fitted on the texts that choose the threshold.
        seen = slice(min(len(lesson.rows), _MAX_HELD_OUT))
        found = Network(trained.onnx, trained.tokenizer).run(query.texts[seen]).log_probs
        calibration = best_scale_and_offsets(found, query.targets[seen])
        trained = replace(trained, onnx=with_calibration(trained.onnx, *calibration))
    return trained, [row.key if row.batch else "" for row in rows]


def with_student(
    fit: Fit,
    trained: TrainedStudent,
    learned: Sequence[str],
    held: Lesson,
    pool: Sequence[Row],
    request: DistillSpec,
) -> Fit:
    """Return the fit with a student in front, whose threshold is chosen on the `held` texts.

    `learned` has the IDs of the rows that it was trained on, and `pool` shows it what traffic is like.
    """
    calibrator, task, answers = fit.calibrator, fit.calibrator.task, held.answers
    texts = student_texts(task, (row.fields for row in held.rows))
    files = StudentFiles(trained.onnx, trained.tokenizer)
    first = Network(*files).run(texts)
    # A long text is always deferred, so only the others say when to trust it. If they are
    # too few, all of the texts are used, which can only overstate the disagreement.
    whole = ~(first.truncated | too_long(task, texts))
    tested = whole | (whole.sum() < max(rows_needed(request.max_disagreement), MIN_HELD_OUT // 2))
    if calibrator.space.exclusive:
        # A temperature changes neither the student's labels nor the order of its certainties, so these texts
        # can still choose the threshold.
        scale = best_scale(first.log_probs[tested], answers[tested])
        files = files._replace(onnx=with_calibration(files.onnx, scale, np.zeros(len(task.labels))))
    network, started = Network(*files), time.perf_counter()
    own = np.exp(network.run(texts).log_probs)
    rows_per_second = len(texts) / (time.perf_counter() - started)

    shares = calibrator.shares if calibrator.priors is None else calibrator.priors
    everything = Trial(own, answers, shares, calibrator.thresholds, by_label=not calibrator.space.exclusive)
    trial = replace(everything, student=own[tested], teacher=answers[tested])
    out_of_fold = calibrator.expected(calibrator.priors)
    student = Student(network, trial, request.max_disagreement, list(learned), [row.key for row in held.rows])

    def standing_in(source: Trial) -> Student:
        if out_of_fold is None:
            return student
        probabilities = stand_ins(out_of_fold.probabilities, source, request.seed)
        return replace(student, held_out=replace(out_of_fold, probabilities=probabilities))

    deferring = standing_in(trial)
    deferring = replace(deferring, novelty=student_novelty(deferring, fit, pool))
    # A student that does not defer answers the texts that it cuts too.
    alone = measure_student(_behind(standing_in(everything), calibrator), fit, defer=False)
    deferred, same = student.decide(own, None)[1] | ~whole, ~trial.space.differ(own, everything.teacher)
    info = StudentInfo(
        encoder=trained.model,
        teacher_version=None,
        n_trained=len(learned),
        n_held_out=len(texts),
        max_disagreement=request.max_disagreement,
        agreement=np.mean(same | deferred),
        deferred_share=deferred.mean(),
        agreement_alone=same.mean(),
        accuracy_alone=alone.accuracy if alone else None,
        micro_f1_alone=alone.micro_f1 if alone else None,
        rows_per_second=round(rows_per_second, 1),
    )
    passed = float(np.mean(deferred & held.by_model))
    result = in_front(fit, with_cut_rows_deferred(deferring, fit), files, info, passed)
    result.summary.warnings = _notices(fit.summary.warnings, info, 1 - whole.mean())
    return result


def in_front(fit: Fit, student: Student, files: StudentFiles, info: StudentInfo, passed: float | None) -> Fit:
    """Return the fit behind a student, which leaves this share of the rows to the language model."""
    calibrator, times = _behind(student, fit.calibrator), known_times(fit.summary, fit.calibrator)
    times = times | {STUDENT: round(1000 / info.rows_per_second, 2)}
    changes = {
        "created_at": datetime.now(UTC),
        "report": measure_student(calibrator, fit, defer=True),
        "cost": cost_of(calibrator, times, info.deferred_share, passed),
        "student": info,
    }
    return Fit(calibrator, fit.training_set, fit.summary.model_copy(update=changes), files)


def _behind(student: Student, teacher: Calibrator) -> Calibrator:
    return replace(teacher, stages=(student, *teacher.stages))


def _notices(earlier: list[Notice], info: StudentInfo, cut_share: float) -> list[Notice]:
    outdated = "not_activated", "student_dropped", "weak_student"
    notices = [notice for notice in earlier if notice.code not in outdated]
    if info.deferred_share > _MUCH_DEFERRED:
        detail = f"The student defers {info.deferred_share:.0%} of the inputs, so it saves little time."
        advice = "Add texts to the pool, or raise max_disagreement."
        if cut_share > info.deferred_share / 2:
            detail += f" {cut_share:.0%} of the texts are longer than it reads."
            advice = "Send shorter ones."
        notices.append(Notice("weak_student", detail, advice))
    return notices
