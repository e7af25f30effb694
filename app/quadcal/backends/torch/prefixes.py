"""Caches the model's state after each prompt's instruction and demonstrations, across requests."""

from collections.abc import Callable
from typing import Any

import torch
from cachetools import LRUCache

from quadcal import metrics
from quadcal.scoring.scheduler import Pausable
from quadcal.scoring.tree import Tokens


class PrefixCache:
    """Caches states by prefix. It evicts the least recently used beyond `max_bytes`, but never the latest."""

    def __init__(self, compute: Callable[[Tokens, int], Pausable[Any]], max_bytes: int) -> None:
        self._compute = compute
        budget = max(max_bytes, 1)  # A state that is larger than the whole budget stays alone.
        self._states: LRUCache[Tokens, Any] = LRUCache(budget, lambda state: min(_bytes(state), budget))

    def uncached(self, prefix: Tokens) -> int:
        """Return how many tokens `get` would have to compute."""
        return 0 if prefix in self._states else len(prefix)

    def get(self, prefix: Tokens, size: int) -> Pausable[Any]:
        """Return the state after `prefix`, computing it `size` tokens at a time if it is not cached."""
        metrics.CACHE.labels("prefix", "hit" if prefix in self._states else "miss").inc()
        if prefix not in self._states:
            self._states[prefix] = yield from self._compute(prefix, size)
        return self._states[prefix]


def _bytes(value: Any) -> int:
    if isinstance(value, torch.Tensor):
        return value.nbytes
    if hasattr(value, "layers"):  # This is a transformers cache.
        value = [vars(layer) for layer in value.layers]
    if isinstance(value, dict):
        value = list(value.values())
    return sum(map(_bytes, value)) if isinstance(value, list | tuple) else 0
