"""Implements the torch scorer, which encodes inputs, queues them for the model, and reads label scores."""

import logging
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch

from quadcal.arrays import Floats, Ints
from quadcal.backends.torch.devices import describe
from quadcal.backends.torch.guard import DeviceGuard
from quadcal.backends.torch.helper import HelperModel
from quadcal.backends.torch.helper_models import HelperModels
from quadcal.backends.torch.loading import explaining_device_errors
from quadcal.backends.torch.plan import make_plan
from quadcal.backends.torch.precision import load_language_model
from quadcal.backends.torch.readings import ContinuationReader, to_checked_array, top_tokens
from quadcal.backends.torch.soundness import sample_tokens
from quadcal.backends.torch.tokenizer import TextTokenizer
from quadcal.backends.torch.training import Trainer
from quadcal.failures import EncoderNotLoaded
from quadcal.scoring.base import (
    CompletionQuery,
    Completions,
    EmbeddingQuery,
    Embeddings,
    ModelIdentity,
    NextTokenQuery,
    NextTokens,
    Rendering,
    ScoreQuery,
    Scores,
)
from quadcal.scoring.encoding import PromptEncoder
from quadcal.scoring.labels import check_distinct, label_scores
from quadcal.scoring.scheduler import Pausable, Scheduler, WorkItem
from quadcal.scoring.training import TrainedStudent, TrainingQuery
from quadcal.scoring.tree import Encoded, Tree
from quadcal.settings import ModelSettings

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")


class _ScoreItem(NamedTuple):
    tree: Tree
    labels: bool
    states: bool


