"""Implements `auto` for multilabel tasks."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field
from scipy.special import expit, log_expit
from sklearn.base import clone

from quadcal.arrays import Bools, Floats, Ints
from quadcal.methods.blend import BlendMethod
from quadcal.methods.blocks import ENCODER, NAMES, SCORES, STATES, Blocks
from quadcal.methods.earning import GUESS
from quadcal.methods.ridge import Ridge
from quadcal.methods.tag_guessing import THRESHOLD, guessed_tags
from quadcal.methods.tag_stacking import Stack, best_thresholds, fit_stack
from quadcal.methods.texts import BY_LABEL, Texts, apply_map

# The stack has two parameters for each label, so more rows than this add little.
_MAX_STACKED_ROWS = 3000
# With fewer random rows than this, the selected ones calibrate the probabilities too.
_MIN_RANDOM_ROWS = 20
# With this many labelled rows, the blend and the guess weigh the same. A part with a small share is left out.
_EVEN_ROWS, _NEGLIGIBLE = 100, 0.05


@dataclass(repr=False, eq=False)
class TagBlend(BlendMethod):
    """Blends ridge regressions on hidden states and on the sentence encoder, for labels that may co-occur.

    `X` is the `blocks` side by side, and `y` has a column of booleans for each label. All labels share each
    regression's decomposition, so the cost hardly grows with their number.
    """

    name = "auto"
    exclusive = False
    learns_shares = False
    stored = ("blend_", "ridges_", "centres_", "weights_", "offsets_", "thresholds_", "guess_")
    uses_some_labels = True

    encoder: Annotated[bool, Field(description="Use the worker's sentence encoder, if it has one.")] = True
    blocks: Mapping[str, int] | None = None

    def wants(self) -> Collection[str]:
        return (*STATES, SCORES, *[ENCODER, NAMES] * self.encoder)

    def requires(self) -> Collection[str]:
        return ()

    def reads(self) -> Collection[str]:
        members = (member.partition(" ")[0] for member in self.centres_)
        return list(dict.fromkeys([*members, *(self.guess_["centres"] if self.guess_ else ())]))

    def min_rows(self, classes: int) -> int:
        return 2

    def working_bytes(self, rows: int, labels: int, widths: Mapping[str, int]) -> int:
        return super().working_bytes(rows, labels, widths) + 8 * 8 * rows * labels

    def fitted_on(self, blocks: Blocks, y: Ints, groups: Ints, random: Bools) -> Self:
        """Fit the blend. With unlabelled texts, it takes over from a guess as the labelled ones grow."""
        fitted, labelled = clone(self), y[:, 0] >= 0
        blocks = {name: blocks[name] for name in self.wants() if name in blocks}
        learned = 1.0 if labelled.all() else 1 - 1 / (1 + (labelled.sum() / _EVEN_ROWS) ** 3)
        if learned < _NEGLIGIBLE:
            learned, fitted.blend_, fitted.ridges_, fitted.centres_ = 0.0, {}, {}, {}
            fitted._start(blocks, y.shape[1])
        else:
            own = blocks if labelled.all() else {name: block[labelled] for name, block in blocks.items()}
            numbers = np.unique(groups[labelled], return_inverse=True)[1]
            fitted.fit_tags(own, y[labelled] > 0, numbers, random[labelled])
        if learned < 1 - _NEGLIGIBLE:
            texts = Texts(blocks, y.shape[1], groups, labelled)
            rows = texts.rows[labelled[texts.rows]]
            fitted.guess_ = texts.stored(guessed_tags(texts, y[rows], random[rows]))[0]
            fitted.blend_ = {name: learned * own for name, own in fitted.blend_.items()}
            fitted.blend_[GUESS] = 1 - learned
            fitted.thresholds_ = learned * fitted.thresholds_ + (1 - learned) * THRESHOLD
        return fitted

    def _start(self, blocks: Blocks, labels: int) -> None:
        self.blocks = {name: blocks[name].shape[1] for name in self.wants() if name in blocks}
        self.classes_, self.n_features_in_ = np.arange(labels), sum(self.blocks.values())
        self.guess_: dict[str, Any] | None = None
        self.thresholds_ = np.full(labels, THRESHOLD)

    def fit_tags(self, blocks: Blocks, truth: Bools, groups: Ints, random: Bools) -> Self:
        """Learn from all rows. Only the `random` ones say how common each label is, if there are enough."""
        self._start(blocks, truth.shape[1])
        ridges, outputs = {}, {}
        for name in self.blocks or ():
            if name != NAMES:
                ridges[name], outputs[name] = self._regress(name, blocks[name], truth.astype(float), groups)
            if name in BY_LABEL:  # Its column for a label is evidence even if that label has no examples.
                outputs[f"{name} by label"] = _against_other_labels(blocks[name])
        centres = {member: output.mean(axis=0) for member, output in outputs.items()}
        rows = np.flatnonzero(random | (np.count_nonzero(random) < _MIN_RANDOM_ROWS))[:_MAX_STACKED_ROWS]
        members = np.array([outputs[member][rows] - centres[member] for member in outputs])
        # A regression's output for a rare label varies little, and is stretched to weigh like the others.
        shares = (truth.sum(axis=0) + 0.5) / (len(truth) + 1)
        learned = np.array([member in ridges for member in outputs])
        spreads = np.where(learned[:, None], np.sqrt(shares * (1 - shares)), 1)
        spreads *= np.maximum((members / spreads[:, None]).std(axis=(1, 2)), 1e-3)[:, None]
        scaled = fit_stack(members / spreads[:, None], truth[rows], learned.astype(float))
        stack = Stack(scaled.weights / spreads, scaled.offsets)
        self.thresholds_ = best_thresholds(expit(stack.logits(members)), truth[rows])

        sizes = scaled.weights.mean(axis=1) + 1e-12
        kept = {member: index for index, member in enumerate(outputs) if sizes[index] > 1e-6 * sizes.max()}
        self.blend_ = {member: float(sizes[index] / sizes.sum()) for member, index in kept.items()}
        self.ridges_ = {member: ridges[member]._asdict() for member in kept if member in ridges}
        self.centres_ = {member: centres[member] for member in kept}
        self.weights_, self.offsets_ = stack.weights[list(kept.values())], stack.offsets
        return self

    def predict_log_proba(self, X: ArrayLike) -> Floats:
        blocks, members = self._split(self._validated(X)), []
        for member, centre in self.centres_.items():
            if member in self.ridges_:
                members.append(Ridge(**self.ridges_[member]).predict(blocks[member]) - centre)
            else:
                members.append(_against_other_labels(blocks[member.partition(" ")[0]]) - centre)
        logits = Stack(self.weights_, self.offsets_).logits(np.array(members)) if members else 0
        if self.guess_:
            logits = logits + self.blend_[GUESS] * (apply_map(self.guess_, blocks) - logits)
        return log_expit(logits)


def _against_other_labels(block: Floats) -> Floats:
    return block - block.mean(axis=1, keepdims=True, dtype=float)
