"""Defines the base class of methods that blend several members, each reading one block of columns."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.base import clone

from quadcal.arrays import Bools, Floats, Ints
from quadcal.methods.base import Method
from quadcal.methods.blocks import EMBEDDINGS, ENCODER, SCORES, SIMILARITIES, Blocks
from quadcal.methods.folds import groups_by_scores, separate_groups
from quadcal.methods.ridge import MAX_LANDMARKS, Ridge, fit_kernel_ridge, fit_ridge
from quadcal.methods.stacking import Head, apply_heads, blend_weights, fit_heads
from quadcal.methods.tempering import best_temperature

_MIN_SHARE = 0.03


def blended(members: Blocks, weights: Mapping[str, float]) -> Floats:
    """Return the weighted sum of the members' logits."""
    return np.sum([weight * members[name] for name, weight in weights.items()], axis=0)


def blend_logits(members: Blocks, scales: Mapping[str, float], heads: Sequence[Head]) -> Floats:
    return np.log(np.maximum(apply_heads(heads, blended(members, scales)), 1e-300))


def contributions(members: Blocks, weights: Mapping[str, float]) -> dict[str, float]:
    """Return each member's share of the blend's spread. A member that learned nothing has flat logits."""
    spreads = {}
    for name, weight in weights.items():
        varying = members[name] - members[name].mean(axis=0)
        spreads[name] = weight * float(varying.std(axis=1).mean()) + 1e-12
    return {name: spread / sum(spreads.values()) for name, spread in spreads.items()}


class Members(NamedTuple):
    """Holds every member that a blend could use."""

    held_out: Blocks  # These are their logits for rows that they did not see.
    ridges: dict[str, Ridge]
    scales: dict[str, float]  # These turn a regression's output into logits.

    def scaled(self, weights: Mapping[str, float]) -> dict[str, float]:
        """Return what each weighted member's own output is multiplied by."""
        return {name: weight * self.scales.get(name, 1) for name, weight in weights.items()}

    def states(self, names: Collection[str]) -> dict[str, Any]:
        return {name: ridge._asdict() for name, ridge in self.ridges.items() if name in names}


class BlendMethod(Method):
    """Blends several members, most of which are ridge regressions on one block of the columns of X."""

    dtypes = (np.float64, np.float32)
    learns_shares = True
    chooses = ("blend",)
    stored: ClassVar[tuple[str, ...]] = ("blend_", "scales_", "ridges_", "heads_")

    blocks: Mapping[str, int] | None
    ridges_: dict[str, Any]
    # X is a single block with this name when `blocks` is None.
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

    def forgetting(self, blocks: Blocks) -> Method:
        method = copy(self)
        method.ridges_ = {
            name: Ridge(**own).forgetting(blocks[name])._asdict() if name in blocks else own
            for name, own in self.ridges_.items()
        }
        return method

    def working_bytes(self, rows: int, labels: int, widths: Mapping[str, int]) -> int:
        # One ridge regression runs at a time. The encoder's has a column for each of its landmarks.
        columns = max([labels, *widths.values(), min(rows, MAX_LANDMARKS) if ENCODER in widths else 0])
        ridge = 8 * (4 * rows * columns + 6 * min(rows, columns) ** 2)
        return 8 * rows * sum(widths.values()) + ridge + 8 * (24 * rows * labels + 16 * labels**2)

    def _fit(self, X: Floats, y: Ints, groups: Ints | None) -> None:
        blocks = self._split(X)
        if groups is None:
            # Equal features of a text mean that it is the same text. Equal scores do not.
            groups = separate_groups(X, y) if list(blocks) == [SCORES] else groups_by_scores(X)
        self._learn(blocks, y, groups, np.ones(len(y), bool))

    def _learn(self, blocks: Blocks, y: Ints, groups: Ints, random: Bools) -> None:
        self._blend(blocks, y, groups, {})

    def _blend(self, blocks: Blocks, y: Ints, groups: Ints, others: Blocks) -> Members:
        """Fit a ridge regression on each block, and blend them with the `others`' held-out logits."""
        targets, held_out, ridges, scales = np.eye(len(self.classes_))[y], dict(others), {}, {}
        for name in (name for name in blocks if name not in SIMILARITIES):
            ridges[name], predictions = self._regress(name, blocks[name], targets, groups)
            # A ridge regression predicts numbers near 0 and 1. Its temperature makes logits of them.
            scales[name] = 1 / best_temperature(predictions, y, prior=0.2)[0]
            held_out[name] = scales[name] * predictions
        members, weights = Members(held_out, ridges, scales), self._weights(held_out, y)
        self.blend_ = contributions(held_out, weights)
        self.scales_, self.ridges_ = members.scaled(weights), members.states(weights)
        self.heads_ = fit_heads(blended(held_out, weights), y)
        return members

    def _regress(self, name: str, block: Floats, targets: Floats, groups: Ints) -> tuple[Ridge, Floats]:
        fit = fit_kernel_ridge if name in EMBEDDINGS else fit_ridge
        return fit(self._prepared(name, block), targets, groups)

    def _logits(self, X: Floats) -> Floats:
        return blend_logits(self._regressed(self._split(X), self.ridges_), self.scales_, self.heads_)

    def _regressed(self, blocks: Blocks, names: Collection[str]) -> Blocks:
        """Return the outputs of those of the named members that are regressions."""
        return {
            name: Ridge(**ridge).predict(self._prepared(name, blocks[name]))
            for name, ridge in self.ridges_.items()
            if name in names
        }

    def _split(self, X: Floats) -> Blocks:
        widths = self.blocks or {self._default_block: X.shape[1]}
        if sum(widths.values()) != X.shape[1]:
            raise ValueError(f"blocks has {sum(widths.values())} columns in all, but X has {X.shape[1]}.")
        return dict(zip(widths, np.split(X, np.cumsum(list(widths.values()))[:-1], axis=1)))

    def _weights(self, held_out: Blocks, y: Ints) -> dict[str, float]:
        weights = blend_weights(list(held_out.values()), y, self._prior_weights(list(held_out), len(y)))
        by_name = dict(zip(held_out, weights.tolist()))
        shares = contributions(held_out, by_name)
        # A member that contributes almost nothing is not worth computing.
        return {name: by_name[name] for name in by_name if shares[name] >= _MIN_SHARE * max(shares.values())}

    def _prior_weights(self, members: Sequence[str], rows: int) -> Floats:
        """Return the members' relative weights before any of those rows are seen."""
        return np.ones(len(members))

    def _prepared(self, name: str, block: Floats) -> Floats:
        return block
