"""Choosing, at start-up, the fastest passes that agree with plain ones on this model."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from quadcal.backends.torch.passes import Passes, PlainPasses
from quadcal.scoring.tree import Tokens, Tree

logger = logging.getLogger(__name__)

Candidate = TypeVar("Candidate", bound=Passes)

SAMPLE = (
    "The parcel left the warehouse on Monday, but the tracking page has shown nothing new since then, "
    "and the customer would like to know whether it is lost or only late."
)


class SoundnessCheck:
    def __init__(self, model: Any, sample: Tokens) -> None:
        self._model = model
        # The mean error in log-probability that rounding alone stays under.
        self._tolerance = 1e-4 if model.dtype == torch.float32 else 0.15
        head, endings = sample[:6], [sample[-5:], sample[-8:-5], sample[-5:-3] + sample[:2]]
        self._trees = [Tree.build(head, head + body, endings) for body in (sample[6:20], sample[20:24])]
        self._expected = self._log_probs(PlainPasses(model))

    def passing(self, kind: Callable[[Any, int], Candidate], cache_bytes: int) -> Candidate | None:
        try:
            candidate = kind(self._model, cache_bytes)
            # Twice: the second run shows whether the first one spoiled the cached prefix.
            error = max((self._log_probs(candidate) - self._expected).abs().nanmean() for _ in range(2))
        except Exception as failure:  # an architecture may refuse a mask or a cache in any way
            logger.debug("%s does not run on this model: %s", kind, failure)
            return None
        return candidate if error <= self._tolerance else None

    def gives_states(self, passes: Passes, layers: range) -> bool:
        """Whether the model reports one state for each token of each layer, all of one width."""
        try:
            return passes.run(self._trees[:1], layers).states is not None
        except Exception as failure:
            logger.debug("This model gives no hidden states: %s", failure)
            return False

    def _log_probs(self, passes: Passes) -> torch.Tensor:
        return torch.cat(list(passes.run(self._trees).logits)).float().log_softmax(-1)