class TorchScorer:
    """Scores with a model in this process, batching the work of all callers."""

    def __init__(
        self, model: Any, tokenizer: Any, revision: str, settings: ModelSettings, like_float32: bool = False
    ) -> None:
        """Take ownership of `model`, whose weights may be moved out of it."""
        self._tokenizer = TextTokenizer(tokenizer)
        self._identity = ModelIdentity(
            name=settings.model,
            revision=revision,
            dtype="int8" if settings.dtype == "int8" else str(model.dtype).removeprefix("torch."),
            chat_template=self._tokenizer.chat_digest,
            profile=settings.profile,
            like_float32=like_float32,
        )
        self._max_context_tokens = context_tokens(model.config, settings)
        self._prompt_encoder = lru_cache(maxsize=64)(partial(PromptEncoder, self._tokenizer))
        self._device = model.device
        self._helpers = HelperModels(settings, self._device)
        sample = sample_tokens(self._tokenizer)
        with explaining_device_errors(settings.model, model, self._device):
            self.plan = make_plan(model, sample, settings)
        self._scheduler = Scheduler(self.plan.batch_tokens)
        test_tree = Tree.build((), sample[:8])
        self._guard = DeviceGuard(lambda: self._rank([(Encoded([test_tree], False), 1)]))
        self._trainer = Trainer(self._scheduler, self._guard, self._device)
        # transformers' forward pass cannot pause, but it can be stopped before any of its layers.
        for layers in (module for module in model.modules() if isinstance(module, torch.nn.ModuleList)):
            for layer in layers:
                layer.register_forward_pre_hook(lambda *_: self._scheduler.check_wanted())
        passes = f"{self.plan.passes.name} passes of up to {self.plan.batch_tokens} tokens"
        logger.info("Loaded %s on %s, with %s", self._identity, describe(self._device), passes)

    @classmethod
    def load(cls, settings: ModelSettings) -> Self:
        model, tokenizer, revision, like_float32 = load_language_model(settings)
        return cls(model, tokenizer, revision, settings, like_float32)

    def identity(self) -> ModelIdentity:
        self.check_alive()
        return self._identity

    def check_alive(self) -> None:
        self._guard.check()

    def wait_for_failure(self) -> None:
        self._guard.failed.wait()

    def score(self, query: ScoreQuery) -> Scores:
        encoder = self._prompt_encoder(query.prompt, query.scoring, self._max_context_tokens)
        labels = query.labels()
        states = query.states and bool(self.plan.layers) and query.scoring != "channel"
        scored = not (states and query.states_only)

        def encode(fields: dict[str, str], words: list[list[str]]) -> Encoded:
            encoded = encoder.encode(fields, [word for group in words for word in group], scored)
            if scored:
                check_distinct(encoded, words, query.scoring)
            return encoded

        # Inputs are encoded only as the queue makes room for them, and released once they are read.
        waiting: deque[Encoded] = deque()

        def items() -> Iterator[WorkItem[_ScoreItem]]:
            for encoded in map(encode, query.inputs, labels):
                waiting.append(encoded)
                for tree in encoded.trees:
                    yield self._work_item(_ScoreItem(tree, scored, states), tree, scored)

        log_probs = np.full((len(labels), max(map(len, labels), default=0) if scored else 0), -np.inf)
        truncated, features = [], []
        results = self._map(self._score, items())
        for first, row, words in zip(results, log_probs, labels):
            encoded = waiting.popleft()
            sums, summaries = zip(first, *islice(results, len(encoded.trees) - 1))
            if scored:
                row[: len(words)] = label_scores(encoded, np.concatenate(sums), words, query.scoring)
            truncated.append(encoded.truncated)
            features.append(summaries[0])
        return Scores(self._identity, log_probs, np.array(truncated), np.stack(features) if states else None)

    def render(self, query: ScoreQuery) -> Rendering:
        encoder = self._prompt_encoder(query.prompt, query.scoring, self._max_context_tokens)
        return encoder.render(query.inputs[0], query.labels()[0])

    def embed(self, query: EmbeddingQuery) -> Embeddings:
        helper = self._helpers.get(query)
        inputs = list(zip(query.inputs, *([query.hypotheses] if query.hypotheses else [])))
        sizes = [helper.cost(texts) for texts in inputs]
        order = np.argsort(sizes, kind="stable")
        # Only texts of similar length share a batch, since it is padded to the longest.
        items = (WorkItem((helper, inputs[i]), sizes[i], (id(helper), sizes[i].bit_length())) for i in order)
        records: Any = np.stack(list(self._map(self._embed, items)))[np.argsort(order)]
        return Embeddings(helper.identity, records["vectors"].copy(), records["truncated"].copy())

    def next_tokens(self, query: NextTokenQuery) -> NextTokens:
        items = (
            self._work_item((encoded, query.top), encoded.trees[0], query.top)
            for encoded in self._contexts(query)
        )
        return NextTokens(self._identity, *map(np.stack, zip(*self._map(self._rank, items))))

    def complete(self, query: CompletionQuery) -> Completions:
        # A completion takes many passes, so it counts as more than a batch: it runs alone, and in slices.
        items = (
            WorkItem(
                (encoded.trees[0], first_tokens, query.max_tokens),
                self.plan.batch_tokens + len(encoded.trees[0].context),
            )
            for encoded, first_tokens in zip(self._contexts(query), query.first_tokens)
        )
        return Completions(model=self._identity, texts=list(self._map(self._complete, items)))

    def train(self, query: TrainingQuery) -> TrainedStudent:
        *preferred, last = self._helpers.student_encoders(query.multilingual)
        for encoder in preferred:
            try:
                return self._trainer.train(encoder, query)
            except EncoderNotLoaded as error:
                logger.warning("A student starts from %s instead of %s. %s", last, encoder, error)
        return self._trainer.train(last, query)

    def _contexts(self, query: NextTokenQuery | CompletionQuery) -> Iterator[Encoded]:
        encoder = self._prompt_encoder(query.prompt, "sum", self._max_context_tokens - query.max_tokens)
        return (encoder.encode(fields, []) for fields in query.inputs)

    def _work_item(self, item: Item, tree: Tree, key: Hashable) -> WorkItem[Item]:
        return WorkItem(item, len(tree), (tree.prefix, key), partial(self.plan.passes.uncached, tree.prefix))

    def _map(
        self, step: Callable[[list[Item]], Pausable[Iterable[Result]]], items: Iterable[WorkItem[Item]]
    ) -> Iterator[Result]:
        return self._scheduler.map(self._guard.watching(step), items)

    def _score(self, batch: list[_ScoreItem]) -> Pausable[Iterable[tuple[Any, Any]]]:
        """Return each tree's continuation log-probabilities and features, or None for those not computed."""
        trees = [item.tree for item in batch]
        layers = self.plan.layers if any(item.states for item in batch) else range(0)
        reader = ContinuationReader(trees, self._device) if batch[0].labels else None
        states = yield from self.plan.passes.run(trees, self.plan.batch_tokens, reader, layers)
        nothing = [None] * len(batch)
        return zip(
            reader.sums() if reader else nothing, nothing if states is None else to_checked_array(states)
        )

    def _embed(self, batch: list[tuple[HelperModel, tuple[str, ...]]]) -> Pausable[Iterable[Floats]]:
        yield
        return batch[0][0].embed([texts for _, texts in batch])

    def _rank(self, batch: list[tuple[Encoded, int | None]]) -> Pausable[Iterable[tuple[Ints, Floats, bool]]]:
        logits: list[torch.Tensor] = []
        trees = [encoded.trees[0] for encoded, _ in batch]
        yield from self.plan.passes.run(trees, self.plan.batch_tokens, logits.append)
        return zip(*top_tokens(logits, top=batch[0][1]), (encoded.truncated for encoded, _ in batch))

    def _complete(self, batch: list[tuple[Tree, list[int], int]]) -> Pausable[Iterable[list[str]]]:
        [(tree, first_tokens, max_tokens)], stepper, size = batch, self.plan.stepper, self.plan.batch_tokens
        start = yield from stepper.start(tree.prefix, size)
        _, context = yield from stepper.extend(start, tree.tokens.tolist(), size)
        texts = []
        for first in first_tokens:
            tokens, past = [first], context
            while len(tokens) < max_tokens and not self._ends_answer(tokens[-1]):
                logits, past = yield from stepper.extend(past, tokens[-1:], size)
                tokens.append(top_tokens([logits], top=1)[0].item())
            texts.append(self._tokenizer.spell(tokens, specials=False).partition("\n")[0].strip())
        return [texts]

    def _ends_answer(self, token: int) -> bool:
        return self._tokenizer.is_special(token) or "\n" in self._tokenizer.spell([token])


def context_tokens(config: Any, settings: ModelSettings) -> int:
    """Return the length of the longest prompt that both the model and the settings allow."""
    text = config.get_text_config(decoder=True)
    limits = [getattr(text, key, None) for key in ("max_position_embeddings", "max_seq_len")]
    rope = getattr(text, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        # Past this length the model changes its position encoding for the whole batch.
        limits.append(rope.get("original_max_position_embeddings"))
    return min([settings.max_context_tokens, *(limit for limit in limits if limit and limit > 0)])
