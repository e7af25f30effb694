"""Leaves out of a blend each model that does not earn the time that it takes to run."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from quadcal.arrays import Ints
from quadcal.methods.blend import blended, contributions
from quadcal.methods.blocks import CHEAP, EMBEDDINGS, ENTAILMENT, NAMES, TUNED, Blocks
from quadcal.methods.tempering import best_temperature
from quadcal.task.labels import FEW_LABELS

# This member guesses from the labels' names with every model. `NAMES` does so with the encoders alone.
GUESS = "guess"

# The language model costs many times what the helper models do, so it must add more than this much accuracy,
# or save more than this much log loss on each row.
_MIN_ACCURACY_GAIN, _MIN_LOSS_SAVED = 0.01, 0.03
# Below this share of the blend, helper models that tie with it were only lucky.
_MIN_HELPER_SHARE = 0.4
# Above this share, what the language model seems to add is mostly chance.
_DECISIVE_HELPER_SHARE = 0.8
# Fewer rows than this cannot show that the language model is needless.
_MIN_ROWS = 50
# The entailment model must save this much log loss on all rows together, which chance seldom does.
_MIN_ENTAILMENT_SAVING = 2.0


class _Blend(NamedTuple):
    """Holds a blend's weights, and how it does out of fold."""

    weights: dict[str, float]
    accuracy: float
    loss: float


def earning_weights(
    held_out: Blocks, y: Ints, weigh: Callable[[Blocks], dict[str, float]]
) -> dict[str, float]:
    """Return the weights of the members that are kept. `weigh` gives those of any set of them."""

    def blend_of(names: Collection[str]) -> _Blend:
        weights = weigh({name: logits for name, logits in held_out.items() if name in names})
        logits = blended(held_out, weights)
        return _Blend(weights, np.mean(logits.argmax(axis=1) == y), best_temperature(logits, y)[1])

    best = blend_of(held_out.keys() - {ENTAILMENT} or held_out.keys())
    if ENTAILMENT in held_out:
        strongest = min(held_out, key=lambda name: best_temperature(held_out[name], y)[1])
        # The guess has no use for that model, so it would only dilute it.
        if strongest == ENTAILMENT:
            full = blend_of(held_out.keys() - {GUESS, NAMES})
            best = full if full.loss < best.loss - _MIN_ENTAILMENT_SAVING else best
    learned = {name: weight for name, weight in best.weights.items() if name != GUESS}
    shares = contributions(held_out, learned)
    share = sum(shares[name] for name in CHEAP & shares.keys())
    if len(y) >= _MIN_ROWS and best.weights.keys() - CHEAP and share >= _MIN_HELPER_SHARE:
        spare = {NAMES} if GUESS in best.weights else set()
        alone = blend_of(CHEAP & shares.keys() | spare)
        # Beyond a few labels, scoring them takes most of the language model's time.
        cost = max(next(iter(held_out.values())).shape[1] / FEW_LABELS, 1)
        as_accurate = best.accuracy <= alone.accuracy + cost * _MIN_ACCURACY_GAIN
        is_tie = as_accurate and alone.loss <= best.loss + cost * _MIN_LOSS_SAVED * len(y)
        if is_tie or share >= _DECISIVE_HELPER_SHARE:
            best = alone
    # A guess reads the encoders, so they can go only if there is none.
    for name in TUNED, *(reversed(EMBEDDINGS) if best.weights.keys().isdisjoint((GUESS, NAMES)) else ()):
        rest = best.weights.keys() - {name}
        if 0 < len(rest) < len(best.weights) and (without := blend_of(rest)).loss <= best.loss:
            best = without
    return best.weights
