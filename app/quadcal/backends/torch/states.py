"""The features of an input: three summaries of the hidden states that scoring it computed anyway."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from quadcal.scoring.tree import Tree

# As shares of the model's depth. Lower layers describe the words; what the task makes of them comes later.
_DEPTHS = {"standard": (0.55, 1.0), "fast": (0.5, 0.6)}


def feature_layers(layers: int, profile: str) -> range:
    """The states to summarise, each named by the number of layers that come before it.

    The last layer's output is never among them, so that layer need run only where a label is read.
    """
    first, last = (min(round(depth * layers), layers - 1) for depth in _DEPTHS[profile])
    return range(first, last + 1)


def summarise(trees: Sequence[Tree], layers: Iterable[Tensor], device: torch.device) -> Tensor:
    """(trees, 3, width), in the order of `STATES`. Each layer has the states of the trees, end to end."""
    bags: list[Sequence[int]] = []
    start = 0
    for tree in trees:
        # The very first token of a prompt soaks up attention, and its state dwarfs all others.
        body = range(start + (0 if tree.prefix or tree.stem == 1 else 1), start + tree.stem)
        bags += [[start + tree.stem - 1], [start + tree.text_end], body]
        start += len(tree)
    nodes = torch.as_tensor(np.concatenate(bags), device=device)
    offsets = torch.as_tensor(np.cumsum([0, *map(len, bags[:-1])]), device=device)
    pooled = torch.stack([functional.embedding_bag(nodes, states.float(), offsets) for states in layers])
    # At one length, every layer counts equally and every value fits in 16 bits. Averaging the layers
    # was as accurate as keeping them apart, at a fraction of the size.
    return functional.rms_norm(pooled, pooled.shape[-1:], eps=1e-12).mean(dim=0).half().unflatten(0, (-1, 3))
