"""Blends every predictor that the data and the backend allow."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field
from scipy.special import log_softmax
from sklearn.base import clone

from quadcal.arrays import Floats, Ints
from quadcal.methods.base import Method
from quadcal.methods.blend import BlendMethod, blended, contributions
from quadcal.methods.blocks import (
    ENCODER,
    ENTAILMENT,
    FROM_ENCODER,
    FROM_HELPERS,
    HELPER_BLOCKS,
    NAMES,
    SCORES,
    STATES,
    Blocks,
)
from quadcal.methods.quadcal import QuadCal
from quadcal.methods.temperature import TemperatureScaling
from quadcal.methods.tempering import best_temperature
from quadcal.settings import Profile

_SCORE_METHODS = {method.name: method for method in (QuadCal, TemperatureScaling)}
# Three members read the label scores, and share one member's weight. The entailment model joins only where
# it is the best member, and there it is far ahead.
_PRIOR_WEIGHTS = {**dict.fromkeys((SCORES, *_SCORE_METHODS), 1 / 3), NAMES: 1.0, ENTAILMENT: 6.0}

# The language model costs many times what the helper models do, so it must add more than this much accuracy,
# or save more than this much log loss on each row.
_MIN_ACCURACY_GAIN, _MIN_LOSS_SAVED = 0.01, 0.03
# Below this share of the blend, helper models that tie with it were only lucky.
_MIN_HELPER_SHARE = 0.4
# Above this share, what the language model seems to add is mostly chance.
_DECISIVE_HELPER_SHARE = 0.8
# The entailment model must save this much log loss on all rows together, which chance seldom does.
_MIN_ENTAILMENT_SAVING = 2.0


@dataclass(repr=False, eq=False)
class Auto(BlendMethod):
    """Blends QuadCal, probes and helper models, each weighted by cross-validation.

    `X` is label scores. With `blocks`, a map from names to widths, it is those blocks side by side:
    `scores`, and any features.
    """

    name = "auto"
    stored = (*BlendMethod.stored, "others_", "names_")
    _default_block = SCORES

    encoder: Annotated[bool, Field(description="Use the worker's sentence encoder, if it has one.")] = True
    scores: Annotated[
        bool | None, Field(description="Use the label scores. By default it does, but for the fast profile.")
    ] = None
    blocks: Mapping[str, int] | None = None
    entailment: Annotated[
        bool, Field(description="Try the worker's entailment model, if the task has two fields.")
    ] = True

    def wants(self) -> Collection[str]:
        unwanted = [ENCODER, NAMES] * (not self.encoder) + [ENTAILMENT] * (not self.entailment)
        helpers = [name for name in HELPER_BLOCKS if name not in unwanted]
        return (*([] if self.scores is False else [SCORES]), *STATES, *helpers)

    def requires(self) -> Collection[str]:
        return ()

    def for_profile(self, profile: Profile, blocks: Blocks) -> "Auto":
        """Decide whether to read the label scores, which alone need the model's last layers.

        The fast profile leaves them out by default. They are always read if nothing can take their place.
        """
        unwanted = profile == "fast" if self.scores is None else not self.scores
        replacements = set(STATES if self.scores is None else self.wants())
        return clone(self).set_params(scores=not unwanted or replacements.isdisjoint(blocks))

    def bind(self, blocks: Blocks) -> Method:
        return BlendMethod.bind(self.for_profile("standard", blocks), blocks)

    def reads(self) -> Collection[str]:
        return [SCORES if name in _SCORE_METHODS else name for name in self.blend_]

    def _prior_weight(self, member: str) -> float:
        return _PRIOR_WEIGHTS.get(member, 1.0)

    def _prepared(self, name: str, block: Floats) -> Floats:
        return log_softmax(block.astype(float), axis=1) if name == SCORES else block

    def _fit_others(self, blocks: Blocks, y: Ints, groups: Ints) -> Blocks:
        self.others_: dict[str, Any] = {}
        members = self._fit_score_methods(blocks[SCORES].astype(float), y, groups) if SCORES in blocks else {}
        if NAMES in blocks and blocks[NAMES].shape[1] == len(self.classes_):
            # Some names are close to every text, so each one's mean similarity is subtracted.
            centre = blocks[NAMES].mean(axis=0, dtype=float)
            temperature = best_temperature(blocks[NAMES] - centre, y, prior=0.1)[0]
            self.names_ = {"centre": centre, "temperature": temperature}
            members[NAMES] = self._name_logits(blocks)
        return members

    def _name_logits(self, blocks: Blocks) -> Floats:
        return (blocks[NAMES] - self.names_["centre"]) / self.names_["temperature"]

    def _fit_score_methods(self, scores: Floats, y: Ints, groups: Ints) -> Blocks:
        quadcal = QuadCal().fit(scores, y, groups)
        held_out = {quadcal.name: quadcal.held_out(scores, y, groups)}
        self.others_[quadcal.name] = quadcal.state()
        # One parameter cannot overfit, so in-sample predictions can replace held-out ones.
        if scores.shape[1] == len(self.classes_):
            scaling = TemperatureScaling().fit(scores, y)
            held_out[scaling.name] = scaling.predict_proba(scores)
            self.others_[scaling.name] = scaling.state()
        return {name: _floored_logs(proba) for name, proba in held_out.items()}

    def _predict_others(self, blocks: Blocks) -> Blocks:
        members = {
            name: _floored_logs(_SCORE_METHODS[name].from_state(state).predict_proba(blocks[SCORES]))
            for name, state in self.others_.items()
            if name in self.blend_
        }
        return members | ({NAMES: self._name_logits(blocks)} if NAMES in self.blend_ else {})

    def _weights(self, held_out: Blocks, y: Ints) -> dict[str, float]:
        """Weigh the members, and leave out each model that does not earn the time that it takes to run."""

        def blend_of(names: Collection[str]) -> _Blend:
            members = {name: logits for name, logits in held_out.items() if name in names}
            weights = BlendMethod._weights(self, members, y)
            logits = blended(held_out, weights)
            return _Blend(weights, np.mean(logits.argmax(axis=1) == y), best_temperature(logits, y)[1])

        best = blend_of(held_out.keys() - {ENTAILMENT} or held_out.keys())
        if ENTAILMENT in held_out:
            strongest = min(held_out, key=lambda name: best_temperature(held_out[name], y)[1])
            if (
                strongest == ENTAILMENT
                and (full := blend_of(held_out)).loss < best.loss - _MIN_ENTAILMENT_SAVING
            ):
                best = full
        shares = contributions(held_out, best.weights)
        helpers = FROM_HELPERS & shares.keys()
        share = sum(shares[name] for name in helpers)
        if helpers < shares.keys() and share >= _MIN_HELPER_SHARE:
            alone = blend_of(helpers)
            as_accurate = best.accuracy <= alone.accuracy + _MIN_ACCURACY_GAIN
            ties = as_accurate and alone.loss <= best.loss + _MIN_LOSS_SAVED * len(y)
            if ties or share >= _DECISIVE_HELPER_SHARE:
                best = alone
        rest = best.weights.keys() - FROM_ENCODER
        if 0 < len(rest) < len(best.weights) and (without := blend_of(rest)).loss <= best.loss:
            best = without
        return best.weights


class _Blend(NamedTuple):
    """Holds a blend's weights, and how it does out of fold."""

    weights: dict[str, float]
    accuracy: float
    loss: float


def _floored_logs(probabilities: Floats) -> Floats:
    """Return log-probabilities with a floor, so that no member can rule a label out for the others."""
    return np.log(probabilities + 1e-3 / probabilities.shape[1])
