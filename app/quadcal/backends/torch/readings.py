"""Reads log-probabilities from a batch's logits, waiting for the device once per batch and not per row."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from quadcal.arrays import Floats, Ints
from quadcal.errors import Unavailable
from quadcal.scoring.tree import Tree

# A token that the model rules out gets this value, so that every score is finite.
_LOWEST_LOG_PROB = -1e4


class ContinuationReader:
    """Picks the log-probabilities of the trees' continuations out of each chunk of logits as it arrives."""

    def __init__(self, trees: Sequence[Tree], device: torch.device) -> None:
        self._trees = trees
        starts = np.cumsum([0, *(len(tree.read_nodes()) for tree in trees)])
        self._rows = np.concatenate([start + tree.readings.rows for start, tree in zip(starts, trees)])
        tokens = np.concatenate([tree.readings.tokens for tree in trees])
        self._wanted = torch.as_tensor(np.stack([self._rows, tokens]), device=device)
        self._parts: list[Tensor] = []
        self._start = 0

    def __call__(self, logits: Tensor) -> None:
        start, self._start = self._start, self._start + len(logits)
        rows, columns = self._wanted[:, slice(*np.searchsorted(self._rows, [start, self._start]))]
        self._parts.append(logits.log_softmax(-1, dtype=torch.float32)[rows - start, columns])

    def sums(self) -> list[Floats]:
        """Return the log-probability of each continuation, for each tree."""
        values = to_checked_array(torch.cat(self._parts)).clip(min=_LOWEST_LOG_PROB)
        split = np.split(values, np.cumsum([len(tree.readings.tokens) for tree in self._trees]))
        return [
            np.bincount(tree.readings.continuations, log_probs, len(tree.continuations)).astype(float)
            for tree, log_probs in zip(self._trees, split)
        ]


def top_tokens(logits: Iterable[Tensor], top: int | None) -> tuple[Ints, Floats]:
    """Return the `top` most likely tokens of each row, or all tokens, and their log-probabilities."""
    log_probs = torch.cat(list(logits)).log_softmax(-1, dtype=torch.float32)
    values, tokens = log_probs.topk(min(top or log_probs.shape[1], log_probs.shape[1]))
    return tokens.cpu().numpy(), to_checked_array(values).astype(float)


def to_checked_array(values: Tensor) -> Floats:
    """Return the tensor as a NumPy array, or raise `Unavailable` if it holds a NaN."""
    # A NaN or an infinite logit anywhere makes every log-probability of its row NaN.
    if np.isnan(array := values.cpu().numpy()).any():
        hint = "Run the worker with --dtype float32 or bfloat16."
        raise Unavailable("scores_not_finite", "The model gave NaN for an input.", hint=hint)
    return array
