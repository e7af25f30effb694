"""Measures a multilabel task's calibrator on new labelled rows."""

from typing import cast

import numpy as np

from quadcal.arrays import Floats
from quadcal.calibrator import Calibrator, TrainingSet
from quadcal.caller import run_interruptibly
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.sampling import row_groups
from quadcal.evaluation.tag_report import build_tag_report
from quadcal.pipeline.features import target_matrix
from quadcal.pipeline.kinds.base import Measured, truncation_notices
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.specs import PredictSpec
from quadcal.pipeline.stages import answer
from quadcal.task.rows import Row


def evaluate(
    calibrator: Calibrator, rows: list[Row], training: TrainingSet, spec: PredictSpec, model: ModelClient
) -> Measured:
    task, thresholds = calibrator.task, cast(Floats, calibrator.thresholds)
    answers, truth = answer(calibrator, rows, spec, model), target_matrix(task, rows).astype(bool)
    result = HeldOut(answers.probabilities, truth, row_groups(rows), np.ones(len(rows)))
    report = run_interruptibly(lambda: build_tag_report(result, thresholds, thresholds, list(task.labels)))
    return Measured(report, truncation_notices(rows, answers.truncated), answers)
