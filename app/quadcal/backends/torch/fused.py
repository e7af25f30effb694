"""A forward pass of our own for the Llama family, which does only the work that scoring needs."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from quadcal.backends.torch.attention import Attention
from quadcal.backends.torch.masks import windows
from quadcal.backends.torch.memory import release_freed
from quadcal.backends.torch.passes import Output
from quadcal.backends.torch.prefixes import PrefixCache
from quadcal.backends.torch.projections import Projection
from quadcal.backends.torch.states import summarise
from quadcal.scoring.tree import Forest, Tokens, Tree

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")

# For each layer, (tokens, 2 x key heads, head width): the keys, then the values.
Past: TypeAlias = list[Tensor]

_ROWS_OF_LOGITS = 256
# A pass this long leaves holes in the heap that would add up to more than its own tensors.
_LONG_PASS = 2048


class _Layer:
    def __init__(self, layer: Any, window: int | None, kind: type[Projection]) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.window = window
        self._width = attention.head_dim
        self._heads = attention.q_proj.out_features // self._width
        self._key_heads = attention.k_proj.out_features // self._width
        self._norms = layer.input_layernorm, layer.post_attention_layernorm
        self._head_norms = (attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else ()
        self._qkv = kind([attention.q_proj, attention.k_proj, attention.v_proj])
        self._out, self._gate, self._up, self._down = (
            kind([linear]) for linear in (attention.o_proj, mlp.gate_proj, mlp.up_proj, mlp.down_proj)
        )

    def project(self, x: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        """The queries, and the keys with the values."""
        heads = self._qkv(_normed(x, self._norms[0])).unflatten(1, (-1, self._width))
        turned = heads[:, : self._heads + self._key_heads]
        for own, norm in zip(turned.split([self._heads, self._key_heads], dim=1), self._head_norms):
            own.copy_(_normed(own, norm))
        swapped = turned.roll(self._width // 2, dims=2)
        turned.mul_(cos).addcmul_(swapped, sin)
        return heads[:, : self._heads], heads[:, self._heads :]

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        x = self._out.plus(attended, x)
        normed = _normed(x, self._norms[1])
        return self._down.plus(self._up.times(normed, self._gate.silu(normed)), x)


class FusedPasses:
    """Packs trees as `PackedPasses` does, at a cost that grows with the batch and not with its square."""

    name = "fused"

    def __init__(self, model: Any, cache_bytes: int, kind: type[Projection] = Projection) -> None:
        config, body = model.config, model.model
        quantised = any(
            type(part) is not nn.Linear for name, part in body.named_modules() if name.endswith("_proj")
        )
        if config.model_type not in FAMILIES or config.hidden_act != "silu" or quantised:
            raise NotImplementedError("not a model of the Llama family")
        by_kind = windows(config)
        kinds = getattr(config, "layer_types", None) or list(by_kind) * len(body.layers)
        self._device = model.device
        self._embed, self._rotary, self._norm = body.embed_tokens, body.rotary_emb, body.norm
        self._layers = [_Layer(layer, by_kind[own], kind) for layer, own in zip(body.layers, kinds)]
        self._head = kind([model.lm_head])
        self._prefixes = PrefixCache(lambda prefix: self.extend([], prefix)[1], cache_bytes)

    def run(self, trees: Sequence[Tree], layers: range = range(0)) -> Output:
        stream = self._forward(Forest.of(trees), self.start(trees[0].prefix))
        # The stream stops here until logits are asked for, so states alone cost only their own depth.
        wanted = (states for depth, states in zip(range(layers.stop), stream) if depth in layers)
        return Output(self._logits(stream), summarise(trees, wanted, self._device) if layers else None)

    def start(self, prefix: Tokens) -> Past:
        return self._prefixes[prefix] if prefix else []

    def extend(self, past: Past, tokens: Sequence[int]) -> tuple[Tensor, Past]:
        count, cached = len(tokens), len(past[0]) if past else 0
        chain = Forest(
            np.array(tokens), cached + np.arange(count), np.full(count, count), np.array([count - 1])
        )
        longer: Past = []
        [logits] = self._logits(self._forward(chain, past, longer))
        return logits, longer

    def _forward(self, forest: Forest, past: Past, kept: Past | None = None) -> Iterator[Tensor]:
        """The input of each layer, and then the last one's output at the read nodes."""
        tokens, positions, _, read_nodes = (torch.as_tensor(own, device=self._device) for own in forest)
        x = self._embed(tokens)
        cos, sin = (own[0, :, None] for own in self._rotary(x, positions[None]))
        sin[..., : sin.shape[2] // 2] *= -1
        attention = {
            window: Attention(forest, window, self._device, self._head.one_dnn)
            for window in {layer.window for layer in self._layers}
        }
        for depth, layer in enumerate(self._layers):
            yield x
            queries, memory = layer.project(x, cos, sin)
            memory = torch.cat([*past[depth : depth + 1], memory])
            if kept is not None:
                kept.append(memory)
            attended = attention[layer.window](queries, memory)
            if layer is self._layers[-1]:
                x, attended = x[read_nodes], attended[read_nodes]
            x = layer.finish(x, attended)
            if x.is_cpu and len(tokens) > _LONG_PASS:
                release_freed()
        yield x

    def _logits(self, stream: Iterator[Tensor]) -> Iterator[Tensor]:
        for x in stream:  # noqa: B007 (only the last is wanted, and none is kept)
            pass
        for rows in _normed(x, self._norm).split(_ROWS_OF_LOGITS):
            yield self._head(rows)


def _normed(x: Tensor, norm: Any) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], norm.weight, norm.variance_epsilon)
