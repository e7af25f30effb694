"""Checks at start-up that the model can score, and which of the faster passes agree with plain passes."""

import logging
from collections.abc import Callable, Iterable, Sequence
from itertools import count, cycle, islice
from typing import Any, TypeVar

import torch

from quadcal.backends.torch.devices import is_device_error
from quadcal.backends.torch.passes import Passes, PlainPasses
from quadcal.errors import InvalidInput
from quadcal.scoring.encoding import Tokenizer
from quadcal.scoring.scheduler import finish
from quadcal.scoring.tree import Tokens, Tree

logger = logging.getLogger(__name__)

Candidate = TypeVar("Candidate", bound=Passes)

_SAMPLE = (
    "The parcel left the warehouse on Monday, but the tracking page has shown nothing new since then, "
    "and the customer would like to know whether it is lost or only late."
)

# The sample runs whole, and then in spans. The second run also shows if the first corrupted the prefix.
_WHOLE, _IN_SPANS = 1024, 13
# A GPU's attention works on blocks of 32 or 64 queries, and has a path of its own for one that is left over.
_SAMPLE_BATCH_TOKENS = 65
# Rounding may move one row of logits this many times as far as it moves the average row.
_WORST_ROW = 4


class Reference:
    """Holds a batch of each of some lengths, and the log-probabilities that plain passes give for it."""

    def __init__(self, model: Any, sample: Tokens, lengths: Iterable[int]) -> None:
        self._batches = {length: _batch(sample, length) for length in lengths}
        # Batches share most of their trees, so each is computed once.
        trees = {_key(tree): tree for batch in self._batches.values() for tree in batch}
        self._expected = {key: _log_probs(PlainPasses(model), [tree]) for key, tree in trees.items()}

    def has_nan(self) -> bool:
        return any(rows.isnan().any() for rows in self._expected.values())

    def errors(self, passes: Passes, length: int, size: int = _WHOLE) -> torch.Tensor:
        """Return the mean error in log-probability of each row of logits, for the batch of that length."""
        batch = self._batches[length]
        found = _log_probs(passes, batch, size)
        return _row_errors(found, torch.cat([self._expected[_key(tree)] for tree in batch]).to(found.device))


class SoundnessCheck:
    """Compares passes with `PlainPasses` on a sample text. It refuses a model that cannot score at all."""

    def __init__(self, model: Any, sample: Tokens) -> None:
        self._model = model
        self.faults: list[str] = []  # These describe the passes that should suit the model, but failed.
        # Rounding alone keeps the mean error in log-probability below this.
        self._tolerance = 1e-4 if model.dtype == torch.float32 else 0.15
        self._reference = Reference(model, sample, [_SAMPLE_BATCH_TOKENS])
        if self._reference.has_nan():
            detail = f"The model gives NaN in {str(model.dtype).removeprefix('torch.')}."
            hint = "Run it with a wider --dtype (bfloat16 or float32), or check that its weights are intact."
            raise InvalidInput("model_not_loaded", detail, hint=hint)
        self._check_causal(sample)

    def verified(self, passes_class: Callable[[Any, int], Candidate], cache_bytes: int) -> Candidate | None:
        """Return an instance of `passes_class` if it runs and agrees with plain passes, or else None."""
        name = getattr(passes_class, "name", "")
        try:
            candidate = passes_class(self._model, cache_bytes)
            runs = [
                self._reference.errors(candidate, _SAMPLE_BATCH_TOKENS, size) for size in (_WHOLE, _IN_SPANS)
            ]
            error, worst = max(run.mean().item() for run in runs), torch.cat(runs).max().item()
        except NotImplementedError as reason:
            logger.info("This model cannot use %s passes: %s", name, reason)
            return None
        except Exception as failure:  # An architecture may reject a mask or a cache with any exception.
            if is_device_error(failure):
                raise
            self.faults.append(f"{name} passes failed with {failure!r:.200}")
            return None
        if error > self._tolerance or worst > _WORST_ROW * self._tolerance:
            self.faults.append(f"{name} passes differ from plain ones by {worst:.2g} in log-probability")
            return None
        return candidate

    def _check_causal(self, sample: Tokens) -> None:
        """Refuse a model whose prediction for a token changes with the tokens after it."""
        first, second = (
            _log_probs(PlainPasses(self._model), [Tree.build((), sample[:3], [ending])])[:1]
            for ending in (sample[3:15], sample[-12:])
        )
        if _row_errors(first, second).item() > self._tolerance:
            detail = "The model sees each label before it predicts it."
            raise InvalidInput("model_not_loaded", detail, hint="Choose a causal language model.")


def sample_tokens(tokenizer: Tokenizer) -> Tokens:
    return tokenizer.start_tokens + tokenizer.encode([_SAMPLE])[0]


def sample_log_probs(model: Any, sample: Tokens) -> torch.Tensor:
    """Return the log-probabilities of the whole vocabulary, after each of the sample's first tokens."""
    return _log_probs(PlainPasses(model), [Tree.build((), sample[:3], [sample[3:32]])])


def gives_states(passes: Passes, sample: Tokens, layers: range) -> bool:
    """Return whether the model reports one state for each token of each layer, all of one width."""
    try:
        return finish(passes.run([Tree.build(sample[:6], sample[:20])], _WHOLE, None, layers)) is not None
    except Exception as failure:
        if is_device_error(failure):
            raise
        logger.warning("This model gives no hidden states, so probe is unavailable: %.200r", failure)
        return False


def _batch(sample: Tokens, length: int) -> list[Tree]:
    """Return trees that share a prefix and have `length` nodes in all. All but the last have branches."""
    head, endings = sample[:6], [sample[-5:], sample[-8:-5], sample[-5:-3] + sample[:2]]
    trees = []
    for start in count(6):
        tree = Tree.build(head, head + tuple(islice(cycle(sample), start, start + 16)), endings)
        if len(tree) >= length:
            break
        trees.append(tree)
        length -= len(tree)
    return [*trees, Tree.build(head, head + tuple(islice(cycle(sample), 3, 3 + length)))]


def _key(tree: Tree) -> tuple[Tokens, int]:
    return tree.context, len(tree)


@torch.inference_mode()
def _log_probs(passes: Passes, trees: Sequence[Tree], size: int = _WHOLE) -> torch.Tensor:
    logits: list[torch.Tensor] = []
    finish(passes.run(trees, size, logits.append))
    return torch.cat(logits).float().log_softmax(-1)


def _row_errors(found: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    # A token that both rule out gives NaN when subtracted, and is left out. Any other NaN is an error.
    return (found - expected).abs().nanmean(dim=1).masked_fill(found.isnan().any(dim=1), torch.inf)
