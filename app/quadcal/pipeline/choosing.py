"""Chooses the unlabelled texts that would teach a calibrator the most."""

from collections.abc import Sequence

import numpy as np

from quadcal.arrays import Floats
from quadcal.calibrator import Calibrator, TrainingSet
from quadcal.evaluation.variety import varied
from quadcal.methods.blocks import ENCODER, SCORES, Blocks
from quadcal.pipeline.features import target_matrix
from quadcal.task.rows import Row

# The choice compares every pair of texts, so it is made among this many, and with as many labelled ones.
MAX_TEXTS = 1000


def most_instructive(
    calibrator: Calibrator, training: TrainingSet, blocks: Blocks, labelled: Sequence[Row], count: int
) -> tuple[list[int], Floats]:
    """Return the positions of the best texts among those with these `blocks`, and all of their probabilities.

    `labelled` has every row that has a label by now, which may be more than the version was fitted on.
    """
    probabilities = calibrator.probabilities(blocks, calibrator.priors)
    doubt = calibrator.space.doubt(probabilities)
    name = next(name for name in (ENCODER, "mean", SCORES, *blocks) if name in blocks)
    contents = {row.content for row in labelled}
    known = [index for index, row in enumerate(training.rows) if row.content in contents][:MAX_TEXTS]
    seen = training.blocks[name][known] if name in training.blocks else blocks[name][:0]
    counts, kept = (
        target_matrix(calibrator.task, labelled).sum(axis=0),
        np.argsort(-doubt, kind="stable")[:MAX_TEXTS],
    )
    chosen = varied(doubt[kept], probabilities[kept].argmax(axis=1), blocks[name][kept], seen, counts, count)
    return kept[chosen].tolist(), probabilities
