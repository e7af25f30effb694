"""Defines the scorer, which turns prompts and continuations into log-probabilities, without calibration."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, Protocol, Self, TypeAlias, runtime_checkable

from pydantic import BaseModel, ConfigDict, Field, model_validator

from quadcal.arrays import Bools, Floats, Ints
from quadcal.settings import PAIR_ROLES, Profile, Role
from quadcal.task.prompt import RENDERING_VERSION, Prompt, Scoring

if TYPE_CHECKING:
    from quadcal.scoring.training import TrainedStudent, TrainingQuery

Feature: TypeAlias = Literal["hidden_states", "encoder", "channel", "whole_labels", "generation"]
FEATURE_DESCRIPTIONS: dict[Feature, str] = {
    "hidden_states": "hidden states, which probe reads. Use auto, which works with what there is",
    "encoder": "a sentence encoder's output. Use auto, which works with what there is",
    "channel": "channel scoring. Use sum",
    "whole_labels": "more than a label's first token, as mean scoring and choice tasks need",
    "generation": "the whole vocabulary's scores, which generation tasks need",
}

# A version keeps the identity of its language model under this name, beside those of its helper models.
MAIN_MODEL = "model"

_OMIT_EMPTY = Field(exclude_if=lambda value: not value)
# This share of a fingerprint's tokens must recur. It is below 1, as the least likely ones often drop out.
_MIN_SHARED_TOKENS = 0.6


class ModelIdentity(BaseModel):
    """Identifies a model by everything that affects its scores."""

    model_config = ConfigDict(frozen=True)

    name: str
    revision: str = Field(description="The hub commit, or a digest of a local folder's files.")
    dtype: str
    chat_template: str | None = Field(default=None, description="A digest of it, if the model has one.")
    rendering: int = RENDERING_VERSION
    profile: Profile = Field(
        default="standard", description="With fast, hidden states come from lower layers."
    )
    like_float32: Annotated[bool, _OMIT_EMPTY] = Field(
        default=False, description="It has 16 bits, and was measured to score like float32."
    )
    own_pooling: Annotated[bool, _OMIT_EMPTY] = Field(
        default=False, description="A helper model's output is not just its mean state or its first one."
    )
    text_prefix: Annotated[str, _OMIT_EMPTY] = Field(default="", description="What an encoder reads first.")
    # The remaining fields are for an external inference server, which reveals little about its model.
    backend: Annotated[str | None, _OMIT_EMPTY] = None
    lacks: Annotated[tuple[Feature, ...], _OMIT_EMPTY] = Field(default=(), description="What it cannot give.")
    probe: Annotated[dict[str, float] | None, _OMIT_EMPTY] = Field(
        default=None, description="Its fingerprint: the likeliest tokens after a few fixed prompts."
    )
    tolerance: Annotated[float, _OMIT_EMPTY] = 0

    @property
    def is_exact(self) -> bool:
        """Return whether it scores as it would in float32, apart from harmless rounding."""
        return self.dtype == "float32" or self.like_float32

    def scores_like(self, other: "ModelIdentity", chat: bool) -> bool:
        """Return whether both models score alike, within the tolerance of `other`, the current model."""
        # The name is not compared: a revision identifies the content, wherever its folder is mounted.
        compared = ("revision", "rendering", "profile", "backend", "own_pooling", "text_prefix")
        if any(getattr(self, name) != getattr(other, name) for name in compared + ("chat_template",) * chat):
            return False
        if self.dtype != other.dtype and not (self.is_exact and other.is_exact):
            return False
        stored, current = self.probe or {}, other.probe or {}
        gaps = [abs(stored[token] - current[token]) for token in stored.keys() & current.keys()]
        return len(gaps) >= _MIN_SHARED_TOKENS * len(stored) and sum(gaps) <= other.tolerance * len(gaps)

    def __str__(self) -> str:
        if self.backend:
            return f"{self.name} (on {self.backend}, known by its scores on fixed prompts)"
        return f"{self.name} (revision {self.revision[:12]}, {self.dtype}, {self.profile} profile)"


class Query(BaseModel):
    """Holds the inputs to one prompt, whose demonstrations carry label words."""

    prompt: Prompt
    inputs: list[dict[str, str]]


class ScoreQuery(Query):
    """Asks for the log-probability of each label for each input."""

    words: list[list[str]] = []  # These are each label's words, the same for every input.
    choices: list[list[str]] | None = None  # Alternatively, each input has its own options.
    scoring: Scoring = "sum"
    states: bool = False  # If true, hidden states are returned too, if the backend has them.
    # If states are returned, this skips the label scores and the work that only they need.
    states_only: bool = False

    def labels(self) -> list[list[list[str]]]:
        """Return the words of each label, for each input."""
        if self.choices is None:
            return [self.words] * len(self.inputs)
        return [[[choice] for choice in choices] for choices in self.choices]


class NextTokenQuery(Query):
    top: int | None = None  # None means the whole vocabulary.
    max_tokens: int  # The context leaves room for a completion of this length.


class CompletionQuery(Query):
    first_tokens: list[list[int]]  # For each input, one completion starts from each of these tokens.
    max_tokens: int


class EmbeddingQuery(BaseModel):
    """Asks a helper model for a vector for each input."""

    inputs: list[str]
    role: Role = "encoder"
    hypotheses: list[str] | None = None  # For a model of pairs, this has the second text of each.
    own_pooling: bool = False  # If false, an encoder gives its mean or first state, and reads no prefix.
    like: ModelIdentity | None = None  # If the scorer offers this encoder, in either role, it is used.

    @classmethod
    def of(
        cls, role: Role, like: ModelIdentity | None, inputs: list[str], hypotheses: list[str] | None = None
    ) -> Self:
        """Return the query for the vectors that `like` gave, or with None for the best ones on offer."""
        own_pooling = like is None or like.own_pooling
        return cls(inputs=inputs, role=role, hypotheses=hypotheses, own_pooling=own_pooling, like=like)

    @model_validator(mode="after")
    def _check_pairs(self) -> Self:
        if len(self.hypotheses or ()) != (len(self.inputs) if self.role in PAIR_ROLES else 0):
            raise ValueError("hypotheses must have a text for each input of a model of pairs, and only then")
        return self


@dataclass(frozen=True)
class Scores:
    model: ModelIdentity
    log_probs: Floats  # (inputs, labels); an input with fewer choices than others is padded with -inf
    truncated: Bools
    states: Floats | None = None  # (inputs, 3, width) in float16
    censored: Bools | None = None  # (inputs, labels); true where the backend could give only a bound


@dataclass(frozen=True)
class Embeddings:
    model: ModelIdentity  # This identifies the helper model.
    vectors: Floats  # (inputs, width) in float16
    truncated: Bools  # It is true where the model did not read all of an input.


@dataclass(frozen=True)
class NextTokens:
    model: ModelIdentity
    tokens: Ints  # (inputs, top), likeliest first
    log_probs: Floats
    truncated: Bools


class Completions(BaseModel):
    model: ModelIdentity
    texts: list[list[str]]


class Rendering(BaseModel):
    """Shows one input as the model reads it."""

    text: str
    n_tokens: int | None = None
    truncated: bool = False
    label_tokens: dict[str, list[str]] = Field(default={}, description="For each word, what is scored.")


class Scorer(Protocol):
    """Runs a language model. Every method blocks, and may be called from many threads at once."""

    def identity(self) -> ModelIdentity:
        """Return the model's identity, or raise `Unavailable` if the model cannot score now."""

    def score(self, query: ScoreQuery) -> Scores: ...

    def render(self, query: ScoreQuery) -> Rendering:
        """Return the query's first input as the model would read it, without running the model."""

    def embed(self, query: EmbeddingQuery) -> Embeddings:
        """Return a helper model's vector for each input.

        The error code is `no_encoder` if there is no such model, or `encoder_not_loaded` if it cannot load.
        """

    def next_tokens(self, query: NextTokenQuery) -> NextTokens: ...

    def complete(self, query: CompletionQuery) -> Completions:
        """Decode greedily from each first token, up to a newline."""

    def train(self, query: "TrainingQuery") -> "TrainedStudent":
        """Fine-tune a student. The caller's progress starts again from 0, with the stage `training`."""


@runtime_checkable
class InProcess(Protocol):
    """Runs a model in this process, so that the process must restart if the model's device fails."""

    def check_alive(self) -> None:
        """Raise `DeviceFailed` if the model can no longer run."""
