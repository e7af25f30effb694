"""A context and its continuations as one token tree, so that what they share is computed once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

Tokens: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class Tree:
    """Nodes are in depth-first order: node j is node i or an ancestor of it when j <= i < ends[j]."""

    prefix: Tokens  # comes before the root, and is shared with other inputs
    tokens: list[int]
    depths: list[int]
    ends: list[int]
    stem: int  # this many leading nodes are the context
    text_end: int  # the last node before the template's cue
    continuations: Sequence[Tokens]
    predictors: list[list[int]]  # for each continuation, the node that predicts each of its tokens

    @classmethod
    def build(
        cls, head: Tokens, context: Tokens, continuations: Sequence[Tokens] = (), cue_length: int = 0
    ) -> "Tree":
        shared = common_length(head, context[:-1])
        tokens = list(context[shared:])
        stem = len(tokens)
        parents = list(range(-1, stem - 1))
        depths = list(range(stem))
        # A continuation's last token is predicted but never read, so it needs no node.
        nodes: dict[Tokens, int] = {(): stem - 1}
        for path in sorted({tail[:length] for tail in continuations for length in range(1, len(tail))}):
            nodes[path] = len(tokens)
            tokens.append(path[-1])
            parents.append(nodes[path[:-1]])
            depths.append(stem + len(path) - 1)
        ends = list(range(1, len(tokens) + 1))
        for node in range(len(tokens) - 1, 0, -1):
            ends[parents[node]] = max(ends[parents[node]], ends[node])
        predictors = [[nodes[tail[:length]] for length in range(len(tail))] for tail in continuations]
        return cls(
            context[:shared],
            tokens,
            depths,
            ends,
            stem,
            max(stem - 1 - cue_length, 0),
            continuations,
            predictors,
        )

    def __len__(self) -> int:
        return len(self.tokens)

    def read_nodes(self) -> range:
        """The nodes whose next-token distribution is needed."""
        return range(self.stem - 1, len(self))

    def children(self, node: int) -> Iterator[int]:
        child = node + 1
        while child < self.ends[node]:
            yield child
            child = self.ends[child]


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    shorter = min(len(first), len(second))
    return next((index for index in range(shorter) if first[index] != second[index]), shorter)


def batches(trees: Sequence[Tree], max_tokens: int) -> Iterator[list[int]]:
    """Indices of trees that share a prefix and fit the budget together. A larger tree goes alone."""
    waiting: dict[Tokens, list[int]] = {}
    for index in sorted(range(len(trees)), key=lambda index: len(trees[index])):
        waiting.setdefault(trees[index].prefix, []).append(index)
    for indices in waiting.values():
        while indices:
            batch = [indices.pop()]
            room = max_tokens - len(trees[batch[0]])
            # The longest first, then the shortest to fill the gap.
            for end in (-1, 0):
                while indices and len(trees[indices[end]]) <= room:
                    batch.append(indices.pop(end))
                    room -= len(trees[batch[-1]])
            yield batch
