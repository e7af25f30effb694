"""Fits regressions on a few texts' features. Each is a linear map, so that they can be added together."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from quadcal.arrays import Bools, Floats, Ints
from quadcal.methods.blocks import SCORES, SIMILARITIES, Blocks
from quadcal.methods.folds import groups_by_scores

# The regressions are exact, so they take at most this many texts. Labelled ones come first.
MAX_TEXTS = 1000
BY_LABEL = (SCORES, *SIMILARITIES)


@dataclass(frozen=True)
class Logits:
    """Holds a linear map of the features, and its value for each text when that text is left out."""

    weights: Floats
    offsets: Floats
    held_out: Floats

    def __add__(self, other: Self) -> "Logits":
        return Logits(
            self.weights + other.weights, self.offsets + other.offsets, self.held_out + other.held_out
        )

    def __rmul__(self, factor: float) -> "Logits":
        return Logits(factor * self.weights, factor * self.offsets, factor * self.held_out)

    def shifted(self, offsets: Floats) -> "Logits":
        return Logits(self.weights, self.offsets + offsets, self.held_out + offsets)

    def only(self, labels: Bools) -> "Logits":
        return Logits(self.weights * labels, self.offsets * labels, self.held_out * labels)

    def standard(self) -> "Logits":
        """Return it with each label's mean at zero, as batch calibration does, and with unit spread."""
        centred = self.shifted(-self.held_out.mean(axis=0))
        return 1 / max(float(centred.held_out.std()), 1e-9) * centred


def apply_map(state: Mapping[str, Any], blocks: Blocks) -> Floats:
    """Return the logits of a map that `Texts.stored` made."""
    own = _normalised({name: blocks[name] for name in state["centres"]}, state["centres"], state["scales"])
    return np.hstack(list(own.values())) @ state["weights"] + state["offsets"]


class Texts:
    """Holds the normalised features of the distinct texts among some rows, and regresses on them."""

    def __init__(self, blocks: Blocks, labels: int, groups: Ints, is_labelled: Bools) -> None:
        order = np.argsort(~is_labelled, kind="stable")
        # A copy of a text would vouch for it.
        inputs = np.column_stack([groups, groups_by_scores(next(iter(blocks.values()))[:, :64])])[order]
        _, firsts, copies = np.unique(inputs, axis=0, return_index=True, return_inverse=True)
        self.rows, self.labels = order[np.sort(firsts)[:MAX_TEXTS]], labels
        self._places = np.argsort(np.argsort(firsts))[copies.ravel()][np.argsort(order)]
        self._all, self._groups = blocks, groups[self.rows]
        own = {name: block[self.rows].astype(float) for name, block in blocks.items()}
        self._centres = {name: block.mean(axis=0) for name, block in own.items()}
        spreads = {name: block.std(axis=0) for name, block in own.items()}
        self._scales = {name: 1 / np.maximum(each, 0.01 * each.mean() or 1) for name, each in spreads.items()}
        self.blocks = _normalised(own, self._centres, self._scales)
        self._owners = np.repeat(list(blocks), [block.shape[1] for block in blocks.values()])
        self.views = [name for name in blocks if name not in BY_LABEL] or [SCORES]
        self._grams: dict[str, Floats] = {}
        self._inverses: dict[object, Floats] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def zero(self) -> Logits:
        weights, held_out = (np.zeros((size, self.labels)) for size in (len(self._owners), len(self)))
        return Logits(weights, np.zeros(self.labels), held_out)

    def column_by_column(self, block: str) -> Logits:
        """Return a block that has a column for each label as logits."""
        (weights := self.zero().weights)[self._owners == block] = np.eye(self.labels)
        return Logits(weights, np.zeros(self.labels), self.blocks[block])

    def regress(self, views: Collection[str], targets: Floats, ridge: float, bias: float = 0) -> Logits:
        """Fit a ridge regression from those blocks to `targets`, which are those of the first texts."""
        count, centres = len(targets), {name: self.blocks[name].mean(axis=0) for name in views}
        for name in centres.keys() - self._grams.keys():
            self._grams[name] = (centred := self.blocks[name] - centres[name]) @ centred.T
        kernel = np.sum([self._grams[name][:, :count] for name in views], axis=0)
        size = sum(self._grams[name].trace() for name in views) / len(self) or 1.0
        if (key := (*views, count, ridge, bias)) not in self._inverses:
            self._inverses[key] = np.linalg.inv(kernel[:count] / size + bias + ridge * np.eye(count))
        dual, weights = (inverse := self._inverses[key]) @ targets, self.zero().weights
        offsets = bias * dual.sum(axis=0)
        held_out = kernel @ dual / size + offsets
        for name, centre in centres.items():
            own = (self.blocks[name][:count].T @ dual - np.outer(centre, dual.sum(axis=0))) / size
            weights[self._owners == name], offsets = own, offsets - centre @ own
        held_out[:count] = targets - dual / inverse.diagonal()[:, None]
        numbers, sizes = np.unique(self._groups[:count], return_counts=True)
        for rows in (np.flatnonzero(self._groups[:count] == group) for group in numbers[sizes > 1]):
            held_out[rows] = targets[rows] - np.linalg.solve(inverse[np.ix_(rows, rows)], dual[rows])
        return Logits(weights, offsets, held_out)

    def stored(self, logits: Logits) -> tuple[dict[str, Any], Floats]:
        """Return the map as plain data, and its held-out logits for all of the rows, copies included."""
        state = {"centres": self._centres, "scales": self._scales}
        whole = state | {"weights": logits.weights, "offsets": logits.offsets}
        held_out = logits.held_out[np.minimum(self._places, len(self) - 1)]
        if (unread := self._places >= len(self)).any():
            held_out[unread] = apply_map(whole, {name: own[unread] for name, own in self._all.items()})
        return whole, held_out


def _normalised(blocks: Blocks, centres: Blocks, scales: Blocks) -> Blocks:
    """Centre each block. Scores and similarities are centred in each row too, and the rest is scaled."""
    found = {}
    for name, block in blocks.items():
        own = block - centres[name]
        if name in BY_LABEL:
            found[name] = own - own.mean(axis=1, keepdims=True)
        else:
            own *= scales[name]
            found[name] = own / np.maximum(np.linalg.norm(own, axis=1, keepdims=True), 1e-12)
    return found
