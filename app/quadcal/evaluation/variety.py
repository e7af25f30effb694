"""Chooses texts to label that are uncertain, unlike each other, and spread over the labels."""

import numpy as np

from quadcal.arrays import Floats, Ints
from quadcal.evaluation.novelty import unit_rows


def varied(
    doubt: Floats, guesses: Ints, texts: Floats, labelled: Floats, counts: Floats, count: int
) -> list[int]:
    """Return the positions of `count` texts, the most useful first.

    Each choice is the text that brings the doubtful ones most nearer to a labelled text. That gain is divided
    by the root of the number of examples, in `counts`, of the label that is guessed for it.
    """
    centre = texts.mean(axis=0, dtype=np.float32)
    vectors, counts = unit_rows(texts - centre), counts.astype(float)
    cosines = vectors @ vectors.T
    nearest = (vectors @ unit_rows(labelled - centre).T).max(axis=1, initial=0)
    chosen: list[int] = []
    for _ in range(min(count, len(texts))):
        gains = doubt @ np.maximum(cosines - nearest[:, None], 0) / np.sqrt(1 + counts[guesses])
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        counts[guesses[best]] += 1
        nearest = np.maximum(nearest, cosines[best])
    return chosen
