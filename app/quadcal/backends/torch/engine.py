"""The torch scorer: encode, batch by token budget, run, read off the labels."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from quadcal.arrays import Floats
from quadcal.backends.torch.encoder import SentenceEncoder
from quadcal.backends.torch.loading import choose_device, choose_dtype, load
from quadcal.backends.torch.passes import ForkedPasses, Output, PackedPasses, Passes, PlainPasses
from quadcal.backends.torch.soundness import SAMPLE, SoundnessCheck
from quadcal.backends.torch.states import summarise
from quadcal.backends.torch.tokenizer import TextTokenizer
from quadcal.errors import InvalidInput, Unavailable
from quadcal.scoring.base import (
    CompletionQuery,
    Completions,
    EmbeddingQuery,
    Embeddings,
    ModelIdentity,
    NextTokenQuery,
    NextTokens,
    ScoreQuery,
    Scores,
)
from quadcal.scoring.encoding import PromptEncoder
from quadcal.scoring.labels import check_distinct, label_scores
from quadcal.scoring.tree import Tree, batches
from quadcal.settings import ModelSettings

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

# Stands for a token that the model rules out, so that every score is finite.
_LOWEST_LOG_PROB = -1e4
_TEXTS_PER_EMBEDDING = 16


class TorchScorer:
    def __init__(self, model: Any, tokenizer: Any, revision: str, settings: ModelSettings) -> None:
        self._tokenizer = TextTokenizer(tokenizer)
        self._identity = ModelIdentity(
            name=settings.model,
            revision=revision,
            dtype=str(model.dtype).removeprefix("torch."),
            chat_template=self._tokenizer.chat_digest,
        )
        self._max_context_tokens = min(settings.max_context_tokens, *_context_limits(model.config))
        # Attention over a packed row grows with its square, which a CPU feels much sooner than a GPU.
        self._max_batch_tokens = settings.max_batch_tokens or (384 if model.device.type == "cpu" else 2048)
        # One thread owns the model. Callers queue a batch at a time, so no fit shuts out predictions.
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="model")
        self._stepper, self.passes, self._gives_states = self._on_model_thread(self._choose_passes, model)
        self._encoder_name, self._device = settings.encoder, model.device
        self._encoder: SentenceEncoder | None = None
        self._encoder_lock = threading.Lock()
        logger.info("Loaded %s on %s, with %s passes", self._identity, model.device, self.passes.name)

    @classmethod
    def load(cls, settings: ModelSettings) -> Self:
        device = choose_device(settings.device)
        dtype = choose_dtype(settings.dtype, device)
        model, tokenizer, revision = load(AutoModelForCausalLM, settings.model, settings.revision, dtype)
        return cls(model.to(device), tokenizer, revision, settings)

    def identity(self) -> ModelIdentity:
        return self._identity

    def score(self, query: ScoreQuery) -> Scores:
        encoder = PromptEncoder(self._tokenizer, query.prompt, query.scoring, self._max_context_tokens)
        if query.choices is None:
            labels = [query.words] * len(query.inputs)
        else:
            labels = [[[choice] for choice in choices] for choices in query.choices]
        inputs = []
        for fields, words in zip(query.inputs, labels):
            inputs.append(encoder.encode(fields, [word for own in words for word in own]))
            check_distinct(inputs[-1], words, query.scoring)

        states = query.states and self._gives_states and query.scoring != "channel"
        results = self._run([tree for encoded in inputs for tree in encoded.trees], _read_labels, states)
        sums = iter(own for own, _ in results)
        log_probs = np.full((len(inputs), max(map(len, labels), default=0)), -np.inf)
        for row, encoded, words in zip(log_probs, inputs, labels):
            word_sums = np.concatenate([next(sums) for _ in encoded.trees])
            row[: len(words)] = label_scores(encoded, word_sums, words, query.scoring)
        truncated = np.array([encoded.truncated for encoded in inputs])
        return Scores(
            self._identity, log_probs, truncated, np.stack([own for _, own in results]) if states else None
        )

    def embed(self, query: EmbeddingQuery) -> Embeddings:
        encoder = self._load_encoder()
        order = sorted(range(len(query.inputs)), key=lambda index: len(query.inputs[index]))
        groups = [
            order[start : start + _TEXTS_PER_EMBEDDING]
            for start in range(0, len(order), _TEXTS_PER_EMBEDDING)
        ]
        vectors = [self._on_model_thread(encoder.embed, [query.inputs[i] for i in group]) for group in groups]
        return Embeddings(encoder.identity, np.concatenate(vectors)[np.argsort(order)])

    def next_tokens(self, query: NextTokenQuery) -> NextTokens:
        def likeliest(_: Tree, output: Output) -> tuple[Any, Any]:
            log_probs = _log_probs(output.logits)
            values, tokens = log_probs[0].topk(min(query.top or log_probs.shape[1], log_probs.shape[1]))
            return tokens.cpu().numpy(), values.cpu().numpy()

        trees, truncated = self._contexts(query)
        tokens, log_probs = map(np.stack, zip(*self._run(trees, likeliest)))
        return NextTokens(self._identity, tokens, log_probs.astype(float), np.array(truncated))

    def complete(self, query: CompletionQuery) -> Completions:
        trees, _ = self._contexts(query)
        texts = [
            self._on_model_thread(self._complete, tree, first_tokens, query.max_tokens)
            for tree, first_tokens in zip(trees, query.first_tokens)
        ]
        return Completions(model=self._identity, texts=texts)

    def _contexts(self, query: NextTokenQuery | CompletionQuery) -> tuple[list[Tree], list[bool]]:
        room = self._max_context_tokens - query.max_tokens
        encoder = PromptEncoder(self._tokenizer, query.prompt, "sum", room)
        inputs = [encoder.encode(fields, []) for fields in query.inputs]
        return [encoded.trees[0] for encoded in inputs], [encoded.truncated for encoded in inputs]

    def _complete(self, tree: Tree, first_tokens: Sequence[int], max_tokens: int) -> list[str]:
        _, context = self._stepper.extend(self._stepper.start(tree.prefix), tree.tokens, [len(tree) - 1])
        texts = []
        for first in first_tokens:
            tokens, past = [first], context
            while len(tokens) < max_tokens and not self._ends_answer(tokens[-1]):
                (logits, _), past = self._stepper.extend(past, tokens[-1:], [0])
                tokens.append(int(_log_probs(logits).argmax()))
            texts.append(self._tokenizer.decode(tokens).partition("\n")[0].strip())
        return texts

    def _ends_answer(self, token: int) -> bool:
        return self._tokenizer.is_special(token) or "\n" in self._tokenizer.decode([token])

    def _run(
        self, trees: Sequence[Tree], read: Callable[[Tree, Output], Result], states: bool = False
    ) -> list[Result]:
        """`read` of each tree and the model's output for it."""

        def step(batch: list[int]) -> dict[int, Result]:
            outputs = self.passes.run([trees[index] for index in batch], states)
            return {index: read(trees[index], own) for index, own in zip(batch, outputs)}

        results: dict[int, Result] = {}
        pending = list(batches(trees, self._max_batch_tokens))
        while pending:
            batch = pending.pop()
            try:
                results |= self._on_model_thread(step, batch)
            except Unavailable:
                # Out of memory, or one input's NaN, which spreads through a packed row: try each half.
                if len(batch) == 1:
                    raise
                pending += [batch[::2], batch[1::2]]
        return [results[index] for index in range(len(trees))]

    def _on_model_thread(self, work: Callable[..., Result], *arguments: Any) -> Result:
        try:
            return self._thread.submit(torch.inference_mode()(work), *arguments).result()
        except (RuntimeError, MemoryError) as error:
            if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "memory" not in str(error):
                raise
        detail = "The model ran out of memory on one input. Shorten it, or lower --max-context-tokens."
        raise Unavailable("out_of_memory", detail)

    def _choose_passes(self, model: Any) -> tuple[PlainPasses, Passes, bool]:
        check = SoundnessCheck(model, self._tokenizer.start_tokens + self._tokenizer.encode([SAMPLE])[0])
        stepper = check.passing(ForkedPasses) or PlainPasses(model)
        passes: Passes = check.passing(PackedPasses) or stepper
        return stepper, passes, check.gives_states(passes)

    def _load_encoder(self) -> SentenceEncoder:
        if self._encoder_name == "none":
            raise InvalidInput(
                "no_encoder", "This needs a sentence encoder, but the worker runs with --encoder none."
            )
        # On the caller's thread, so that a download does not hold up scoring.
        with self._encoder_lock:
            try:
                self._encoder = self._encoder or SentenceEncoder(self._encoder_name, self._device)
            except InvalidInput as error:
                raise Unavailable("encoder_not_loaded", error.detail) from error
            return self._encoder


