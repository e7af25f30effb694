"""Three ways to run token trees through a model, from the fastest to the one that is always right."""

import copy
import inspect
from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from transformers import DynamicCache

from quadcal.backends.torch.prefixes import PrefixCache
from quadcal.backends.torch.states import upper_layers
from quadcal.scoring.tree import Tokens, Tree


class Output(NamedTuple):
    logits: Tensor  # at the positions asked for
    layers: Tensor | None  # the upper layers' states at every new token, if asked for


class Passes(Protocol):
    name: str

    def run(self, trees: Sequence[Tree], states: bool = False) -> list[Output]:
        """For each tree, the logits at its `read_nodes`, and states from its root on. They share a prefix."""


def _forward(
    model: Any, tokens: Sequence[int], keep: Sequence[int], states: bool = False, **arguments: Any
) -> tuple[Output, Any]:
    """The output and the cache. The model's own head is used, as it may cap or scale the logits."""
    ids = torch.tensor([tokens], device=model.device)
    positions = torch.tensor(keep, dtype=torch.long, device=model.device)
    if selective := "logits_to_keep" in inspect.signature(model.forward).parameters:
        arguments["logits_to_keep"] = positions
    output = model(ids, output_hidden_states=states, **arguments)
    logits = output.logits[0] if selective else output.logits[0, positions]
    return Output(logits, upper_layers(output.hidden_states) if states else None), output.get("cache")


class PackedPasses:
    """Many trees in one row behind a cached prefix. A mask lets each token see only its ancestors."""

    name = "packed"

    def __init__(self, model: Any) -> None:
        self._model = model
        config = model.config.get_text_config(decoder=True)
        window = getattr(config, "sliding_window", None)
        types = getattr(config, "layer_types", None) or ["sliding_attention" if window else "full_attention"]
        self._windows = {kind: window if kind == "sliding_attention" else None for kind in types}
        # A short check at start-up cannot see a window that the mask does not model.
        unmodelled = any(getattr(config, key, None) for key in ("attention_chunk_size", "window_size"))
        if unmodelled or not set(types) <= {"full_attention", "sliding_attention"}:
            raise NotImplementedError("some layers are not plain attention")
        self._prefixes = PrefixCache(self._read_prefix)

    def run(self, trees: Sequence[Tree], states: bool = False) -> list[Output]:
        cached = len(trees[0].prefix)
        tokens: list[int] = []
        depths: list[int] = []
        ends: list[int] = []
        keep: list[int] = []
        for tree in trees:
            ends += [len(tokens) + end for end in tree.ends]
            keep += [len(tokens) + node for node in tree.read_nodes()]
            tokens += tree.tokens
            depths += tree.depths
        device = self._model.device
        positions = torch.tensor(depths, device=device) + cached
        # A pass rebinds each layer's tensors without writing into them, so shallow copies protect the prefix.
        cache = copy.copy(self._prefixes[trees[0].prefix])
        cache.layers = [copy.copy(layer) for layer in cache.layers]
        mask = self._mask(positions, torch.tensor(ends, device=device), cached)
        arguments = {
            "attention_mask": mask,
            "position_ids": positions[None],
            "cache": cache,
            "use_cache": True,
        }
        (logits, layers), _ = _forward(self._model, tokens, keep, states, **arguments)
        own_logits = logits.split([len(tree.read_nodes()) for tree in trees])
        own_layers = repeat(None) if layers is None else layers.split([len(tree) for tree in trees], dim=1)
        return list(map(Output, own_logits, own_layers))

    def _read_prefix(self, prefix: Tokens) -> Any:
        # Built without the config, the cache keeps every key even for sliding layers, as the mask expects.
        cache = DynamicCache()
        if prefix:
            _forward(self._model, prefix, [len(prefix) - 1], cache=cache, use_cache=True)
        return cache

    def _mask(self, positions: Tensor, ends: Tensor, cached: int) -> Tensor | dict[str, Tensor]:
        node = torch.arange(len(ends), device=ends.device)
        ancestors = (node[None] <= node[:, None]) & (node[:, None] < ends[None])
        visible = torch.cat([ancestors.new_ones(len(node), cached), ancestors], dim=1)
        key_positions = torch.cat([torch.arange(cached, device=ends.device), positions])
        dtype = self._model.dtype
        masks = {}
        for kind, window in self._windows.items():
            seen = visible & (key_positions[None] > positions[:, None] - window) if window else visible
            additive = torch.zeros_like(seen, dtype=dtype).masked_fill_(~seen, torch.finfo(dtype).min)
            masks[kind] = additive[None, None]
        return masks if len(masks) > 1 else masks.popitem()[1]


class PlainPasses:
    """One input at a time, each branch read from the first token. Its past is the tokens so far."""

    name = "plain"

    def __init__(self, model: Any) -> None:
        self._model = model

    def start(self, prefix: Tokens) -> Any:
        return prefix

    def extend(
        self, past: Any, tokens: Sequence[int], keep: Sequence[int], states: bool = False
    ) -> tuple[Output, Any]:
        """The output for `tokens`, and the past after them. `past` is left as it was."""
        whole = (*past, *tokens)
        (logits, layers), _ = _forward(
            self._model, whole, [len(past) + i for i in keep], states, use_cache=False
        )
        return Output(logits, None if layers is None else layers[:, len(past) :]), whole

    def run(self, trees: Sequence[Tree], states: bool = False) -> list[Output]:
        return [self._walk(tree, states) for tree in trees]

    def _walk(self, tree: Tree, states: bool) -> Output:
        pieces = []
        pending = [(0, self.start(tree.prefix))]
        while pending:
            first, past = pending.pop()
            last = first
            while len(children := list(tree.children(last))) == 1:
                last += 1
            keep = range(max(tree.stem - 1 - first, 0), last - first + 1)
            output, past = self.extend(past, tree.tokens[first : last + 1], keep, states and first == 0)
            pieces.append(output)
            pending += [(child, past) for child in reversed(children)]
        return Output(torch.cat([piece.logits for piece in pieces]), pieces[0].layers)


class ForkedPasses(PlainPasses):
    """One input at a time, each branch on a copy of the model's own cache: sound for recurrent layers."""

    name = "forked"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._prefixes = PrefixCache(lambda prefix: self.extend(None, prefix, [len(prefix) - 1])[1])

    def start(self, prefix: Tokens) -> Any:
        return self._prefixes[prefix] if prefix else None

    def extend(
        self, past: Any, tokens: Sequence[int], keep: Sequence[int], states: bool = False
    ) -> tuple[Output, Any]:
        return _forward(self._model, tokens, keep, states, cache=copy.deepcopy(past), use_cache=True)
