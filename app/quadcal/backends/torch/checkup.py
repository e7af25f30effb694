"""Tries a model on this machine: it compares scores with those of plain passes, and measures the speed."""

import csv
import time
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np
import torch

from quadcal.arrays import Floats
from quadcal.backends.torch import devices
from quadcal.backends.torch.engine import TorchScorer, context_tokens
from quadcal.backends.torch.loading import explaining_device_errors
from quadcal.backends.torch.passes import PlainPasses
from quadcal.backends.torch.precision import load_language_model
from quadcal.backends.torch.readings import ContinuationReader
from quadcal.backends.torch.soundness import Reference, gives_states, sample_tokens
from quadcal.backends.torch.states import feature_layers
from quadcal.backends.torch.tokenizer import TextTokenizer
from quadcal.datasets import SAMPLE
from quadcal.scoring.base import EmbeddingQuery, ScoreQuery
from quadcal.scoring.encoding import PromptEncoder
from quadcal.scoring.scheduler import finish
from quadcal.settings import ModelSettings
from quadcal.task.prompt import Prompt

_WORDS = ["billing", "shipping", "technical fault", "technical question"]
# These bound the difference in any log-probability, and in hidden states relative to their size. Rounding
# stays well within them, and attending to a wrong token does not.
_TOLERANCES = {"float32": (1e-3, 1e-3), "float16": (0.2, 0.02), "bfloat16": (1, 0.1), "int8": (5, 0.5)}
# Each is one more than a multiple of a block size that attention kernels use.
_BATCH_LENGTHS = 1, 33, 49, 65, 129, 257


class Finding(NamedTuple):
    topic: str
    text: str
    fault: str | None = None  # This says what is wrong, if anything is.


def examine(settings: ModelSettings, seconds: float) -> Iterator[Finding]:
    """Yield each finding as it is made. The speed is measured for about `seconds`."""
    model, tokenizer, revision, like_float32 = load_language_model(settings)
    device = model.device
    unused = devices.unused_gpu() if settings.device == "auto" and device.type == "cpu" else None
    yield Finding("Device", f"{devices.describe(device)}, torch {torch.__version__}", unused)

    with SAMPLE.open(encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    prompt = Prompt(instruction="Route each ticket.\n\n", template="Ticket: {text}\nTeam: {label}")
    # The last text is longer than a batch on a CPU, so it runs in slices.
    compared = _query(prompt, [*texts[:4], " ".join(texts)[:2000]])
    # The scorer may take the weights out of the model, so the plain passes come first.
    with explaining_device_errors(settings.model, model, device):
        text_tokenizer = TextTokenizer(tokenizer)
        log_probs, states = _plain_scores(model, text_tokenizer, compared, settings)
        reference = Reference(model, sample_tokens(text_tokenizer), _BATCH_LENGTHS)
    scorer = TorchScorer(model, tokenizer, revision, settings, like_float32)
    plan, dtype = scorer.plan, scorer.identity().dtype
    yield Finding("Model", f"{settings.model} (revision {revision[:12]}, {settings.profile} profile)")
    yield Finding("Precision", dtype + ", which scores like float32" * like_float32)
    yield Finding("Passes", f"{plan.passes.name}, up to {plan.batch_tokens:,} tokens a batch", plan.fallback)

    found, (score_limit, state_limit) = scorer.score(compared), _TOLERANCES[dtype]
    yield _comparison("Scores", np.abs(found.log_probs - log_probs).max(), score_limit)
    if found.states is not None and states is not None:
        error = np.linalg.norm(found.states - states) / np.linalg.norm(states)
        yield _comparison("Hidden states", float(error), state_limit)
    worst = max(reference.errors(plan.passes, length).max().item() for length in _BATCH_LENGTHS)
    yield _comparison("Odd batches", worst, score_limit)
    if encoder := settings.helpers().get("encoder"):
        vectors = scorer.embed(EmbeddingQuery.of("encoder", None, texts[:2])).vectors
        fault = None if np.isfinite(vectors).all() else "The sentence encoder gives NaN."
        yield Finding("Encoder", f"{encoder}, {vectors.shape[1]} dimensions", fault)
    if device.type != "cpu":
        # On a CPU this takes minutes, and memory is seldom what runs out.
        longest = _query(prompt, [" ".join(islice(cycle(texts), settings.max_context_tokens // 8))])
        scorer.score(longest)
        yield Finding("Longest text", f"{scorer.render(longest).n_tokens:,} tokens fit in memory")
    yield Finding("Speed", f"{_rows_a_second(scorer, prompt, texts, seconds):,.1f} rows a second")


@torch.inference_mode()
def _plain_scores(
    model: Any, tokenizer: TextTokenizer, query: ScoreQuery, settings: ModelSettings
) -> tuple[Floats, Floats | None]:
    """Return the log-probabilities that plain passes give, and their hidden states if there are any."""
    encoder = PromptEncoder(tokenizer, query.prompt, "sum", context_tokens(model.config, settings))
    trees = [encoder.encode(fields, _WORDS).trees[0] for fields in query.inputs]
    passes, size, reader = PlainPasses(model), max(map(len, trees)), ContinuationReader(trees, model.device)
    layers = feature_layers(model.config, settings.profile)
    if not gives_states(passes, trees[0].context, layers):
        layers = range(0)
    states = finish(passes.run(trees, size, reader, layers))
    return np.stack(reader.sums()), None if states is None else states.float().cpu().numpy()


def _query(prompt: Prompt, texts: Sequence[str]) -> ScoreQuery:
    inputs = [{"text": text} for text in texts]
    return ScoreQuery(prompt=prompt, inputs=inputs, words=[[word] for word in _WORDS], states=True)


def _comparison(topic: str, error: float, limit: float) -> Finding:
    fault = f"{topic} differ from those of plain passes. Try --dtype float32, and check the hardware."
    text = f"differ from plain passes by {error:.1e} (limit {limit:g})"
    return Finding(topic, text, None if error <= limit else fault)


def _rows_a_second(scorer: TorchScorer, prompt: Prompt, texts: Sequence[str], seconds: float) -> float:
    # A ticket has about 32 tokens, so each query fills about three batches.
    count, stream = max(scorer.plan.batch_tokens // 10, 1), cycle(texts)
    rows, started = 0, time.perf_counter()
    while not rows or time.perf_counter() - started < seconds:
        rows += len(scorer.score(_query(prompt, list(islice(stream, count)))).log_probs)
    return rows / (time.perf_counter() - started)
