"""Three ways to run token trees through transformers, from the fastest to the one that is always right."""

import copy
import inspect
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from transformers import DynamicCache

from quadcal.backends.torch.masks import visible, windows
from quadcal.backends.torch.prefixes import PrefixCache
from quadcal.backends.torch.states import summarise
from quadcal.scoring.tree import Forest, Tokens, Tree


class Output(NamedTuple):
    logits: Iterable[Tensor]  # at each tree's read nodes in turn, in pieces that may be computed on demand
    states: Tensor | None


class Passes(Protocol):
    name: str

    def run(self, trees: Sequence[Tree], layers: range = range(0)) -> Output:
        """The trees share a prefix. States are summarised over `layers`, if there are any."""


class Stepper(Protocol):
    """Decodes a token at a time."""

    def start(self, prefix: Tokens) -> Any:
        """The past after `prefix`."""

    def extend(self, past: Any, tokens: Sequence[int]) -> tuple[Tensor, Any]:
        """The logits after `tokens`, and the past after them. `past` is left as it was."""


class _Pass(NamedTuple):
    logits: Tensor
    layers: list[Tensor]  # each (tokens, width)
    past: Any


def _forward(model: Any, tokens: Any, keep: Any, layers: range, **arguments: Any) -> _Pass:
    """The model's own head is used, as it may cap or scale the logits."""
    ids, positions = (torch.as_tensor(own, dtype=torch.long, device=model.device) for own in (tokens, keep))
    if selective := "logits_to_keep" in inspect.signature(model.forward).parameters:
        arguments["logits_to_keep"] = positions
    output = model(ids[None], output_hidden_states=bool(layers), **arguments)
    logits = output.logits[0] if selective else output.logits[0, positions]
    return _Pass(logits, [output.hidden_states[layer][0] for layer in layers], output.get("cache"))


class PackedPasses:
    """Many trees in one row behind a cached prefix. A mask lets each token see only its ancestors."""

    name = "packed"

    def __init__(self, model: Any, cache_bytes: int) -> None:
        self._model = model
        self._windows = windows(model.config.get_text_config(decoder=True))
        self._prefixes = PrefixCache(self._read_prefix, cache_bytes)

    def run(self, trees: Sequence[Tree], layers: range = range(0)) -> Output:
        forest, device = Forest.of(trees), self._model.device
        # A pass rebinds each layer's tensors without writing into them, so shallow copies protect the prefix.
        cache = copy.copy(self._prefixes[trees[0].prefix])
        cache.layers = [copy.copy(layer) for layer in cache.layers]
        masks = {kind: self._mask(forest, window) for kind, window in self._windows.items()}
        done = _forward(
            self._model,
            forest.tokens,
            forest.read_nodes,
            layers,
            attention_mask=masks if len(masks) > 1 else masks.popitem()[1],
            position_ids=torch.as_tensor(forest.positions, device=device)[None],
            cache=cache,
            use_cache=True,
        )
        return Output([done.logits], summarise(trees, done.layers, device) if layers else None)

    def _read_prefix(self, prefix: Tokens) -> Any:
        # Built without the config, the cache keeps every key even for sliding layers, as the mask expects.
        cache = DynamicCache()
        if prefix:
            _forward(self._model, prefix, [len(prefix) - 1], range(0), cache=cache, use_cache=True)
        return cache

    def _mask(self, forest: Forest, window: int | None) -> Tensor:
        seen = torch.as_tensor(visible(forest, 0, len(forest.tokens), window)[1], device=self._model.device)
        dtype = self._model.dtype
        return torch.zeros_like(seen, dtype=dtype).masked_fill_(~seen, torch.finfo(dtype).min)[None, None]


class PlainPasses:
    """One input at a time, each branch read from the first token. Its past is the tokens so far."""

    name = "plain"

    def __init__(self, model: Any) -> None:
        self._model = model

    def start(self, prefix: Tokens) -> Any:
        return prefix

    def extend(self, past: Any, tokens: Sequence[int]) -> tuple[Tensor, Any]:
        done = self._pass(past, tokens, [len(tokens) - 1], range(0))
        return done.logits, done.past

    def run(self, trees: Sequence[Tree], layers: range = range(0)) -> Output:
        logits, states = [], []
        for tree in trees:
            pending = [(0, self.start(tree.prefix))]
            while pending:
                first, past = pending.pop()
                last = first
                while len(children := list(tree.children(last))) == 1:
                    last += 1
                keep = range(max(tree.stem - 1 - first, 0), last - first + 1)
                done = self._pass(
                    past, tree.tokens[first : last + 1].tolist(), keep, range(0) if first else layers
                )
                logits.append(done.logits)
                states += [summarise([tree], done.layers, self._model.device)] if done.layers else []
                pending += [(child, done.past) for child in reversed(children)]
        return Output(logits, torch.cat(states) if layers else None)

    def _pass(self, past: Any, tokens: Sequence[int], keep: Sequence[int], layers: range) -> _Pass:
        whole = (*past, *tokens)
        done = _forward(self._model, whole, [len(past) + i for i in keep], layers, use_cache=False)
        return _Pass(done.logits, [states[len(past) :] for states in done.layers], whole)


class ForkedPasses(PlainPasses):
    """One input at a time, each branch on a copy of the model's own cache: sound for recurrent layers."""

    name = "forked"

    def __init__(self, model: Any, cache_bytes: int) -> None:
        super().__init__(model)
        self._prefixes = PrefixCache(lambda prefix: self.extend(None, prefix)[1], cache_bytes)

    def start(self, prefix: Tokens) -> Any:
        return self._prefixes[prefix] if prefix else None

    def _pass(self, past: Any, tokens: Sequence[int], keep: Sequence[int], layers: range) -> _Pass:
        return _forward(self._model, tokens, keep, layers, cache=copy.deepcopy(past), use_cache=True)
