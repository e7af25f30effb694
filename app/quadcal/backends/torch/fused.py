"""Implements a forward pass for the Llama family that does only the work that scoring needs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from quadcal.backends.torch.attention import Attention
from quadcal.backends.torch.masks import windows
from quadcal.backends.torch.memory import release_freed
from quadcal.backends.torch.passes import Reader
from quadcal.backends.torch.prefixes import PrefixCache
from quadcal.backends.torch.projections import Projection
from quadcal.backends.torch.states import Pooling, summarise
from quadcal.scoring.scheduler import Pausable
from quadcal.scoring.tree import Forest, Tokens, Tree

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")

# Each layer has a tensor of shape (tokens, 2 x key heads, head width), with the keys before the values.
Past: TypeAlias = list[Tensor]

_ROWS_OF_LOGITS = 256
_LONG_PASS_TOKENS = 2048


class _Layer:
    def __init__(self, layer: Any, window: int | None, projection: type[Projection]) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.window = window
        self._width = attention.head_dim
        self._heads = attention.q_proj.out_features // self._width
        self._key_heads = attention.k_proj.out_features // self._width
        self._norms = layer.input_layernorm, layer.post_attention_layernorm
        self._head_norms = (attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else ()
        self._qkv = projection([attention.q_proj, attention.k_proj, attention.v_proj])
        self._out, self._gate, self._up, self._down = (
            projection([linear]) for linear in (attention.o_proj, mlp.gate_proj, mlp.up_proj, mlp.down_proj)
        )

    def project(self, x: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        """Return the queries, and one tensor of the keys and the values."""
        heads = self._qkv(_rms_norm(x, self._norms[0])).unflatten(1, (-1, self._width))
        rotated = heads[:, : self._heads + self._key_heads]
        for part, norm in zip(rotated.split([self._heads, self._key_heads], dim=1), self._head_norms):
            part.copy_(_rms_norm(part, norm))
        swapped = rotated.roll(self._width // 2, dims=2)
        rotated.mul_(cos).addcmul_(swapped, sin)
        return heads[:, : self._heads], heads[:, self._heads :]

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        """Apply the attention's output projection and the MLP, each with its residual connection."""
        x = self._out.plus(attended, x)
        normed = _rms_norm(x, self._norms[1])
        return self._down.plus(self._up.times(normed, self._gate.silu(normed)), x)


@dataclass
class _Span:
    """Holds consecutive nodes of a forest on their way through the layers."""

    nodes: range
    x: Tensor  # This is the next layer's input.
    cos: Tensor
    sin: Tensor
    read_nodes: Tensor
    attention: dict[int | None, Attention]
    pooling: Pooling | None
    pooled: list[Tensor] = field(default_factory=list)


