"""A linear probe on features of the input."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from sklearn.base import clone

from quadcal.arrays import Floats, Ints
from quadcal.errors import InvalidInput
from quadcal.methods.base import Method
from quadcal.methods.blocks import ENCODER, STATES, Blocks
from quadcal.methods.folds import groups_by_scores
from quadcal.methods.ridge import fit_ridge
from quadcal.methods.stacking import apply_heads, blend_weights, fit_heads


class BlockMethod(Method):
    """A blend of members, most of them ridge regressions on one block of the columns of X each."""

    dtypes = (np.float64, np.float32)
    learns_shares = True
    chooses = ("blend",)

    blocks: Mapping[str, int] | None
    # The name of the one block that X is when `blocks` is None.
    _default_block = "features"

    def bind(self, blocks: Blocks) -> Method:
        widths = {name: blocks[name].shape[1] for name in self.wants() if name in blocks}
        return clone(self).set_params(blocks=widths)

    def matrix(self, blocks: Blocks) -> Floats:
        rows = len(next(iter(blocks.values())))
        # A block that the fit gave no weight need not be computed.
        parts = [
            blocks.get(name, np.zeros((rows, width), np.float32))
            for name, width in (self.blocks or {}).items()
        ]
        return np.concatenate(parts, axis=1, dtype=np.float32 if len(parts) > 1 else np.float64)

    def reads(self) -> Collection[str]:
        return list(self.blend_)

    def _fit(self, X: Floats, y: Ints, groups: Ints | None) -> None:
        blocks = self._split(X)
        if groups is None:
            groups = groups_by_scores(X)
        targets = np.eye(len(self.classes_))[y]
        # An embedding's small coordinates are small because they matter less, so it keeps its proportions.
        ridges = {
            name: fit_ridge(self._prepared(name, own), targets, groups, name != ENCODER)
            for name, own in blocks.items()
        }
        held_out = {name: ridge.held_out for name, ridge in ridges.items()} | self._fit_others(
            blocks, y, groups
        )
        self.blend_ = self._blend(held_out, targets)
        self.ridges_ = {
            name: (ridge.weights, ridge.bias) for name, ridge in ridges.items() if name in self.blend_
        }
        self.heads_ = fit_heads(np.sum([w * held_out[name] for name, w in self.blend_.items()], axis=0), y)

    def _logits(self, X: Floats) -> Floats:
        blocks = self._split(X)
        members: Blocks = {
            name: self._prepared(name, blocks[name]) @ w + bias for name, (w, bias) in self.ridges_.items()
        }
        members |= self._predict_others(blocks)
        blend = np.sum([weight * members[name] for name, weight in self.blend_.items()], axis=0)
        return np.log(np.maximum(apply_heads(self.heads_, blend), 1e-300))

    def _split(self, X: Floats) -> Blocks:
        widths = self.blocks or {self._default_block: X.shape[1]}
        if sum(widths.values()) != X.shape[1]:
            raise ValueError(f"blocks has {sum(widths.values())} columns in all, but X has {X.shape[1]}.")
        return dict(zip(widths, np.split(X, np.cumsum(list(widths.values()))[:-1], axis=1)))

    def _blend(self, held_out: Blocks, targets: Floats) -> dict[str, float]:
        weights = blend_weights(
            list(held_out.values()), targets, np.array([self._say(name) for name in held_out])
        )
        return {name: float(weight) for name, weight in zip(held_out, weights) if weight > 0}

    def _say(self, member: str) -> float:
        """A member's weight, relative to the others', before any data are seen."""
        return 1.0

    def _prepared(self, name: str, block: Floats) -> Floats:
        return block

    def _fit_others(self, blocks: Blocks, y: Ints, groups: Ints) -> Blocks:
        """Fit the members that are not ridge regressions, and give their held-out probabilities."""
        return {}

    def _predict_others(self, blocks: Blocks) -> Blocks:
        return {}


@dataclass(repr=False, eq=False)
class Probe(BlockMethod):
    """Ridge regression on the hidden states that scoring the labels has already computed.

    `X` is any features. `blocks` maps names to widths, to fit groups of columns apart and blend them.
    """

    name = "probe"

    features: Annotated[
        Literal["states", "encoder"],
        Field(description="The model's hidden states, or a sentence encoder's output."),
    ] = "states"
    blocks: Mapping[str, int] | None = None

    def wants(self) -> Collection[str]:
        return STATES if self.features == "states" else (ENCODER,)

    def bind(self, blocks: Blocks) -> Method:
        if not self.can_fit(blocks):
            detail = "probe reads features of the text, which log_probs and channel scoring do not give."
            raise InvalidInput("invalid_method", detail + " Use auto, which works with what there is.")
        return super().bind(blocks)
