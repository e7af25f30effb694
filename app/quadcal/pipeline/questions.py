"""Answers a typed question with no labels and no other texts, from the question's own wording."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax

from quadcal.arrays import Floats
from quadcal.failures import EncoderNotLoaded, NoEncoder
from quadcal.methods.blocks import ENCODER, SCORES
from quadcal.pipeline.model import ModelClient
from quadcal.schemas.questions import NoulQuestion, Question, as_text
from quadcal.scoring.base import ModelIdentity, Scorer
from quadcal.task.defaults import default_instruction
from quadcal.task.descriptions import MAX_DESCRIPTION_CHARS, with_guide, with_telling_words
from quadcal.task.labels import declared_labels
from quadcal.task.prompt import Prompt
from quadcal.task.task import Task

# These stand in for a batch of real texts. They show the model's bias far better than "N/A" does.
_PLAIN_TEXTS = (
    "We went there last week and it was much as I had expected.",
    "What time does it start?",
    "The company said on Monday that it would look into the matter.",
    "I am not sure what to think about this one.",
    "Please let me know when you can.",
    "It is made of three parts, which are described below.",
)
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
    model: ModelIdentity | None
    encoder: ModelIdentity | None
    name_vectors: Floats | None
    truncated: bool  # An option's description was cut.

    @property
    def size(self) -> int:
        """Estimate the bytes that it takes."""
        vectors = 0 if self.name_vectors is None else self.name_vectors.nbytes
        return 4000 + 400 * len(self.task.labels) + vectors + 4 * len(repr((self.task, self.asked)))


def prepare(question: Question, state: str, scorer: Scorer | None) -> Prepared:
    """Find the model's bias on the question. The `state` only decides between the sentence encoders."""
    task, asked = _as_task(question)
    model = ModelClient(scorer, task)
    # Yes and no have no topic, so the encoder could only compare a state with their descriptions.
    if not asked:
        with suppress(NoEncoder, EncoderNotLoaded):
            model.choose_encoder([{"text": state}])
    bias = None
    if model.name_vectors is None or len(task.labels) <= _MAX_SCORED:
        scores = model.score([asked | {"text": text} for text in _PLAIN_TEXTS]).log_probs
        bias = log_softmax(scores, axis=1).mean(axis=0)
    truncated = any(
        len(" ".join(text.split())) > MAX_DESCRIPTION_CHARS for text in question.options().values()
    )
    return Prepared(task, asked, bias, model.model, model.encoder, model.name_vectors, truncated)


def ask(prepared: Prepared, state: str, scorer: Scorer | None) -> tuple[Floats, bool]:
    """Return the options' probabilities, and whether the state or a description was cut."""
    model = ModelClient(scorer, prepared.task, prepared.model, prepared.encoder, stored=True)
    logits, inputs = np.zeros(len(prepared.task.labels)), [prepared.asked | {"text": state}]
    if prepared.bias is not None:
        scored = model.score(inputs)
        logits += _SCORE_WEIGHT * (log_softmax(scored.log_probs[0]) - prepared.bias)
    if prepared.name_vectors is not None:
        logits += (
            _COSINE_WEIGHT
            * (2 if prepared.bias is None else 1)
            * (prepared.name_vectors @ model.embed(inputs)[0].astype(float))
        )
    return softmax(logits), prepared.truncated or bool(model.was_cut(inputs, {SCORES, ENCODER})[0])


def _as_task(question: Question) -> tuple[Task, dict[str, str]]:
    instructions = as_text(question.instructions).strip()
    described = {
        name: " ".join(text.split())[:MAX_DESCRIPTION_CHARS]
        for name, text in question.options().items()
        if text.strip()
    }
    if isinstance(question, NoulQuestion):
        words = {"true": ["Yes"], "false": ["No"]}
        meanings = [f"{words[name][0]} means: {text}" for name, text in described.items()]
        prompt = Prompt(template="Text: {text}\nQuestion: {question}\nAnswer (Yes or No): {label}", trim=True)
        return Task(words, prompt), {"question": " ".join([instructions, *meanings]).strip()}
    labels = with_telling_words(declared_labels(list(question.options())), described)
    opening = f"{instructions}\n\n" * bool(instructions) + default_instruction(labels)
    prompt = Prompt(instruction=opening, template="Text: {text}\nCategory: {label}", trim=True)
    return Task(labels, with_guide(prompt, labels, described), descriptions=described), {}