class FusedPasses:
    """Packs trees as `PackedPasses` does, at a cost that is linear in the batch size and not quadratic.

    A long text goes through one layer at a time, span by span. So it needs the keys and values of only one
    layer, where running each span through the whole model would keep those of all layers.
    """

    name = "fused"

    def __init__(self, model: Any, cache_bytes: int, projection: type[Projection] = Projection) -> None:
        if model.config.model_type not in FAMILIES:
            raise NotImplementedError("it is not of the Llama family")
        config, body = model.config, model.model
        linears = [part for name, part in body.named_modules() if name.endswith("_proj")]
        # compressed-tensors keeps the class of a layer, and changes what it computes.
        quantised = any(type(x) is not nn.Linear or hasattr(x, "quantization_scheme") for x in linears)
        if config.hidden_act != "silu" or quantised:
            raise NotImplementedError("it is quantised, or its activation is not SiLU")
        window_by_type = windows(config)
        layer_types = getattr(config, "layer_types", None) or list(window_by_type) * len(body.layers)
        self._device = model.device
        self._embed, self._rotary, self._norm = body.embed_tokens, body.rotary_emb, body.norm
        layer_windows = [window_by_type[name] for name in layer_types]
        self._layers = [
            _Layer(layer, window, projection) for layer, window in zip(body.layers, layer_windows)
        ]
        self._head = projection([model.lm_head])
        self._prefixes = PrefixCache(self._compute_prefix, cache_bytes)

    def run(
        self, trees: Sequence[Tree], size: int, read: Reader | None, layers: range = range(0)
    ) -> Pausable[Tensor | None]:
        past = yield from self.start(trees[0].prefix, size)
        spans = self._split(Forest.of(trees), size, trees if layers else ())
        # States alone cost only their own depth.
        for depth in range(len(self._layers) if read else layers.stop):
            for span in spans:
                if span.pooling and depth in layers:
                    span.pooled.append(span.pooling(span.x))
            if read or depth < layers[-1]:
                yield from self._run_layer(depth, spans, past)
        if read:
            yield from self._read_logits(spans, read)
        return summarise([torch.stack(span.pooled) for span in spans]) if layers else None

    def uncached(self, prefix: Tokens) -> int:
        return self._prefixes.uncached(prefix)

    def start(self, prefix: Tokens, size: int) -> Pausable[Past]:
        return (yield from self._prefixes.get(prefix, size)) if prefix else []

    def extend(self, past: Past, tokens: Sequence[int], size: int) -> Pausable[tuple[Tensor, Past]]:
        count, cached = len(tokens), len(past[0]) if past else 0
        positions = cached + np.arange(count)
        chain = Forest(np.array(tokens), positions, np.full(count, count), np.array([count - 1]))
        spans, new_past = self._split(chain, size), []
        for depth in range(len(self._layers)):
            new_past.append((yield from self._run_layer(depth, spans, past)))
        logits: list[Tensor] = []
        yield from self._read_logits(spans, logits.append)
        return logits[0], new_past

    def _compute_prefix(self, prefix: Tokens, size: int) -> Pausable[Past]:
        return (yield from self.extend([], prefix, size))[1]

    def _split(self, forest: Forest, size: int, pooled_trees: Sequence[Tree] = ()) -> list[_Span]:
        """Embed the forest's nodes, in spans of at most `size`."""
        spans, device = [], self._device
        for start in range(0, len(forest.tokens), size):
            nodes = range(start, min(start + size, len(forest.tokens)))
            arrays = forest.tokens[nodes], forest.positions[nodes], forest.read_within(nodes)
            tokens, positions, read_nodes = (torch.as_tensor(array, device=device) for array in arrays)
            x = self._embed(tokens)
            cos, sin = (array[0, :, None] for array in self._rotary(x, positions[None]))
            sin[..., : sin.shape[2] // 2] *= -1
            attention = {
                window: Attention(forest, nodes, window, device)
                for window in {layer.window for layer in self._layers}
            }
            pooling = Pooling(pooled_trees, nodes, device) if pooled_trees else None
            spans.append(_Span(nodes, x, cos, sin, read_nodes, attention, pooling))
        return spans

    def _run_layer(self, depth: int, spans: list[_Span], past: Past) -> Pausable[Tensor]:
        """Advance the spans by one layer, and return its keys and values.

        The last layer's output is computed only at the read nodes.
        """
        layer, projected = self._layers[depth], []
        for span in spans:
            projected.append(layer.project(span.x, span.cos, span.sin))
            yield
        kv = torch.cat([*past[depth : depth + 1], *(new for _, new in projected)])
        # The last span sees the most keys. With it first, each span fits in the memory just freed.
        for span in reversed(spans):
            queries, _ = projected.pop()
            if layer is not self._layers[-1]:
                span.x = layer.finish(span.x, span.attention[layer.window](queries, kv))
            elif len(span.read_nodes):
                attended = span.attention[layer.window](queries, kv)
                span.x = layer.finish(span.x[span.read_nodes], attended[span.read_nodes])
            yield
        if kv.is_cpu and spans[-1].nodes.stop > _LONG_PASS_TOKENS:
            release_freed()  # The holes that a long pass leaves in the heap would outgrow its own tensors.
        return kv

    def _read_logits(self, spans: list[_Span], read: Reader) -> Pausable[None]:
        for span in spans:
            if len(span.read_nodes):
                for rows in _rms_norm(span.x, self._norm).split(_ROWS_OF_LOGITS):
                    read(self._head(rows))
                    yield


def _rms_norm(x: Tensor, norm: Any) -> Tensor:
    if not x.is_cpu:
        return functional.rms_norm(x, x.shape[-1:], norm.weight, norm.variance_epsilon)
    # On a CPU, torch's own function makes several copies of `x` in float32.
    squares = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32).square_()
    scales = squares.div_(x.shape[-1]).add_(norm.variance_epsilon).rsqrt_()
    return (x * scales.to(x.dtype)).mul_(norm.weight)
