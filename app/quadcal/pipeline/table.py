"""Defines the table of features, which spares a model the inputs that it has read before."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from quadcal.arrays import Bools, Floats


class Chunk(NamedTuple):
    """Holds the values of some keys, each with a row for every one of these inputs."""

    digests: Sequence[str]
    values: dict[str, Floats]


class FeatureTable:
    """Holds features by key and input. A key stands for a block of one source, as one task reads it."""

    def __init__(self, load: Callable[[str, Collection[str]], list[Chunk]] = lambda *_: []) -> None:
        self.chunks: list[Chunk] = []
        self.unsaved: list[Chunk] = []
        self._load = load

    def add(self, chunk: Chunk) -> None:
        self.chunks.append(chunk)
        self.unsaved.append(chunk)

    def get(self, key: str, digests: Sequence[str]) -> tuple[Bools, Floats] | None:
        """Return a mask of the inputs that have a value, and the values with zeros for the others."""
        held = [chunk for chunk in self.chunks if key in chunk.values]
        if missing := set(digests).difference(*(chunk.digests for chunk in held)):
            self.chunks += (loaded := self._load(key, missing))
            held += loaded
        places = {digest: place for place, digest in enumerate(dict.fromkeys(digests))}
        found, values = np.zeros(len(places), bool), None
        for chunk in held:
            targets, own = np.array([places.get(each, -1) for each in chunk.digests], int), chunk.values[key]
            if (wanted := targets >= 0).any():
                values = np.zeros((len(places), *own.shape[1:]), own.dtype) if values is None else values
                if own.shape[1:] == values.shape[1:]:
                    values[targets[wanted]], found[targets[wanted]] = own[wanted], True
        order = [places[digest] for digest in digests] if len(places) < len(digests) else slice(None)
        return None if values is None else (found[order], values[order])
