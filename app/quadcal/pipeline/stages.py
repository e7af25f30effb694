"""Predicts for a task with fixed labels. Each stage of a version answers the rows that it can."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, cast

import numpy as np
from scipy.special import softmax

from quadcal.arrays import Bools, Floats, Ints
from quadcal.calibrator import Calibrator
from quadcal.caller import run_interruptibly
from quadcal.errors import InvalidInput, Notice, listed
from quadcal.evaluation.novelty import Judgements
from quadcal.evaluation.priors import shifted
from quadcal.methods import BatchCalibration
from quadcal.methods.blocks import FROM_HELPERS, SCORES
from quadcal.pipeline.answers import Answers
from quadcal.pipeline.decisions import add_decisions, check_decisions
from quadcal.pipeline.features import QUICK_SCORES, Features, check_text, compute_features
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.specs import PredictSpec, RunningMean
from quadcal.student.student import Student
from quadcal.task.labels import FEW_LABELS
from quadcal.task.rows import Row
from quadcal.task.task import Task


class Stage(Protocol):
    def answer(
        self, rows: list[Row], positions: Ints, spec: PredictSpec, priors: Floats | None
    ) -> tuple[Answers, Bools]:
        """Return its answers to the rows at these positions, and a mask of those that it defers."""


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
    stages: list[Stage] = [StudentStage(calibrator.student, calibrator.task)] if calibrator.student else []
    first, *others = [*stages, MethodStage(calibrator, model, known)]

    answers, deferred = first.answer(rows, np.arange(len(rows)), spec, priors)
    for stage in others:
        # Only the last stage has the raw answer, so asking for it sends every row on.
        if len(asked := np.flatnonzero(deferred | spec.raw)):
            later, again = stage.answer(rows, asked, spec, priors)
            answers.continue_with(later, asked, deferred[asked])
            deferred[asked] &= again
    if not calibrator.space.exclusive:
        answers.given = calibrator.space.given(answers.probabilities)
    if decides:
        decide = partial(add_decisions, calibrator, spec, priors, answers)
        run_interruptibly(decide) if answers.probabilities.size > QUICK_SCORES else decide()
    return answers


def student_texts(task: Task, rows: Sequence[Row]) -> list[list[str]]:
    """Return each row's fields as the student reads them, in the order of the task's."""
    normalised = (task.text_prompt.normalised(row.fields) for row in rows)
    return [[fields.get(name, "") for name in task.fields] for fields in normalised]


@dataclass(frozen=True)
class StudentStage:
    """Answers with a student, which defers the texts that it cuts or is unsure of."""

    student: Student
    task: Task

    def answer(
        self, rows: list[Row], positions: Ints, spec: PredictSpec, priors: Floats | None
    ) -> tuple[Answers, Bools]:
        rows = [rows[position] for position in positions]
        output = self.student.network.run(student_texts(self.task, rows))
        probabilities, unsure = self.student.decide(np.exp(output.log_probs), priors)
        has_text = np.array([row.log_probs is None for row in rows])
        deferred = (unsure | output.truncated) & spec.defer | ~has_text
        answers = Answers.of([list(self.task.labels)] * len(rows), probabilities, output.truncated.copy())
        answers.by_student[:] = True
        if spec.guarantees and (count := np.count_nonzero(output.truncated & ~deferred)):
            detail = (
                f"The student cut {count} of these texts, and {spec.guarantees[0]} does not hold for those."
            )
            answers.warnings.append(Notice("truncated", f"{detail} Let it defer them."))
        # It judges every text that it read whole, whoever answers.
        if novelty := self.student.novelty:
            seen = has_text & ~(output.truncated & deferred)
            answers.judge(seen, novelty.judge(output.features, np.exp(output.log_probs)).take(seen))
        return answers, deferred


@dataclass(frozen=True)
class MethodStage:
    """Answers with the fitted method, from the features of the language model and the helper models."""

    calibrator: Calibrator
    model: ModelClient
    known: Features | None

    def answer(
        self, rows: list[Row], positions: Ints, spec: PredictSpec, priors: Floats | None
    ) -> tuple[Answers, Bools]:
        rows = [rows[position] for position in positions]
        features = self.known.take(positions) if self.known else self._features(rows, spec)
        work = partial(self._from_features, rows, features, spec, priors)
        answers = run_interruptibly(work) if features.censored.size > QUICK_SCORES else work()
        return answers, np.zeros(len(rows), bool)

    def _features(self, rows: list[Row], spec: PredictSpec) -> Features:
        calibrator, wanted = self.calibrator, self.calibrator.blocks_read
        fast = calibrator.model is not None and calibrator.model.profile == "fast"
        # Label scores that the method does not read are computed only where that costs next to nothing.
        costly = wanted <= FROM_HELPERS or fast or len(calibrator.task.labels) > FEW_LABELS
        if spec.raw or (calibrator.space.exclusive and not costly):
            wanted |= {SCORES}
        check_text(calibrator.method, rows)
        return compute_features(calibrator.task, rows, self.model, wanted)

    def _from_features(
        self, rows: list[Row], features: Features, spec: PredictSpec, priors: Floats | None
    ) -> Answers:
        """Do the arithmetic. It may be interrupted at any point, so it must not call the model."""
        calibrator, blocks, warnings, running = (
            self.calibrator,
            features.blocks,
            features.unmatched_notices(),
            None,
        )
        if spec.batch_mean != "frozen":
            method = _with_batch_mean(
                cast(BatchCalibration, calibrator.method), blocks[SCORES], spec, warnings
            )
            calibrator = replace(calibrator, method=method)
            running = (
                RunningMean(mean=method.mean_.tolist(), count=method.count_)
                if spec.batch_mean == "running"
                else None
            )
        probabilities = calibrator.probabilities(blocks, None)
        names = [list(calibrator.task.labels)] * len(rows)
        answers = Answers.of(names, shifted(probabilities, calibrator.shares, priors), features.truncated)
        answers.censored, answers.warnings, answers.running_mean = (
            features.censored.sum(axis=1) > 0,
            warnings,
            running,
        )
        if SCORES in blocks and calibrator.space.exclusive:
            answers.raw = softmax(blocks[SCORES], axis=1)
        if (novelty := calibrator.novelty) and novelty.block in blocks:
            seen = features.has_text | (novelty.block == SCORES)
            answers.judge(seen, novelty.judge(blocks[novelty.block], probabilities).take(seen))
        if len(unscored := np.flatnonzero(features.unscored)):
            detail = (
                f"No label is among the tokens listed for {listed(rows[index].where for index in unscored)}."
            )
            warnings.append(Notice("censored", detail + " Do not rely on those predictions."))
            answers.judge(unscored, Judgements(np.ones(1, bool), np.ones(1), np.zeros(1)))
        return answers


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
        warnings.append(Notice("small_batch", detail + " Use the frozen mean."))
    return method
