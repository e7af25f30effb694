"""Which keys each token of a forest sees: the prefix and its own ancestors, within any sliding window."""

from typing import Any

import numpy as np

from quadcal.arrays import Bools, Ints
from quadcal.scoring.tree import Forest


def windows(config: Any) -> dict[str, int | None]:
    """The window of each kind of layer."""
    # A Llama converted from a Mistral may keep the key, which its layers ignore.
    window = None if config.model_type == "llama" else getattr(config, "sliding_window", None)
    kinds = getattr(config, "layer_types", None) or ["sliding_attention" if window else "full_attention"]
    # A short check at start-up cannot see a window that the mask does not model.
    unmodelled = any(getattr(config, key, None) for key in ("attention_chunk_size", "window_size"))
    if unmodelled or not set(kinds) <= {"full_attention", "sliding_attention"}:
        raise NotImplementedError("some layers are not plain attention")
    return {kind: window if kind == "sliding_attention" else None for kind in kinds}


def visible(forest: Forest, start: int, stop: int, window: int | None) -> tuple[Ints, Bools]:
    """The keys that the nodes from `start` to `stop` may see, counted from the prefix's first, and a mask."""
    cached = int(forest.positions[0])
    # In depth-first order, an earlier node is an ancestor of one of these only if it is one of the first.
    nodes = np.concatenate([np.flatnonzero(forest.ends[:start] > start), np.arange(start, stop)])
    queries = np.arange(start, stop)[:, None]
    seen = np.ones((stop - start, cached + len(nodes)), dtype=bool)
    seen[:, cached:] = (nodes <= queries) & (queries < forest.ends[nodes])
    if window:
        seen &= (
            np.concatenate([np.arange(cached), forest.positions[nodes]]) > forest.positions[queries] - window
        )
    return np.concatenate([np.arange(cached), cached + nodes]), seen
