"""Defines what a fit, a prediction or an evaluation can be asked for.

A request's body is one of these, with further keys that name the task and the version.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
    WrapValidator,
)

from quadcal.task.descriptions import MAX_DESCRIPTION_CHARS
from quadcal.task.features import MAX_FEATURES
from quadcal.task.prompt import Scoring
from quadcal.task.rows import as_object
from quadcal.task.slots import MAX_SLOTS
from quadcal.task.task import Kind
from quadcal.task.values import scalar_to_text


def _explain_labels(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError(
            'must be a list of names, or a map from each name to its words, such as {"a": ["yes", "true"]}'
        ) from None


Label = Annotated[str, BeforeValidator(scalar_to_text)]
DeclaredLabels = Annotated[list[Label] | dict[str, Label | list[Label]], WrapValidator(_explain_labels)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Rate = Annotated[float, Field(gt=0, lt=1)]
Priors = Annotated[
    dict[str, Annotated[float, Field(ge=1e-12, le=1e12)]] | None,
    Field(description="The class shares in live traffic. Labels that are left out divide the rest."),
]


Input = Annotated[
    dict[str, Any],
    BeforeValidator(as_object),
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "object"}]}),
]


History = Annotated[
    list[Input],
    Field(description="Labelled rows that are learned from but not measured, as their labels may be wrong."),
]


SkipUnlabelled = Annotated[
    bool,
    Field(
        description="Leave out the rows that have no label, with a warning. For a file it is on by default.",
    ),
]


OutOfScope = Annotated[
    list[Label] | None,
    Field(max_length=1000, description='The labels of examples that mean "none of these".'),
]


By = Annotated[
    str | None,
    Field(min_length=1, max_length=200, description="Adds `slices`, one for each value of this key."),
]
# For each slice, this has its rows, its atypical rows, and the sum of each label's probability.
Tally: TypeAlias = dict[str, list[Annotated[float, Field(ge=0, le=1e15)]]]


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class PromptRequest(Spec):
    """Describes the prompt. Nothing is added to a template; without one, defaults fill in what is missing."""

    instruction: str | None = None
    template: str | None = Field(default=None, description="Holds {label} once, and fields such as {text}.")
    separator: str = "\n\n"
    demonstrations: list[dict[str, Any]] | None = None
    shots: int | None = Field(
        default=None, ge=0, description="Draw this many demonstrations from the examples."
    )
    chat: bool = False
    trim: bool | None = Field(
        default=None,
        description="Ignore white space around texts, line endings and the composition of accents. "
        "It is on by default for classification. /score always reads texts as they are.",
    )
    clean: bool | None = Field(
        default=None,
        description="Read only the visible words of HTML, and the new message of a mail. "
        "It is on by default for classification. /score always reads texts as they are.",
    )
    slots: list[str] | None = Field(
        default=None,
        max_length=MAX_SLOTS,
        description="The fields that the template shows, whose names may hold spaces and any script. "
        "By default, they are the template's identifiers and any other braces that name a key of the rows.",
    )
    defaults: bool = Field(
        default=False,
        description="Fill in the instruction and the demonstrations even though there is a template.",
    )

    @property
    def uses_defaults(self) -> bool:
        return self.template is None or self.defaults

    @property
    def uses_default_demonstrations(self) -> bool:
        return self.uses_defaults and self.demonstrations is None and self.shots is None


class MethodSpec(Spec):
    method: str | None = Field(default=None, description="See GET /methods. Fixed labels default to auto.")
    options: dict[str, Any] = {}
    priors: Priors = None


class PromptChange(Spec):
    """Holds the parts of a prompt that a refit can change."""

    trim: bool | None = None
    clean: bool | None = None


class RefitSpec(MethodSpec):
    feedback: bool = Field(default=False, description="Add the task's feedback to the examples.")
    prompt: PromptChange | None = None
    relabel: dict[str, Label | None] | None = Field(
        default=None,
        description="Maps old labels to new names. Labels with one name are merged, and null drops a label.",
    )
    examples: list[Input] | None = Field(
        default=None, description="More labelled rows, which may bring new labels."
    )
    history: History = []
    skip_unlabelled: SkipUnlabelled = False
    out_of_scope: OutOfScope = None
    pool: bool | None = Field(
        default=None,
        description="Let `novelty` learn from the task's pool what its traffic is like. By default it does "
        "if that needs only the sentence encoder.",
    )
    student: bool = Field(default=True, description="Keep the version's student, if it has one.")
    draft: bool = Field(
        default=False,
        description="Leave the new version inactive, and remove earlier drafts that were never activated.",
    )

    @property
    def changes_nothing(self) -> bool:
        changes = (
            self.draft,
            self.feedback,
            self.prompt,
            self.relabel,
            self.examples,
            self.history,
            self.out_of_scope,
            self.pool,
            not self.student,
        )
        return self.method is None and not (any(changes) or self.model_fields_set & {"options", "priors"})


class DistillSpec(Spec):
    max_disagreement: float = Field(
        default=0.05,
        ge=0.001,
        lt=1,
        description="The most that the answers, deferrals included, may differ from the full calibrator's.",
    )
    limit: int = Field(
        default=10_000, ge=1, le=20_000, description="Use at most this many texts of the pool."
    )
    seed: Seed = 0


class EvaluationSpec(Spec):
    examples: list[Input] = Field(
        default=[],
        min_length=1,
        description="Labelled rows that the fit did not see. Default: the logged rows.",
    )
    skip_unlabelled: SkipUnlabelled = False
    priors: Priors = None
    out_of_scope: OutOfScope = None
    max_error: Rate | None = Field(default=None, description="Adds `abstention`: what `abstain` would do.")
    by: By = None


class EstimateSpec(Spec):
    inputs: list[Input] = Field(description="The batch, or the next part of it.")
    examples: list[Input] = Field(default=[], description="Labelled rows, drawn from this batch at random.")
    same_traffic: bool = Field(
        default=False, description="Say that the task's own random rows are a sample of this batch."
    )
    by: By = None
    tally: Tally = Field(default={}, description="The value from the response to the batch's previous part.")


class FitSpec(MethodSpec):
    kind: Kind = "classification"
    examples: list[Input] = Field(default=[], description="Each has a label, and its fields or log_probs.")
    history: History = []
    skip_unlabelled: SkipUnlabelled = False
    labels: DeclaredLabels | None = Field(
        default=None,
        description="Label names, or a map from name to words. By default, the examples' labels.",
    )
    descriptions: dict[str, Annotated[str, Field(max_length=MAX_DESCRIPTION_CHARS)]] | None = Field(
        default=None, description="What each label means."
    )
    features: list[str] | None = Field(
        default=None,
        max_length=MAX_FEATURES,
        description="Keys that hold numbers or categories, such as a judge's verdict. They are never read as "
        "text. By default, rows that have only such keys use them all.",
    )
    out_of_scope: OutOfScope = None
    prompt: PromptRequest = PromptRequest()
    scoring: Scoring = "sum"
    max_tokens: int | None = Field(default=None, ge=1, le=256, description="The token limit of an answer.")
    estimate_size: int | None = Field(
        default=None, ge=1, description="Fit on a stratified sample this large."
    )
    seed: Seed = 0


class RunningMean(Spec):
    mean: list[Annotated[float, Field(ge=-1e13, le=1e13)]] = Field(description="One value for each label.")
    count: int = Field(ge=1, lt=2**53)


MAX_EXPLAINED = 20


class PredictSpec(Spec):
    priors: Priors = None
    coverage: Rate | None = Field(default=None, description="Adds `prediction_set`, with this coverage.")
    per_class: bool = Field(default=False, description="Make `coverage` hold within every class.")
    max_error: Rate | None = Field(
        default=None, description="Adds `abstain`; the other predictions are wrong at most this often."
    )
    target_recall: dict[str, Rate] | None = Field(
        default=None, description="Adds `decision`, which finds this share of a label's inputs."
    )
    target_precision: dict[str, Rate] | None = Field(
        default=None, description="Adds `decision`, which is right this often when it is that label."
    )
    costs: dict[str, dict[str, Annotated[float, Field(ge=0, le=1e12)]]] | None = Field(
        default=None,
        description="Adds `decision`, of least expected cost. It maps the true label, then the decided one, "
        "to a cost. A mistake that is not listed costs 1.",
    )
    explain: int = Field(
        default=0,
        ge=0,
        le=MAX_EXPLAINED,
        description="Adds this many `similar_examples`. It needs an admin key.",
    )
    top_k: int | None = Field(
        default=None, ge=1, description="Keep only this many entries in `probabilities`, likeliest first."
    )
    raw: bool = Field(default=False, description="Return `raw` even where it costs extra model work.")
    defer: bool = Field(default=True, description="If false, a version's student answers every text itself.")
    batch_mean: Literal["frozen", "request", "running"] = Field(
        default="frozen", description="For bc and bcl: where the subtracted mean comes from."
    )
    running_mean: RunningMean | None = Field(default=None, description="The value from the last response.")

    @property
    def guarantees(self) -> list[str]:
        """Return the keys that it has which rely on the examples' out-of-fold predictions."""
        keys = "coverage", "max_error", "target_recall", "target_precision"
        return [key for key in keys if getattr(self, key)]


class ScoreSpec(Spec):
    labels: DeclaredLabels
    inputs: list[Input]
    prompt: PromptRequest = PromptRequest()
    scoring: Scoring = "sum"
