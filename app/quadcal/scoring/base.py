"""The scorer: prompts and continuations in, log-probabilities out. It knows nothing of calibration."""

from dataclasses import dataclass
from typing import Protocol

from pydantic import BaseModel, ConfigDict, Field

from quadcal.arrays import Bools, Floats, Ints
from quadcal.settings import Profile
from quadcal.task.prompt import RENDERING_VERSION, Prompt, Scoring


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

    def scores_like(self, other: "ModelIdentity", chat: bool) -> bool:
        # The name is left out: a revision names the content, wherever its folder is mounted.
        ignored = {"name"} if chat else {"name", "chat_template"}
        return self.model_dump(exclude=ignored) == other.model_dump(exclude=ignored)

    def __str__(self) -> str:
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
