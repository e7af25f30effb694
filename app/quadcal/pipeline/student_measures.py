"""Gives a student its own detector of novel inputs, and measures it together with its teacher."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from quadcal.calibrator import Calibrator, Fit
from quadcal.evaluation.novelty import Novelty
from quadcal.evaluation.novelty_fit import MAX_REFERENCES, fit_novelty
from quadcal.evaluation.report import Report, build_report
from quadcal.evaluation.sampling import marked_rows, measured_rows
from quadcal.methods.blocks import SCORES
from quadcal.pipeline.kinds.classification.measure import as_sample, complete_report, raw_probabilities
from quadcal.stages.student import Student, student_texts, too_long
from quadcal.task.rows import Row

_BLOCK = "student"


def student_novelty(student: Student, fit: Fit, pool: Sequence[Row]) -> Novelty | None:
    """Fit the detector on the student's own features, so that a prediction needs no other model."""
    task, rows = fit.calibrator.task, fit.checked.rows
    if not rows or any(row.log_probs is not None for row in rows):
        return None
    output, unlabelled = (
        student.network.run(student_texts(task, (row.fields for row in own)))
        for own in (rows, pool[:MAX_REFERENCES])
    )
    sample = as_sample(task, rows, {_BLOCK: output.features, SCORES: output.log_probs}, fit.checked.groups)
    outside = marked_rows(task, rows)
    return fit_novelty(
        _BLOCK,
        sample.take(np.flatnonzero(~outside)),
        lambda blocks: np.exp(blocks[SCORES]),
        sample.take(np.flatnonzero(outside)) if outside.any() else None,
        unlabelled.features,
        student.held_out.probabilities if student.held_out else None,
    )


def with_cut_rows_deferred(student: Student, fit: Fit) -> Student:
    """Give each measured row that the student cuts the teacher's answer, as a prediction would."""
    teacher = fit.calibrator
    rows = compress(fit.checked.rows, measured_rows(teacher.task, fit.checked.rows))
    if (own := student.held_out) is None or (out_of_fold := teacher.expected(teacher.priors)) is None:
        return student
    texts = student_texts(teacher.task, (row.fields for row in rows))
    if not (cut := student.network.cuts(texts) | too_long(teacher.task, texts)).any():
        return student
    probabilities = np.where(cut[:, None], out_of_fold.probabilities, own.probabilities)
    return replace(student, held_out=replace(own, probabilities=probabilities))


def measure_student(distilled: Calibrator, fit: Fit, defer: bool) -> Report | None:
    """Return the report of the combined answers or, without `defer`, of the student alone."""
    teacher, blocks, old = fit.calibrator, fit.training_set.blocks, fit.summary.report
    if not (old and blocks and (result := distilled.expected(teacher.priors, defer))):
        return None
    folded, instability = teacher.method.learns_from_rows, teacher.instability or 0.0
    result = replace(result, cross_validated=folded, instability=instability)
    raw = raw_probabilities(teacher, blocks, measured_rows(teacher.task, fit.checked.rows))
    report = build_report(result, raw, list(teacher.task.labels))
    complete_report(report, distilled)
    # These parts are about the examples and the method, which are the teacher's.
    kept = "advice", "methods", "columns", "learning_curve", "suspect_rows"
    return report.model_copy(update={key: getattr(old, key) for key in kept})
