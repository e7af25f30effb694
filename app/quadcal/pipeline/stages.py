"""Predicts for a task with fixed labels. Each stage of a version answers the rows that it can."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
from scipy.special import softmax

from quadcal.arrays import Bools, Floats
from quadcal.calibrator import Calibrator
from quadcal.caller import run_interruptibly
from quadcal.errors import InvalidInput, Notice, listed
from quadcal.evaluation.novelty import Judgements
from quadcal.methods import BatchCalibration
from quadcal.methods.blocks import CHEAP, SCORES
from quadcal.pipeline.answers import Answers
from quadcal.pipeline.cost import STUDENT
from quadcal.pipeline.decisions import add_decisions, check_decisions
from quadcal.pipeline.features import QUICK_SCORES, Features, check_text, compute_features
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.specs import PredictSpec, RunningMean
from quadcal.stages.base import Stage
from quadcal.stages.method import MethodStage
from quadcal.stages.student import Student, student_texts, too_long
from quadcal.task.labels import FEW_LABELS
from quadcal.task.rows import Row
from quadcal.task.task import Task


def answer(
    calibrator: Calibrator,
    rows: list[Row],
    spec: PredictSpec,
    model: ModelClient,
    known: Features | None = None,
) -> Answers:
    """Predict for the rows. No model is called if their features are `known`."""
    priors = calibrator.live_priors(spec.priors)
    if decides := bool(spec.guarantees) or spec.costs is not None:
        check_decisions(calibrator, spec)
    # Independent labels have no raw answer, since the model's scores for them are not probabilities.
    spec = spec if calibrator.space.exclusive else spec.model_copy(update={"raw": False})

    def ask(stage: Stage, asked: list[Row], features: Features | None) -> tuple[Answers, Bools]:
        if isinstance(stage, Student):
            with model.timing(STUDENT, len(asked)):
                return _ask_student(stage, calibrator.task, asked, spec, priors)
        assert isinstance(stage, MethodStage)
        features = features or _features(stage, calibrator, asked, spec, model)
        work = partial(_ask_method, stage, calibrator.task, asked, features, spec, priors)
        return run_interruptibly(work) if features.censored.size > QUICK_SCORES else work()

    answers, deferred = ask(calibrator.stages[0], rows, known)
    for stage in calibrator.stages[1:]:
        # Only the last stage has the raw answer, so asking for it sends every row on.
        if len(asked := np.flatnonzero(deferred | spec.raw)):
            later, again = ask(stage, [rows[index] for index in asked], known and known.take(asked))
            answers.continue_with(later, asked, deferred[asked])
            deferred[asked] &= again
    if not calibrator.space.exclusive:
        answers.given = calibrator.space.given(answers.probabilities)
    if decides:
        decide = partial(add_decisions, calibrator, spec, priors, answers)
        run_interruptibly(decide) if answers.probabilities.size > QUICK_SCORES else decide()
    return answers


def _ask_student(
    student: Student, task: Task, rows: list[Row], spec: PredictSpec, priors: Floats | None
) -> tuple[Answers, Bools]:
    """Return a student's answers, and a mask of the rows that it defers: those that are long or in doubt."""
    output = student.network.run(texts := student_texts(task, (row.fields for row in rows)))
    is_long = output.truncated | too_long(task, texts)
    probabilities, unsure = student.decide(np.exp(output.log_probs), priors)
    has_text = np.array([row.log_probs is None for row in rows])
    deferred = (unsure | is_long) & spec.defer | ~has_text
    answers = Answers.of([list(task.labels)] * len(rows), probabilities, output.truncated.copy())
    answers.answered_by[:] = "student"
    if spec.guarantees and (count := np.count_nonzero(is_long & ~deferred)):
        detail = f"{spec.guarantees[0]} does not hold for {count} texts that are too long for the student."
        answers.warnings.append(Notice("truncated", detail, "Let it defer them."))
    # It judges every text that it read whole, whoever answers.
    if student.novelty:
        seen = has_text & ~(is_long & deferred)
        answers.judge(seen, student.novelty.judge(output.features, np.exp(output.log_probs)).take(seen))
    return answers, deferred


