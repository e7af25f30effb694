"""A context and its continuations as one token tree, so that what they share is computed once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from quadcal.arrays import Ints

Tokens: TypeAlias = tuple[int, ...]


class Readings(NamedTuple):
    """What to read from the model's output: an entry for each token of each continuation."""

    places: Ints  # the place, among the read nodes, of the node that predicts it
    tokens: Ints
    owners: Ints  # the continuation


@dataclass(frozen=True)
class Tree:
    """Nodes are in depth-first order: node j is node i or an ancestor of it when j <= i < ends[j]."""

    prefix: Tokens  # comes before the root, and is shared with other inputs
    tokens: Ints
    depths: Ints
    ends: Ints
    stem: int  # this many leading nodes are the context
    text_end: int  # the last node before the template's cue
    continuations: Sequence[Tokens]
    readings: Readings

    @classmethod
    def build(
        cls, head: Tokens, context: Tokens, continuations: Sequence[Tokens] = (), cue_length: int = 0
    ) -> Self:
        # Most inputs leave the head whole, and then share one copy of it.
        shared = common_length(head, context[:-1])
        stem = len(context) - shared
        tokens, depths, ends, readings = _trie(tuple(continuations))
        return cls(
            head[:shared],
            np.concatenate([context[shared:], tokens]),
            np.concatenate([np.arange(stem), stem + depths]),
            np.concatenate([np.full(stem, stem + len(tokens)), stem + ends]),
            stem,
            max(stem - 1 - cue_length, 0),
            continuations,
            readings,
        )

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def context(self) -> Tokens:
        """All that comes before the continuations."""
        return (*self.prefix, *self.tokens[: self.stem].tolist())

    def read_nodes(self) -> range:
        """The nodes whose next-token distribution is needed."""
        return range(self.stem - 1, len(self))

    def children(self, node: int) -> Iterator[int]:
        child = node + 1
        while child < self.ends[node]:
            yield child
            child = int(self.ends[child])


@dataclass(frozen=True)
class Encoded:
    """One input."""

    trees: list[Tree]  # one tree with a continuation for each word or, for channel scoring, a tree for each
    truncated: bool


class Forest(NamedTuple):
    """Trees with one prefix, laid end to end."""

    tokens: Ints
    positions: Ints  # in the whole prompt
    ends: Ints
    read_nodes: Ints

    @classmethod
    def of(cls, trees: Sequence[Tree]) -> Self:
        starts = np.cumsum([0, *map(len, trees)])
        return cls(
            np.concatenate([tree.tokens for tree in trees]),
            np.concatenate([tree.depths for tree in trees]) + len(trees[0].prefix),
            np.concatenate([start + tree.ends for start, tree in zip(starts, trees)]),
            np.concatenate([start + np.array(tree.read_nodes()) for start, tree in zip(starts, trees)]),
        )


@lru_cache(maxsize=16)
def _trie(continuations: tuple[Tokens, ...]) -> tuple[Ints, Ints, Ints, Readings]:
    """Tokens, depths and ends. A continuation's last token is predicted but never read, so it has no node."""
    tokens: list[int] = []
    depths: list[int] = []
    ends: list[int] = []
    path: list[int] = []
    readings: list[tuple[int, int, int]] = []
    for owner, continuation in sorted(enumerate(continuations), key=lambda pair: pair[1][:-1]):
        del path[common_length([tokens[node] for node in path], continuation[:-1]) :]
        for token in continuation[len(path) : -1]:
            depths.append(len(path))
            path.append(len(tokens))
            tokens.append(token)
            ends.append(0)
        for node in path:
            ends[node] = len(tokens)
        readings += [(node + 1, token, owner) for node, token in zip([-1, *path], continuation)]
    nodes = np.array([tokens, depths, ends], dtype=int)
    return nodes[0], nodes[1], nodes[2], Readings(*np.array(sorted(readings), dtype=int).reshape(-1, 3).T)


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    shorter = min(len(first), len(second))
    if first[:shorter] == second[:shorter]:
        return shorter
    return next((index for index in range(shorter) if first[index] != second[index]), shorter)
