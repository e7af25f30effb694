"""Runs token trees through transformers in three ways, from the fastest to the one that always works."""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from quadcal.backends.torch.masks import visible, windows
from quadcal.backends.torch.prefixes import PrefixCache
from quadcal.backends.torch.states import Pooling, summarise
from quadcal.scoring.scheduler import Pausable
from quadcal.scoring.tree import Forest, Tokens, Tree

# A reader is given the logits at each tree's read nodes in turn, in chunks, so that they are never all kept.
Reader: TypeAlias = Callable[[Tensor], None]

# A token costs about as much again for each of this many tokens that it attends to.
_KEYS_PER_DOUBLING = 4096
# transformers starts each scan of these models from nothing. In 16 bits, the error can pass for rounding.
_FORGETFUL = ("falcon_mamba", "jamba", "mamba", "zamba")


class Passes(Protocol):
    """Runs the model's forward pass over token trees, about `size` tokens at a time."""

    name: str

    def run(
        self, trees: Sequence[Tree], size: int, read: Reader | None, layers: range = range(0)
    ) -> Pausable[Tensor | None]:
        """Run trees that share a prefix, and return their hidden states summarised over `layers`, if any."""

    def uncached(self, prefix: Tokens) -> int:
        """Return how many tokens of the prefix a run would have to compute."""


class Stepper(Protocol):
    """Decodes one token at a time."""

    def start(self, prefix: Tokens, size: int) -> Pausable[Any]:
        """Return the model's state after `prefix`."""

    def extend(self, past: Any, tokens: Sequence[int], size: int) -> Pausable[tuple[Tensor, Any]]:
        """Return the logits and the model's state after `tokens`. `past` is not modified."""


class _PassResult(NamedTuple):
    logits: Tensor
    layers: list[Tensor]  # each (tokens, width)
    past: Any


def _forward(model: Any, tokens: Any, keep: Sequence[int], layers: range, **arguments: Any) -> _PassResult:
    """Run the model once. Its own output head is used, as that may cap or scale the logits."""
    # Not every architecture can compute logits at no position at all.
    ids, positions = (
        torch.as_tensor(x, dtype=torch.long, device=model.device) for x in (tokens, keep or [0])
    )
    if selective := "logits_to_keep" in inspect.signature(model.forward).parameters:
        arguments["logits_to_keep"] = positions
    output = model(ids[None], output_hidden_states=bool(layers), **arguments)
    logits = output.logits[0] if selective else output.logits[0, positions]
    states = [output.hidden_states[layer][0] for layer in layers]
    return _PassResult(logits[: len(keep)], states, output.get("cache"))


