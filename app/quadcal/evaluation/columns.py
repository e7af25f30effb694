"""Measures each feature column: how well it agrees with the labels, and what it adds to the others."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from quadcal.arrays import Floats
from quadcal.evaluation.crossval import held_out
from quadcal.evaluation.estimate import Design, Estimate
from quadcal.evaluation.ranking import Folds
from quadcal.evaluation.report import ColumnMeasures
from quadcal.methods.base import Method
from quadcal.methods.blocks import COLUMNS
from quadcal.methods.ridge import fit_ridge
from quadcal.task.features import Feature
from quadcal.task.rows import Row
from quadcal.task.task import Task

# Each column takes a cross-validation, so a task with more than this many gets one fold for each.
_MANY_COLUMNS = 12


def measure_columns(task: Task, rows: Sequence[Row], method: Method, folds: Folds) -> list[ColumnMeasures]:
    """Measure the features of the `folds`, whose sample holds these rows, on those that are random."""
    sample = folds.sample
    measured = np.flatnonzero(sample.measured)
    design, y = Design(sample.groups[measured], np.ones(len(measured))), sample.y[measured]
    rows = [rows[index] for index in measured.tolist()]
    parts = [feature.encode(rows) for feature in task.features]
    found = []
    for feature, own, added in zip(task.features, parts, _additions(parts, method, folds)):
        alone = fit_ridge(np.hstack(own), np.eye(sample.classes)[y], design.groups)[1].argmax(axis=1) == y
        found.append(
            ColumnMeasures(
                name=feature.name,
                agreement=_agreement(feature, task, rows, design),
                accuracy_alone=Estimate.of_share(alone, design),
                accuracy_added=added[0],
                log_loss_saved=added[1],
            )
        )
    return found


def _agreement(feature: Feature, task: Task, rows: Sequence[Row], design: Design) -> Estimate | None:
    """Return how often the column names the row's label, if most of its values are labels at all."""
    meanings = {feature.value(word): name for name, words in task.labels.items() for word in (*words, name)}
    meanings.pop(None, None)
    said = [meanings.get(feature.value(row.fields.get(feature.name, ""))) for row in rows]
    if 2 * said.count(None) > len(rows):
        return None
    return Estimate.of_share(np.array([own == row.label for own, row in zip(said, rows)]), design)


def _additions(
    parts: Sequence[tuple[Floats, Floats]], method: Method, folds: Folds
) -> list[tuple[float, float]]:
    """Return the accuracy and the log loss that the method loses, out of fold, without each column."""
    folds = folds.reduced().merged(5)
    sample, splits, priors = folds.first() if len(parts) > _MANY_COLUMNS else folds

    def quality(left_out: int) -> Floats:
        blocks = dict(sample.blocks)
        for side, name in enumerate(COLUMNS):
            owners = np.repeat(np.arange(len(parts)), [own[side].shape[1] for own in parts])
            blocks |= {name: blocks[name] * (owners != left_out)} if name in blocks else {}
        result = held_out(method, replace(sample, blocks=blocks), splits, priors)
        return np.average([result.right, -result.log_losses], axis=1, weights=result.weights)

    whole = quality(-1)
    return [tuple((whole - quality(index)).tolist()) for index in range(len(parts))]
