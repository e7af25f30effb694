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
from quadcal.scoring.tree import Forest

# With fewer keys or fewer queries than this, the prefix is not worth a product of its own.
_MIN_SHARED = 80
# This is the kernel behind `scaled_dot_product_attention`. It also gives the log of each softmax's divisor.
_cpu_attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu


class Attention:
    """Holds the blocks and masks of one span of a batch, which all layers with the same window share.

    On a CPU, all queries attend to the prefix in one product, with no mask and no copy of its keys. That
    result is then merged with each block's, in proportion to their softmaxes' divisors, as in Hydragen.
    """

    def __init__(self, forest: Forest, span: range, window: int | None, device: torch.device) -> None:
        prefix, on_cpu = int(forest.positions[0]), device.type == "cpu"
        is_seen_by_all = not window or forest.positions[span].max() < window
        is_worthwhile = on_cpu and min(prefix, len(span)) >= _MIN_SHARED
        self._shared = shared = prefix if is_seen_by_all and is_worthwhile else 0
        size = 48 if on_cpu else 1024
        self._blocks = []
        # The last block sees the most keys. With it first, each block fits in the memory just freed.
        for start in reversed(range(span.start, span.stop, size)):
            stop = min(start + size, span.stop)
            found = visible(forest, start, stop, window)
            keys, mask = (torch.as_tensor(x[..., shared:], device=device) for x in found)
            self._blocks.append((slice(start - span.start, stop - span.start), keys, mask))

    def __call__(self, queries: Tensor, kv: Tensor) -> Tensor:
        """Return the attention output for each token of the span.

        `queries` is (tokens, heads, width). `kv` is (keys, 2 x key heads, width), with the values last.
        """
        # The shape becomes (queries per key head, key heads, tokens, width). The queries that share a key
        # head then lie along the batch axis, where the keys need no copy, and a stride of 0 is safe.
        grouped = queries.unflatten(1, (kv.shape[1] // 2, -1)).permute(2, 1, 0, 3)

        def split(rows: Tensor) -> tuple[Tensor, Tensor]:
            keys, values = rows.transpose(0, 1).expand(len(grouped), -1, -1, -1).chunk(2, dim=1)
            return keys, values

        result = queries.new_empty(queries.shape)
        parts = result.unflatten(1, (grouped.shape[1], -1)).permute(2, 1, 0, 3)
        if self._shared:
            of_prefix, prefix_logs = _cpu_attention(grouped, *split(kv[: self._shared]))
        for span, keys, mask in self._blocks:
            own = grouped[:, :, span], *split(kv.index_select(0, keys))
            if self._shared:
                found, logs = _cpu_attention(*own, attn_mask=torch.where(mask, 0, -torch.inf).to(kv.dtype))
                share = (prefix_logs[:, :, span] - logs).sigmoid_()[..., None].to(kv.dtype)
                torch.lerp(found, of_prefix[:, :, span], share, out=parts[:, :, span])
            else:
                parts[:, :, span] = functional.scaled_dot_product_attention(*own, mask)
        return result.flatten(1)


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
