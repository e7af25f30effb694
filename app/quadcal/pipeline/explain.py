"""Finds the labelled examples that are most like each input."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from pydantic_core import to_json

from quadcal.arrays import Floats
from quadcal.calibrator import Calibrator, TrainingSet
from quadcal.errors import InvalidInput
from quadcal.evaluation.novelty import unit_rows
from quadcal.failures import EncoderNotLoaded, ModelMismatch, NoEncoder
from quadcal.methods.blocks import COLUMNS, ENCODER, SCORES, feature_widths
from quadcal.pipeline.features import compute_features
from quadcal.pipeline.model import ModelClient
from quadcal.scoring.base import Scorer
from quadcal.task.rows import Row

_COSINES_AT_A_TIME = 2**22


def similar_examples(
    calibrator: Calibrator, training: TrainingSet, rows: Sequence[Row], count: int, scorer: Scorer | None
) -> list[list[tuple[Row, float]]]:
    """Return each row's `count` nearest distinct examples or demonstrations, with their cosines."""
    shown = calibrator.task.demonstrations
    distinct = {
        (row.duplicate_key or row.key, row.answer): index
        for index, row in reversed(list(enumerate([*training.rows, *shown])))
        if row.answer is not None
    }
    if not (distinct and training.blocks):
        raise InvalidInput("missing_label", "explain shows labelled examples, and this version has none.")
    stored, new = _features(calibrator, training, [*shown, *rows], scorer)
    if len(stored) < len(training.rows):
        return similar_examples(calibrator, training.scored(), rows, count, scorer)
    kept = sorted(distinct.values())
    examples, vectors = [*training.rows, *shown], unit_rows(np.concatenate([stored, new[: len(shown)]])[kept])
    queries, step, found = unit_rows(new[len(shown) :]), max(_COSINES_AT_A_TIME // len(kept), 1), []
    for start in range(0, len(queries), step):
        for cosines in np.clip(queries[start : start + step] @ vectors.T, -1, 1):
            nearest = np.argsort(-cosines, kind="stable")[:count]
            found.append([(examples[kept[index]], round(float(cosines[index]), 4)) for index in nearest])
    return found


def example_bytes(row: Row) -> int:
    """Return about how much JSON an example takes."""
    return 60 + len(to_json([row.fields, row.answer, row.id]))


def _features(
    calibrator: Calibrator, training: TrainingSet, rows: Sequence[Row], scorer: Scorer | None
) -> tuple[Floats, Floats]:
    """Return the examples' features and the rows', in the best block that both can have."""
    stored = training.blocks
    model = replace(ModelClient.of(calibrator, scorer), widths=feature_widths(stored))
    has_text = all(row.log_probs is None for row in rows)
    if has_text and ENCODER in stored:
        with suppress(NoEncoder, EncoderNotLoaded, ModelMismatch):
            return stored[ENCODER], compute_features(calibrator.task, rows, model, [ENCODER]).blocks[ENCODER]
    name = "mean" if has_text and "mean" in stored else SCORES
    name = name if calibrator.task.has_scores else next(own for own in COLUMNS if own in stored)
    old = stored[name].astype(np.float32)
    new = compute_features(calibrator.task, rows, model, [name]).blocks[name].astype(np.float32)
    if name == SCORES:  # Only the differences between a row's scores mean anything.
        old, new = (own - own.mean(axis=1, keepdims=True) for own in (old, new))
    # A language model's features have much in common for every text, which would make all of them alike.
    centre, spread = old.mean(axis=0), np.maximum(old.std(axis=0), 1e-6)
    return (old - centre) / spread, (new - centre) / spread
