"""Reading a batch's logits. The device is waited for once a batch, never once a row."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from quadcal.arrays import Floats, Ints
from quadcal.errors import Unavailable
from quadcal.scoring.tree import Tree

# Stands for a token that the model rules out, so that every score is finite.
_LOWEST_LOG_PROB = -1e4


def continuation_sums(trees: Sequence[Tree], logits: Iterable[Tensor], device: torch.device) -> list[Floats]:
    """For each tree, the log-probability of each of its continuations."""
    starts = np.cumsum([0, *(len(tree.read_nodes()) for tree in trees)])
    places = np.concatenate([start + tree.readings.places for start, tree in zip(starts, trees)])
    tokens = np.concatenate([tree.readings.tokens for tree in trees])
    wanted = torch.as_tensor(np.stack([places, tokens]), device=device)
    found, start = [], 0
    for piece in logits:
        rows, columns = wanted[:, slice(*np.searchsorted(places, [start, start + len(piece)]))]
        found.append(piece.log_softmax(-1, dtype=torch.float32)[rows - start, columns])
        start += len(piece)
    values = checked(torch.cat(found)).clip(min=_LOWEST_LOG_PROB)
    split = np.split(values, np.cumsum([len(tree.readings.tokens) for tree in trees]))
    return [
        np.bincount(tree.readings.owners, own, len(tree.continuations)).astype(float)
        for tree, own in zip(trees, split)
    ]


def likeliest(logits: Iterable[Tensor], top: int | None) -> tuple[Ints, Floats]:
    """The `top` tokens of each row, or all of them, and their log-probabilities."""
    log_probs = torch.cat(list(logits)).log_softmax(-1, dtype=torch.float32)
    values, tokens = log_probs.topk(min(top or log_probs.shape[1], log_probs.shape[1]))
    return tokens.cpu().numpy(), checked(values).astype(float)


def checked(values: Tensor) -> Floats:
    # A NaN or an infinite logit anywhere makes every log-probability of its row NaN.
    if np.isnan(array := values.cpu().numpy()).any():
        detail = "The model gave NaN for an input. Run the worker with --dtype float32 or bfloat16."
        raise Unavailable("scores_not_finite", detail)
    return array
