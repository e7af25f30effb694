"""Chooses the unlabelled inputs that would teach a calibrator the most."""

from collections.abc import Sequence

import numpy as np

from quadcal.arrays import Floats, Ints
from quadcal.calibrator import Calibrator
from quadcal.evaluation.variety import varied
from quadcal.methods.blocks import ENCODER, SCORES
from quadcal.methods.earning import GUESS
from quadcal.pipeline.answers import Answers
from quadcal.pipeline.features import compute_features, stored_block, target_matrix
from quadcal.pipeline.kinds import KINDS
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.specs import PredictSpec
from quadcal.task.rows import Row

# The choice compares every pair of texts, so it is made among this many, and with as many labelled ones.
MAX_TEXTS = 1000


def most_instructive(
    calibrator: Calibrator, rows: list[Row], labelled: Sequence[Row], count: int, model: ModelClient
) -> tuple[list[int], Answers]:
    """Return the positions of the best rows, the best first, and the predictions for those.

    `labelled` has every row that has a label by now, which may be more than the version was fitted on.
    """
    task = calibrator.task
    answers = KINDS[task.kind].predict(calibrator, rows, PredictSpec(), model)
    best: Ints = np.argsort(calibrator.space.margins(answers.probabilities), kind="stable")
    if getattr(calibrator.method, "blend_", {}).get(GUESS, 0) > 0.5:
        read = calibrator.blocks_read
        name = next(name for name in (ENCODER, "mean", SCORES, *read) if name in read)
        texts = compute_features(task, rows, model, [name]).blocks[name]
        known, values = stored_block(task, labelled[:MAX_TEXTS], model, name) or ([], texts[:0])
        best = most_varied(calibrator, answers.probabilities, texts, values[known], labelled, count)
    return (chosen := best[:count].tolist()), answers.take(chosen)


def most_varied(
    calibrator: Calibrator,
    probabilities: Floats,
    texts: Floats,
    seen: Floats,
    labelled: Sequence[Row],
    count: int,
) -> Ints:
    """Return the positions of doubtful `texts` whose features are unlike each other's and those `seen`.

    With few labels, the least sure inputs all lie between the same two of them, so variety counts too.
    """
    doubt = calibrator.space.doubt(probabilities)
    counts = target_matrix(calibrator.task, labelled).sum(axis=0)
    kept = np.argsort(-doubt, kind="stable")[:MAX_TEXTS]
    return kept[varied(doubt[kept], probabilities[kept].argmax(axis=1), texts[kept], seen, counts, count)]