def _log_probs(logits: Tensor) -> Tensor:
    log_probs = logits.log_softmax(-1, dtype=torch.float32)
    # A NaN or an infinite logit anywhere makes the whole row NaN.
    if log_probs[:, 0].isnan().any():
        detail = "The model gave NaN for an input. Run the worker with --dtype float32 or bfloat16."
        raise Unavailable("scores_not_finite", detail)
    return log_probs


def _read_labels(tree: Tree, output: Output) -> tuple[Floats, Any]:
    """Each continuation's summed log-probability, and the context's features if the output has states."""
    rows = [node - tree.stem + 1 for nodes in tree.predictors for node in nodes]
    tokens = [token for continuation in tree.continuations for token in continuation]
    owners = np.repeat(np.arange(len(tree.continuations)), [len(nodes) for nodes in tree.predictors])
    values = _log_probs(output.logits)[rows, tokens].clamp(min=_LOWEST_LOG_PROB).cpu().numpy()
    sums = np.bincount(owners, values, minlength=len(tree.continuations)).astype(float)
    return sums, None if output.layers is None else summarise(tree, output.layers).cpu().numpy()


def _context_limits(config: Any) -> list[int]:
    text = config.get_text_config(decoder=True)
    limits = [getattr(text, key, None) for key in ("max_position_embeddings", "max_seq_len")]
    rope = getattr(text, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        # Past this length the model changes its position encoding for the whole batch.
        limits.append(rope.get("original_max_position_embeddings"))
    return [limit for limit in limits if limit and limit > 0] or [2**31]
