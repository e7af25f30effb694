"""Answers a typed question with no labels and no other texts, from the question's own wording."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax

from quadcal.arrays import Floats
from quadcal.failures import EncoderNotLoaded, NoEncoder
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.sources.encoder import SENTENCE_ENCODER
from quadcal.scoring.base import ModelIdentity, Scorer
from quadcal.task.descriptions import PLAIN_TEXTS
from quadcal.task.task import Task

# With more options than this, scoring each is slow and adds little to the sentence encoder.
_MAX_SCORED = 16
# The cosines count double when they stand alone.
_SCORE_WEIGHT, _COSINE_WEIGHT = 0.8, 10.0


@dataclass(frozen=True)
class Prepared:
    """Holds what is the same for every state that a question is asked about."""

    task: Task
    asked: dict[str, str]  # These fields of the template repeat the question.
    bias: Floats | None  # It is None if the language model is not asked.
    models: dict[str, ModelIdentity]
    name_vectors: Floats | None

    @property
    def size(self) -> int:
        """Estimate the bytes that it takes."""
        vectors = 0 if self.name_vectors is None else self.name_vectors.nbytes
        return 4000 + 400 * len(self.task.labels) + vectors + 4 * len(repr((self.task, self.asked)))


def prepare(task: Task, asked: dict[str, str], state: str, scorer: Scorer | None) -> Prepared:
    """Find the model's bias on the question. The `state` only decides between the sentence encoders."""
    model = ModelClient(scorer, task)
    # Yes and no have no topic, so the encoder could only compare a state with their descriptions.
    if not asked:
        with suppress(NoEncoder, EncoderNotLoaded):
            SENTENCE_ENCODER.choose(model, [{"text": state}])
    bias = None
    if not model.name_vectors or len(task.labels) <= _MAX_SCORED:
        scores = model.score([asked | {"text": text} for text in PLAIN_TEXTS]).log_probs
        bias = log_softmax(scores, axis=1).mean(axis=0)
    return Prepared(task, asked, bias, model.models, model.name_vectors.get(SENTENCE_ENCODER.name))


def ask(prepared: Prepared, state: str, scorer: Scorer | None) -> tuple[Floats, bool]:
    """Return the options' probabilities, and whether the state was cut."""
    model = ModelClient(scorer, prepared.task, dict(prepared.models), stored=True)
    logits, inputs = np.zeros(len(prepared.task.labels)), [prepared.asked | {"text": state}]
    if prepared.bias is not None:
        scored = model.score(inputs)
        logits += _SCORE_WEIGHT * (log_softmax(scored.log_probs[0]) - prepared.bias)
    if prepared.name_vectors is not None:
        cosines = prepared.name_vectors @ SENTENCE_ENCODER.embed(model, inputs)[0].astype(float)
        logits += _COSINE_WEIGHT * (2 if prepared.bias is None else 1) * cosines
    return softmax(logits), bool(model.was_cut(inputs, model.models)[0])
