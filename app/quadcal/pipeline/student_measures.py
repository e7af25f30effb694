"""Gives a student its own detector of novel inputs, and measures it together with its teacher."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from scipy.special import softmax

from quadcal.arrays import Bools
from quadcal.calibrator import Calibrator, Fit
from quadcal.evaluation.novelty import Novelty
from quadcal.evaluation.novelty_fit import MAX_REFERENCES, Examples, fit_score
from quadcal.evaluation.report import Report, build_report
from quadcal.evaluation.sampling import row_groups, selected_rows
from quadcal.evaluation.tag_report import build_tag_report
from quadcal.methods.blocks import SCORES
from quadcal.pipeline.features import target_matrix, targets
from quadcal.pipeline.kinds.classification.measure import add_out_of_scope
from quadcal.pipeline.novelty import enough_to_rank
from quadcal.pipeline.stages import student_texts
from quadcal.student.student import Student
from quadcal.task.rows import Row


def student_novelty(student: Student, fit: Fit, pool: Sequence[Row]) -> Novelty | None:
    """Fit the detector on the student's own features, so that a prediction needs no other model."""
    task, rows = fit.calibrator.task, fit.training_set.rows
    if not rows or any(row.log_probs is not None for row in rows):
        return None
    output, groups, random = (
        student.network.run(student_texts(task, rows)),
        row_groups(rows),
        ~selected_rows(rows),
    )
    outside = np.array([row.label in task.out_of_scope for row in rows])
    X, inside = output.features, ~outside
    if (novelty := Novelty.fit("student", X[inside], groups[inside], random[inside])) is None:
        return None
    # A row with no label is taken to have the student's.
    y = (2 * target_matrix(task, rows) + np.exp(output.log_probs)).argmax(axis=1)
    measured = random & (targets(task, rows) >= 0)
    held_out = student.stand_ins if fit.calibrator.thresholds is None else None
    if held_out is None or not enough_to_rank(len(held_out), novelty, bool(outside.any())):
        held_out, measured = None, random
    examples, marked = Examples(X[inside], y[inside], groups[inside], measured[inside], held_out), None
    if outside.any():
        probabilities = None if held_out is None else np.exp(output.log_probs[outside & random])
        marked = Examples(X[outside], y[outside], groups[outside], random[outside], probabilities)
    unlabelled = student.network.run(student_texts(task, pool[:MAX_REFERENCES])).features
    return replace(novelty, score=fit_score(examples, marked, unlabelled))


def with_cut_rows_deferred(student: Student, fit: Fit) -> Student:
    """Give each measured row that the student cuts the teacher's answer, as a prediction would."""
    teacher, rows = fit.calibrator, fit.training_set.rows
    if student.stand_ins is None or (out_of_fold := teacher.expected(teacher.priors)) is None:
        return student
    cut = student.network.cuts(student_texts(teacher.task, list(compress(rows, _measured(fit)))))
    if not cut.any():
        return student
    return replace(student, stand_ins=np.where(cut[:, None], out_of_fold.probabilities, student.stand_ins))


def _measured(fit: Fit) -> Bools:
    """Return a mask of the examples that the teacher's held-out predictions are for."""
    task, rows = fit.calibrator.task, fit.training_set.rows
    return ((targets(task, rows) >= 0) | (fit.calibrator.thresholds is not None)) & ~selected_rows(rows)


def measure_student(distilled: Calibrator, fit: Fit) -> tuple[Report | None, Report | None]:
    """Return the reports of the combined answers, and of the student alone."""
    teacher, training, old = fit.calibrator, fit.training_set, fit.summary.report
    labels, both = (
        list(teacher.task.labels),
        [distilled.expected(teacher.priors, defer) for defer in (True, False)],
    )
    results = [replace(each, cross_validated=teacher.method.learns_from_rows) for each in both if each]
    if not (old and training.blocks and teacher.held_out and results):
        return None, None
    if (thresholds := teacher.thresholds) is not None:
        combined, alone = (build_tag_report(each, thresholds, thresholds, labels) for each in results)
        return combined, alone
    raw, instability = softmax(training.blocks[SCORES][_measured(fit)], axis=1), teacher.instability or 0.0
    combined, alone = (build_report(replace(each, instability=instability), raw, labels) for each in results)
    add_out_of_scope(combined, distilled)
    # These parts are about the examples and the method, which are the teacher's.
    kept = "advice", "better_method", "methods", "learning_curve", "suspect_rows"
    return combined.model_copy(update={key: getattr(old, key) for key in kept}), alone
