"""Spares a large fit of `auto` the models and the cross-validation that it does not need for every row."""

from dataclasses import replace
from typing import cast

import numpy as np

from quadcal.arrays import Ints
from quadcal.calibrator import TrainingSet
from quadcal.caller import CALLER, run_interruptibly
from quadcal.errors import InvalidInput, Notice, Unavailable
from quadcal.evaluation.crossval import Sample
from quadcal.evaluation.sampling import joined_by_text, marked_rows
from quadcal.failures import Abandoned, Transient
from quadcal.methods.auto import Auto
from quadcal.methods.background import Background, Sums
from quadcal.methods.blocks import EMBEDDINGS, ENCODER, FROM_LANGUAGE_MODEL, TUNED, Blocks
from quadcal.pipeline.features import column_blocks, compute_features, target_matrix, targets
from quadcal.pipeline.kinds.base import FitPlan, truncation_notices
from quadcal.pipeline.kinds.classification.checks import score_notices
from quadcal.pipeline.kinds.classification.measure import as_sample
from quadcal.pipeline.selection import CHECKED_ROWS, MIN_TUNED_ROWS, TRIAL_ROWS
from quadcal.pipeline.sources.tuned_encoder import TUNED_ENCODER
from quadcal.pipeline.training_features import check_memory_on_model, with_optional_blocks
from quadcal.scoring.training import MAX_ROWS, TrainingQuery
from quadcal.stages.student import student_texts
from quadcal.task.language import is_multilingual

# An encoder is fine-tuned on no more text than this, which takes 5 to 10 minutes on a CPU.
_TUNED_CHARACTERS = 350_000


def large_fit_blocks(plan: FitPlan) -> tuple[Blocks, list[Notice]] | None:
    """Return the encoders' blocks for all rows, and the language model's for as many as it deserves.

    Return None if there is no encoder, so that the language model has to read every row.
    """
    if not plan.known:
        check_memory_on_model(plan, FROM_LANGUAGE_MODEL)
    blocks, notices = with_optional_blocks(plan, plan.known, large=True)
    if ENCODER not in blocks:
        return None
    task, rows = plan.task, plan.rows[:TRIAL_ROWS]
    features = compute_features(task, rows, plan.model, FROM_LANGUAGE_MODEL)
    trial = TrainingSet(plan.rows, blocks | features.blocks).scored()
    sample = as_sample(task, rows, trial.blocks, trial.groups).take(np.flatnonzero(~marked_rows(task, rows)))
    if not FROM_LANGUAGE_MODEL.isdisjoint(run_interruptibly(lambda: sample.fit(plan.method)).reads()):
        features = compute_features(task, rows := plan.rows[:CHECKED_ROWS], plan.model, FROM_LANGUAGE_MODEL)
    notices += truncation_notices(rows, features.truncated) + score_notices(task, rows, features)
    return blocks | features.blocks | column_blocks(task, plan.rows), notices


def with_background(plan: FitPlan, training: TrainingSet, sample: Sample) -> tuple[Auto, Auto]:
    """Return the method with the rows that follow the cross-validated `sample`: for folds, and in the end.

    A fold must not learn from a copy of a row that it holds out, so only the final fit has those.
    """
    method = cast(Auto, plan.method)
    (y, apart, near), own = _later_rows(plan, training), sample.take(np.flatnonzero(sample.y >= 0))
    if not len(apart) + len(near):
        return method, method
    truth, numbers = np.eye(sample.classes)[own.y], np.unique(own.groups, return_inverse=True)[1]
    sums, final = {}, {}
    for name in filter(training.blocks.__contains__, EMBEDDINGS):
        X = training.blocks[name]
        first, others = apart[apart < len(X)], near[near < len(X)]
        sums[name] = Sums.of(X[first], y[first], own.blocks[name], truth, numbers)
        if len(others):
            final[name] = sums[name].plus(X[others], y[others])
    background = Background(sums, np.bincount(y[apart], minlength=sample.classes))
    with_copies = replace(background, final=final)
    return replace(method, background=background), replace(method, background=with_copies)


def add_tuned_block(plan: FitPlan, training: TrainingSet) -> list[Notice]:
    """Fine-tune the encoder on rows that are not cross-validated, and add its answers to those that are."""
    task, rows = plan.task, training.rows
    if len(rows) < CHECKED_ROWS + MIN_TUNED_ROWS or training.scored() is training:
        return []
    _, apart, _ = run_interruptibly(lambda: _later_rows(plan, training))
    later = [rows[index] for index in apart[:MAX_ROWS]]
    texts = student_texts(task, (row.fields for row in later))
    count = int(np.searchsorted(np.cumsum([sum(map(len, each)) for each in texts]), _TUNED_CHARACTERS))
    if count < MIN_TUNED_ROWS:
        return []
    truth = target_matrix(task, later[:count])
    texts = plan.model.read_texts(TUNED_ENCODER.name, [row.fields for row in later[:count]])
    multilingual = is_multilingual([row.fields for row in rows])
    try:
        TUNED_ENCODER.train(plan.model, TrainingQuery(texts, truth, np.ones(count), multilingual, plan.seed))
    except InvalidInput:  # This backend, or this encoder, cannot be trained.
        return []
    except (Transient, Abandoned):
        raise
    except Unavailable as error:
        return [Notice("encoder_not_loaded", f"auto went on without fine-tuning. {error.detail}", error.hint)]
    finally:
        CALLER.get().progress.stage = "fitting"
    training.blocks.update(compute_features(task, rows[:CHECKED_ROWS], plan.model, [TUNED]).blocks)
    return []


def _later_rows(plan: FitPlan, training: TrainingSet) -> tuple[Ints, Ints, Ints]:
    """Return all targets, then the labelled rows that follow the cross-validated ones, in two lists.

    The second has those that are copies of a cross-validated row, or in its group.
    """
    y, groups = targets(plan.task, training.rows), joined_by_text(plan.task, training.rows, training.groups)
    later = (y >= 0) & (np.arange(len(y)) >= CHECKED_ROWS)
    related = np.isin(groups, groups[:CHECKED_ROWS])
    return y, np.flatnonzero(later & ~related), np.flatnonzero(later & related)
