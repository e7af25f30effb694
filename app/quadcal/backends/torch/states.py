"""The features of an input: three summaries of the hidden states that scoring it computed anyway."""

from collections.abc import Sequence

import torch
from torch import Tensor

from quadcal.scoring.tree import Tree

# Lower layers describe the words; what the task makes of them appears from about here on.
_FIRST_DEPTH = 0.55


def upper_layers(hidden_states: Sequence[Tensor]) -> Tensor:
    """(layers, tokens, width), from a model's output for a batch of one."""
    return torch.cat(list(hidden_states[round(_FIRST_DEPTH * (len(hidden_states) - 1)) :]))


def summarise(tree: Tree, layers: Tensor) -> Tensor:
    """(3, width), in the order of `STATES`. `layers` starts at the tree's root."""
    context = layers[:, : tree.stem].float()
    # The very first token of a prompt soaks up attention, and its state dwarfs all others.
    body = context if tree.prefix or tree.stem == 1 else context[:, 1:]
    pooled = torch.stack([context[:, -1], context[:, tree.text_end], body.mean(dim=1)], dim=1)
    # At one length, every layer counts equally and every value fits in 16 bits. Averaging the layers
    # was as accurate as keeping them apart, at a fraction of the size.
    return torch.nn.functional.rms_norm(pooled, pooled.shape[-1:], eps=1e-12).mean(dim=0).half()
