"""Implements `auto` for a task that starts from its labels' names, and has labels for few texts or none."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import softmax

from quadcal.arrays import Bools, Floats, Ints
from quadcal.methods.auto import Auto
from quadcal.methods.base import Method, Needs
from quadcal.methods.blocks import ENCODER, NAMES, SCORES, STATES, Blocks
from quadcal.methods.folds import groups_by_scores
from quadcal.methods.guessing import Logits, Texts, corrected, guessed

# The regressions are exact, so they take at most this many texts. Labelled ones come first.
MAX_ROWS = 1000


@dataclass(repr=False, eq=False)
class Guided(Auto):
    """Guesses from the label scores and the labels' descriptions, and corrects the guess by any labels.

    `guessing.py` has the two steps. Their result is linear in the features, once those are normalised.
    """

    needs: ClassVar[Needs] = "texts"
    stored_name = "auto from descriptions"
    chooses = ("n_labelled",)
    stored: ClassVar[tuple[str, ...]] = (
        "n_labelled_",
        "centres_",
        "scales_",
        "weights_",
        "offsets_",
        "shares_",
    )
    learns_shares = False
    uses_some_labels = True

    priors: Floats | None = None

    def wants(self) -> Collection[str]:
        return (SCORES, *STATES, *[ENCODER, NAMES] * self.encoder)

    def reads(self) -> Collection[str]:
        return list(self.blocks or ())

    def min_rows(self, classes: int) -> int:
        return 2

    def options(self) -> dict[str, Any]:
        return Auto(**{name: getattr(self, name) for name in Auto.options_model().model_fields}).options()

    def with_priors(self, priors: Floats | None) -> Method:
        return type(self)(**self.get_params() | {"priors": priors})

    def for_profile(self, profile: str, blocks: Blocks) -> Self:
        return self

    def working_bytes(self, rows: int, labels: int, widths: Mapping[str, int]) -> int:
        kept = min(rows, MAX_ROWS)
        return 8 * (10 * kept**2 + (4 * kept + 8 * labels) * sum(widths.values()) + 16 * rows * labels)

    def fitted_on(self, blocks: Blocks, y: Ints, groups: Ints, random: Bools) -> Self:
        blocks = {name: blocks[name] for name in self.wants() if name in blocks}
        # A copy of a text would vouch for it.
        unlabelled = y.reshape(len(y), -1)[:, 0] < 0
        order = np.argsort(unlabelled, kind="stable")
        inputs = np.column_stack([groups, groups_by_scores(blocks[SCORES])])[order]
        rows = order[np.sort(np.unique(inputs, axis=0, return_index=True)[1])][:MAX_ROWS]
        blocks, y = {name: block[rows] for name, block in blocks.items()}, y[rows]
        fitted = type(self)(
            **self.get_params() | {"blocks": {name: own.shape[1] for name, own in blocks.items()}}
        )
        fitted._fit_texts(blocks, y, random[rows])
        fitted.n_labelled_ = int(np.sum(~unlabelled[rows]))
        return fitted

    def _fit_texts(self, blocks: Blocks, y: Ints, random: Bools) -> None:
        self.classes_, self.n_features_in_ = (
            np.arange(blocks[SCORES].shape[1]),
            sum((self.blocks or {}).values()),
        )
        self.centres_ = {name: block.mean(axis=0, dtype=float) for name, block in blocks.items()}
        spreads = {name: block.std(axis=0, dtype=float) for name, block in blocks.items()}
        self.scales_ = {name: 1 / np.maximum(own, 0.01 * own.mean() or 1) for name, own in spreads.items()}
        result = self._learn(Texts(self._normalised(blocks)), y, random)
        self.weights_, self.offsets_ = result.weights, result.offsets
        # Priors are built into the guess. Without them, the texts show the shares that it has come to.
        found = softmax(result.held_out, axis=1).mean(axis=0) + 1e-9
        self.shares_ = found / found.sum() if self.priors is None else self.priors

    def _learn(self, texts: Texts, y: Ints, random: Bools) -> Logits:
        return corrected(guessed(texts, self.priors), texts, y, random)

    def _logits(self, X: Floats) -> Floats:
        return np.hstack(list(self._normalised(self._split(X)).values())) @ self.weights_ + self.offsets_

    def _normalised(self, blocks: Blocks) -> Blocks:
        """Centre each block. Scores and similarities are centred in each row too, and the rest is scaled."""
        found = {}
        for name, block in blocks.items():
            own = block - self.centres_[name]
            if name in (SCORES, NAMES):
                found[name] = own - own.mean(axis=1, keepdims=True)
            else:
                own *= self.scales_[name]
                found[name] = own / np.maximum(np.linalg.norm(own, axis=1, keepdims=True), 1e-12)
        return found
