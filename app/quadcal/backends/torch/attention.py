"""Computes attention over a forest in blocks of queries, each over only the keys that it can see.

No keys may reach torch's attention with a head stride of 0, here or through transformers. Before torch
2.14.1, its memory-efficient CUDA kernel then gives the last query the first one's row of the mask, if there
is one query more than a multiple of its block of 32 or 64 (pytorch/pytorch#191937).
"""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from quadcal.backends.torch.masks import visible
from quadcal.backends.torch.projections import one_dnn_linear
from quadcal.scoring.tree import Forest

LONG_PASS_TOKENS = 2048


class Attention:
    """Holds the blocks and masks of one span of a batch, which all layers with the same window share."""

    def __init__(
        self, forest: Forest, span: range, window: int | None, device: torch.device, one_dnn: bool
    ) -> None:
        count = len(forest.tokens)
        # On a CPU, torch's fused kernel is faster until the batch is large enough for oneDNN's matrix
        # products to pay off. In a long pass they gain nothing, and their many shapes fill the heap.
        self._use_matmul = one_dnn and 64 <= count <= LONG_PASS_TOKENS and forest.positions.mean() >= 128
        size = 128 if self._use_matmul else 48 if device.type == "cpu" else 1024
        self._blocks = []
        # The last block sees the most keys. With it first, each block fits in the memory just freed.
        for start in reversed(range(span.start, span.stop, size)):
            stop = min(start + size, span.stop)
            keys, mask = (torch.as_tensor(x, device=device) for x in visible(forest, start, stop, window))
            self._blocks.append((slice(start - span.start, stop - span.start), keys, mask))

    def __call__(self, queries: Tensor, kv: Tensor) -> Tensor:
        """Return the attention output for each token of the span.

        `queries` is (tokens, heads, width). `kv` is (keys, 2 x key heads, width), with the values last.
        """
        # The shape becomes (key heads, tokens, queries per key head, width), so that grouped heads share
        # their keys with no copy.
        grouped = queries.unflatten(1, (kv.shape[1] // 2, -1)).transpose(0, 1)
        result = queries.new_empty(queries.shape)
        parts = result.unflatten(1, (len(grouped), -1)).transpose(0, 1)
        kernel = _matmul_attention if self._use_matmul else _fused_attention
        for span, keys, mask in self._blocks:
            kernel(grouped[:, span], kv.index_select(0, keys).transpose(0, 1), mask, parts[:, span])
        return result.flatten(1)


def _fused_attention(queries: Tensor, kv: Tensor, mask: Tensor, out: Tensor) -> None:
    # The queries that share a key head lie along the batch axis, where a stride of 0 is safe.
    keys, values = kv.expand(queries.shape[2], -1, -1, -1).chunk(2, dim=1)
    attended = functional.scaled_dot_product_attention(queries.permute(2, 0, 1, 3), keys, values, mask)
    out.copy_(attended.permute(1, 2, 0, 3))


def _matmul_attention(queries: Tensor, kv: Tensor, mask: Tensor, out: Tensor) -> None:
    bias = torch.where(mask, 0, -torch.inf).to(queries.dtype)[:, None]
    scaled = queries.flatten(1, 2) * queries.shape[3] ** -0.5
    for rows, keys, values, part in zip(scaled, *kv.contiguous().chunk(2), out):
        scores = one_dnn_linear(rows, keys)
        scores.unflatten(0, (len(mask), -1)).add_(bias)
        part.copy_(one_dnn_linear(scores.softmax(-1), values.T).view(part.shape))


def _transformers_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, *arguments: Any, **options: Any
) -> Any:
    """Run transformers' attention, which copies several key heads for their queries, but only views one."""
    if key.shape[1] == 1:
        key, value = (part.repeat(1, query.shape[1], 1, 1) for part in (key, value))
        # Without the module's count of groups, transformers does not repeat the keys again.
        module = SimpleNamespace(is_causal=getattr(module, "is_causal", True))
    return sdpa_attention_forward(module, query, key, value, *arguments, **options)


# Models choose their masks by this name, so the function cannot have a name of its own.
AttentionInterface.register("sdpa", _transformers_attention)
