"""Defines the base class of helper models, which turn a text or a pair of texts into one vector."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quadcal.arrays import Bools, Floats
from quadcal.backends.torch.projections import prepare_linears
from quadcal.scoring.base import ModelIdentity
from quadcal.task.text import head

# A model reads at most this many tokens, unless its own configuration names a length.
MAX_TOKENS = 512
_CHARS_PER_TOKEN = 32
# A token takes this much room in a batch. On a CPU, a larger batch would lose more to padding than it gains.
_TOKEN_SIZE = 0.7
_LIKELY_TOKEN = re.compile(r"[a-zA-Z]{1,9}|\S")


class HelperModel(ABC):
    """Holds a loaded helper model. It is not thread-safe."""

    # This is true of a sentence encoder whose own pooling is the plain one.
    pools_plainly = False

    def __init__(self, network: Any, identity: ModelIdentity, max_tokens: int) -> None:
        self.network, self.identity, self.max_tokens = network, identity, max_tokens
        self.bytes = sum(weights.nbytes for weights in network.parameters())
        prepare_linears(network)

    def cost(self, texts: Sequence[str]) -> int:
        """Estimate the room that one input takes in a batch, which is counted in language-model tokens."""
        tokens = sum(len(_LIKELY_TOKEN.findall(self.start_of(text))) for text in texts)
        return 3 + int(min(tokens, self.max_tokens) * _TOKEN_SIZE)

    def start_of(self, text: str) -> str:
        """Return as much of the text as the model could read, which bounds the work of tokenising it."""
        return head(text, self.max_tokens * _CHARS_PER_TOKEN)

    def embed(self, batch: Sequence[Sequence[str]]) -> NDArray[Any]:
        """Return a record for each input's texts, with the fields of `Embeddings`."""
        starts = [[self.start_of(text) for text in texts] for texts in batch]
        vectors, overflowing = self._read(starts)
        records = np.empty(len(batch), [("vectors", np.float16, vectors.shape[1:]), ("truncated", bool)])
        records["vectors"] = vectors
        records["truncated"] = overflowing | [start != list(texts) for start, texts in zip(starts, batch)]
        return records

    @abstractmethod
    def _read(self, batch: Sequence[Sequence[str]]) -> tuple[Floats, Bools]:
        """Return a unit vector for each input's texts, and whether they had more tokens than were read."""
