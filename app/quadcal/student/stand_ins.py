"""Estimates what a student would say of the labelled rows if neither it nor its teacher had seen them.

Asking the student would flatter it, and training a student and a teacher for each fold would take too long.
So each row borrows the student's answer to a held-out text that the teacher answered much as it answers that
row out of fold. This credits the student with no knowledge of the label beyond what the teacher has.
"""

import numpy as np
from scipy.special import expit

from quadcal.arrays import Floats
from quadcal.evaluation.label_space import log_odds
from quadcal.student.deferral import Trial

# A row draws its match from this many neighbours, so that similar rows do not all share one text.
_NEIGHBOURS = 5


def stand_ins(out_of_fold: Floats, trial: Trial, seed: int) -> Floats:
    """Return probabilities of the student for rows to which the teacher gave `out_of_fold`."""
    random, result = np.random.default_rng(seed), np.empty_like(out_of_fold)
    if trial.thresholds is not None:
        return _label_by_label(out_of_fold, trial, random)
    labels, certainties = trial.teacher.argmax(axis=1), trial.space.certainty(trial.teacher)
    for row, teacher, own_certainty in zip(result, out_of_fold, trial.space.certainty(out_of_fold)):
        same_label = np.flatnonzero(labels == teacher.argmax())
        candidates = same_label if len(same_label) else np.arange(len(labels))
        distances = np.abs(certainties[candidates] - own_certainty)
        nearest = np.lexsort([random.random(len(candidates)), distances])[:_NEIGHBOURS]
        match = random.choice(candidates[nearest])
        # The labels are paired by the teacher's ranking of them, which may differ between the two texts.
        ranking = np.argsort(-trial.teacher[match], kind="stable")
        row[np.argsort(-teacher, kind="stable")] = trial.student[match, ranking]
    return result


def _label_by_label(out_of_fold: Floats, trial: Trial, random: np.random.Generator) -> Floats:
    """Move each independent label's log-odds as far as the student's are from the teacher's on its match."""
    ours, teacher, result = log_odds(out_of_fold), log_odds(trial.teacher), np.empty_like(out_of_fold)
    gaps = log_odds(trial.student) - teacher
    for column, order in enumerate(np.argsort(teacher, axis=0).T):
        places = np.searchsorted(teacher[order, column], ours[:, column])
        places += random.integers(_NEIGHBOURS, size=len(places)) - _NEIGHBOURS // 2
        result[:, column] = ours[:, column] + gaps[order[places.clip(0, len(order) - 1)], column]
    return expit(result)
