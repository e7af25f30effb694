"""The scorer: prompts and continuations in, log-probabilities out. It knows nothing of calibration."""

from dataclasses import dataclass
from typing import Annotated, Literal, Protocol, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from quadcal.arrays import Bools, Floats, Ints
from quadcal.settings import Profile
from quadcal.task.prompt import RENDERING_VERSION, Prompt, Scoring

Feature: TypeAlias = Literal["hidden_states", "encoder", "channel", "whole_labels", "generation"]
LACKS: dict[Feature, str] = {
    "hidden_states": "hidden states, which probe reads. Use auto, which works with what there is",
    "encoder": "a sentence encoder's output. Use auto, which works with what there is",
    "channel": "channel scoring. Use sum",
    "whole_labels": "more than a label's first token, as mean scoring and choice tasks need",
    "generation": "the whole vocabulary's scores, which generation tasks need",
}

_IF_ANY = Field(exclude_if=lambda value: not value)
# The share of a fingerprint's tokens that must come again. The last of a list easily drop off it.
_SHARED_TOKENS = 0.6


class ModelIdentity(BaseModel):
    """All that moves a model's scores."""

    model_config = ConfigDict(frozen=True)

    name: str
    revision: str = Field(description="The hub commit, or a digest of a local folder's files.")
    dtype: str
    chat_template: str | None = Field(default=None, description="A digest of it, if the model has one.")
    rendering: int = RENDERING_VERSION
    profile: Profile = Field(
        default="standard", description="With fast, hidden states come from lower layers."
    )
    # The rest is for an inference server, which reveals little.
    backend: Annotated[str | None, _IF_ANY] = None
    lacks: Annotated[tuple[Feature, ...], _IF_ANY] = Field(default=(), description="What it cannot give.")
    probe: Annotated[dict[str, float] | None, _IF_ANY] = Field(
        default=None, description="Its fingerprint: the likeliest tokens after a few fixed prompts."
    )
    tolerance: Annotated[float, _IF_ANY] = 0

    def scores_like(self, other: "ModelIdentity", chat: bool) -> bool:
        """`other` is the model that runs now, whose tolerance counts."""
        # The name is left out: a revision names the content, wherever its folder is mounted.
        compared = ("revision", "dtype", "rendering", "profile", "backend", *["chat_template"] * chat)
        if any(getattr(self, name) != getattr(other, name) for name in compared):
            return False
        then, now = self.probe or {}, other.probe or {}
        moves = [abs(then[token] - now[token]) for token in then.keys() & now.keys()]
        return len(moves) >= _SHARED_TOKENS * len(then) and sum(moves) <= other.tolerance * len(moves)

    def __str__(self) -> str:
        if self.backend:
            return f"{self.name} (on {self.backend}, known by its scores on fixed prompts)"
        return f"{self.name} (revision {self.revision[:12]}, {self.dtype}, {self.profile} profile)"


class Query(BaseModel):
    """Inputs to one prompt, whose demonstrations carry label words."""

    prompt: Prompt
    inputs: list[dict[str, str]]


class ScoreQuery(Query):
    words: list[list[str]] = []  # each label's words, the same for every input
    choices: list[list[str]] | None = None  # or each input's own options
    scoring: Scoring = "sum"
    states: bool = False  # also return hidden states, if the backend has them
    states_only: bool = False  # and in that case no label scores, which saves the work that only they need

    def labels(self) -> list[list[list[str]]]:
        """For each input, the words of each of its labels."""
        if self.choices is None:
            return [self.words] * len(self.inputs)
        return [[[choice] for choice in choices] for choices in self.choices]


class NextTokenQuery(Query):
    top: int | None = None  # None: the whole vocabulary
    max_tokens: int  # of the completion to come, for which the context leaves room


class CompletionQuery(Query):
    first_tokens: list[list[int]]  # for each input, the tokens to start a completion from
    max_tokens: int


class EmbeddingQuery(BaseModel):
    inputs: list[str]


@dataclass(frozen=True)
class Scores:
    model: ModelIdentity
    log_probs: Floats  # (inputs, labels); an input with fewer choices than others is padded with -inf
    truncated: Bools
    states: Floats | None = None  # (inputs, 3, width) in float16
    censored: Bools | None = None  # (inputs, labels): where the backend could give only a bound


@dataclass(frozen=True)
class Embeddings:
    model: ModelIdentity  # the sentence encoder's
    vectors: Floats  # (inputs, width) in float16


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
    """One input as the model reads it."""

    text: str
    n_tokens: int | None = None
    truncated: bool = False
    label_tokens: dict[str, list[str]] = Field(default={}, description="For each word, what is scored.")


class Scorer(Protocol):
    """Every call blocks, and may be made from many threads at once."""

    def identity(self) -> ModelIdentity:
        """Raises `Unavailable` unless the model can score now."""

    def score(self, query: ScoreQuery) -> Scores: ...

    def render(self, query: ScoreQuery) -> Rendering:
        """The query's first input, with no model work."""

    def embed(self, query: EmbeddingQuery) -> Embeddings:
        """Fails with the code `no_encoder` if there is none, and `encoder_not_loaded` if it cannot be had."""

    def next_tokens(self, query: NextTokenQuery) -> NextTokens: ...

    def complete(self, query: CompletionQuery) -> Completions:
        """Decode greedily from each first token, up to a newline."""