def _features(
    stage: MethodStage, calibrator: Calibrator, rows: list[Row], spec: PredictSpec, model: ModelClient
) -> Features:
    wanted, fast = stage.blocks_read, calibrator.model is not None and calibrator.model.profile == "fast"
    # Label scores that the method does not read are computed only where that costs next to nothing.
    costly = wanted <= CHEAP or fast or len(calibrator.task.labels) > FEW_LABELS
    if spec.raw or (stage.method.exclusive and not costly):
        wanted |= {SCORES}
    check_text(calibrator.task, stage.method, rows)
    if spec.raw:
        return compute_features(calibrator.task, rows, model, wanted)
    return gated_features(stage, calibrator.task, rows, model, wanted)


def gated_features(
    stage: MethodStage, task: Task, rows: Sequence[Row], model: ModelClient, wanted: frozenset[str]
) -> Features:
    """Return the blocks that the stage reads first, and the others only for the rows that it is unsure of."""
    if stage.blocks_first == stage.blocks_read:
        return compute_features(task, rows, model, wanted)
    first = compute_features(task, rows, model, stage.blocks_first)
    if not len(unsure := np.flatnonzero(stage.method.unsure(first.blocks))):
        return first
    asked = [rows[index] for index in unsure.tolist()]
    later = compute_features(task, asked, model, wanted, first.take(unsure).blocks)
    return first.plus(later, unsure)


def _ask_method(
    stage: MethodStage,
    task: Task,
    rows: list[Row],
    features: Features,
    spec: PredictSpec,
    priors: Floats | None,
) -> tuple[Answers, Bools]:
    """Do a method's arithmetic. It may be interrupted at any point, so it must not call the model."""
    blocks, warnings, running = features.blocks, features.unmatched_notices(), None
    if spec.batch_mean != "frozen":
        method = _with_batch_mean(cast(BatchCalibration, stage.method), blocks[SCORES], spec, warnings)
        # The surest answers were recorded under the frozen mean.
        stage = replace(stage, method=method, surest=None)
        if spec.batch_mean == "running":
            running = RunningMean(mean=method.mean_.tolist(), count=method.count_)
    own = stage.probabilities(blocks)
    probabilities, deferred = stage.decide(own, priors)
    answers = Answers.of([list(task.labels)] * len(rows), probabilities, features.truncated)
    answers.censored = features.censored.sum(axis=1) > 0
    answers.warnings, answers.running_mean = warnings, running
    if task.prompt and stage.blocks_first <= CHEAP:
        by_model = stage.method.unsure(blocks) if stage.blocks_read - CHEAP else False
        answers.answered_by[:] = np.where(by_model, "model", "encoder")
    if SCORES in blocks and stage.method.exclusive and task.has_scores:
        answers.raw[~features.spared] = softmax(blocks[SCORES][~features.spared], axis=1)
    if (novelty := stage.novelty) and novelty.block in blocks:
        seen = features.has_text | (novelty.block == SCORES or not task.prompt)
        answers.judge(seen, novelty.judge(blocks[novelty.block], own).take(seen))
    if len(unscored := np.flatnonzero(features.unscored)):
        detail = f"No label is among the tokens listed for {listed(rows[index].where for index in unscored)}."
        warnings.append(Notice("censored", detail, "Do not rely on those predictions."))
    if len(unreliable := np.flatnonzero(features.unscored | features.unclear)):
        answers.judge(unreliable, Judgements(np.ones(1), np.zeros(1)))
    return answers, deferred


def _with_batch_mean(
    method: BatchCalibration, scores: Floats, spec: PredictSpec, warnings: list[Notice]
) -> BatchCalibration:
    """Return the method with its mean taken from this request, and from earlier ones if it is running."""
    if (earlier := spec.running_mean) is None:
        method = method.with_batch(scores)
    elif len(earlier.mean) == scores.shape[1]:
        method = method.with_batch(scores, earlier.mean, earlier.count)
    else:
        detail = (
            f"running_mean.mean has {len(earlier.mean)} values, but the task has {scores.shape[1]} labels."
        )
        raise InvalidInput("invalid_request", detail)
    if method.count_ < 5 * scores.shape[1]:
        detail = f"The mean of only {method.count_} inputs removes their content along with the bias."
        warnings.append(Notice("small_batch", detail, "Use the frozen mean."))
    return method