def _spans(nodes: range, size: int) -> Iterator[range]:
    """Split nodes into runs of at most `size`. Later runs are shorter, so that all take about as long."""
    start = nodes.start
    while start < nodes.stop:
        length = max(size // (1 + (start - nodes.start) // _KEYS_PER_DOUBLING), 1)
        yield range(start, min(start + length, nodes.stop))
        start += length


class PackedPasses:
    """Packs many trees into one row after a cached prefix. A mask lets each token see only its ancestors."""

    name = "packed"

    def __init__(self, model: Any, cache_bytes: int) -> None:
        self._model = model
        self._windows = windows(model.config.get_text_config(decoder=True))
        self._prefixes = PrefixCache(self._compute_prefix, cache_bytes)

    def run(
        self, trees: Sequence[Tree], size: int, read: Reader | None, layers: range = range(0)
    ) -> Pausable[Tensor | None]:
        forest, device = Forest.of(trees), self._model.device
        # A pass rebinds each layer's tensors without writing into them, so shallow copies protect the prefix.
        cache = copy.copy((yield from self._prefixes.get(trees[0].prefix, size)))
        cache.layers = [copy.copy(layer) for layer in cache.layers]
        pooled = []
        for span in _spans(range(len(forest.tokens)), size):
            masks = {name: self._mask(forest, span, window) for name, window in self._windows.items()}
            result = _forward(
                self._model,
                forest.tokens[span],
                forest.read_within(span).tolist(),
                layers,
                attention_mask=masks if len(masks) > 1 else masks.popitem()[1],
                position_ids=torch.as_tensor(forest.positions[span], device=device)[None],
                cache=cache,
                use_cache=True,
            )
            if read and len(result.logits):
                read(result.logits)
            if layers:
                pooled.append(Pooling(trees, span, device).of_layers(result.layers))
            yield
        return summarise(pooled) if layers else None

    def uncached(self, prefix: Tokens) -> int:
        return self._prefixes.uncached(prefix)

    def _compute_prefix(self, prefix: Tokens, size: int) -> Pausable[Any]:
        # Built without the config, the cache keeps every key even for sliding layers, as the mask expects.
        cache = DynamicCache()
        for span in _spans(range(len(prefix)), size):
            _forward(self._model, prefix[span.start : span.stop], [], range(0), cache=cache, use_cache=True)
            yield
        return cache

    def _mask(self, forest: Forest, span: range, window: int | None) -> Tensor:
        keys, seen = visible(forest, span.start, span.stop, window)
        # The cache also holds the earlier nodes that are not ancestors.
        hidden = np.ones((len(span), keys[-1] + 1), dtype=bool)
        hidden[:, keys] = ~seen
        mask, dtype = torch.as_tensor(hidden, device=self._model.device), self._model.dtype
        return torch.zeros_like(mask, dtype=dtype).masked_fill_(mask, torch.finfo(dtype).min)[None, None]


class PlainPasses:
    """Runs one input at a time, and each branch from the first token. Its state is the tokens so far.

    With no cache to resume from, it can pause only between branches.
    """

    name = "plain"

    def __init__(self, model: Any) -> None:
        self._model = model

    def start(self, prefix: Tokens, size: int) -> Pausable[Any]:
        yield
        return prefix

    def extend(self, past: Any, tokens: Sequence[int], size: int) -> Pausable[tuple[Tensor, Any]]:
        for span in self._spans(range(len(tokens)), size):
            result = self._pass(
                past, tokens[span.start : span.stop], [len(span) - 1], range(0), span.start > 0
            )
            past = result.past
            yield
        return result.logits, past

    def run(
        self, trees: Sequence[Tree], size: int, read: Reader | None, layers: range = range(0)
    ) -> Pausable[Tensor | None]:
        states = []
        for tree in trees:
            pending, pooled = [(0, (yield from self.start(tree.prefix, size)))], []
            while pending:
                first, past = pending.pop()
                last = first
                while len(children := list(tree.children(last))) == 1:
                    last += 1
                for span in self._spans(range(first, last + 1), size):
                    keep = range(max(tree.stem - 1 - span.start, 0), len(span))
                    wanted = layers if span.start < tree.stem else range(0)
                    result = self._pass(past, tree.tokens[span].tolist(), keep, wanted, span.start > first)
                    past = result.past
                    if read and keep:
                        read(result.logits)
                    if wanted:
                        pooled.append(Pooling([tree], span, self._model.device).of_layers(result.layers))
                    yield
                pending += [(child, past) for child in reversed(children)]
            states += [summarise(pooled)] if layers else []
        return torch.cat(states) if layers else None

    def uncached(self, prefix: Tokens) -> int:
        return len(prefix)

    def _spans(self, nodes: range, size: int) -> Iterator[range]:
        yield nodes

    def _pass(
        self, past: Any, tokens: Sequence[int], keep: Sequence[int], layers: range, owned: bool
    ) -> _PassResult:
        """Run `tokens` after `past`, which may be modified only if it is `owned`."""
        whole = (*past, *tokens)
        result = _forward(self._model, whole, [len(past) + i for i in keep], layers, use_cache=False)
        return _PassResult(result.logits, [states[len(past) :] for states in result.layers], whole)


class ForkedPasses(PlainPasses):
    """Runs one input at a time, and each branch on a copy of the model's cache.

    This is correct for recurrent layers too.
    """

    name = "forked"

    def __init__(self, model: Any, cache_bytes: int) -> None:
        if model.config.model_type in _FORGETFUL:
            raise NotImplementedError("its layers ignore their cached state when given several tokens")
        super().__init__(model)
        self._prefixes = PrefixCache(self._compute_prefix, cache_bytes)

    def start(self, prefix: Tokens, size: int) -> Pausable[Any]:
        return (yield from self._prefixes.get(prefix, size)) if prefix else None

    def uncached(self, prefix: Tokens) -> int:
        return self._prefixes.uncached(prefix)

    def _compute_prefix(self, prefix: Tokens, size: int) -> Pausable[Any]:
        return (yield from self.extend(None, prefix, size))[1]

    def _spans(self, nodes: range, size: int) -> Iterator[range]:
        return _spans(nodes, size)

    def _pass(
        self, past: Any, tokens: Sequence[int], keep: Sequence[int], layers: range, owned: bool
    ) -> _PassResult:
        cache = past if owned else copy.deepcopy(past)
        return _forward(self._model, tokens, keep, layers, cache=cache, use_cache=True)
