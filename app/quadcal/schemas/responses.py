"""Defines the bodies of responses."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from quadcal.actor import KeyRole
from quadcal.errors import Notice
from quadcal.files.reading import FileInfo
from quadcal.methods.base import Method, Needs
from quadcal.methods.registry import METHODS
from quadcal.pipeline.estimating import Shares
from quadcal.pipeline.evaluate import Findings
from quadcal.pipeline.specs import RunningMean, Tally
from quadcal.schemas.live import Shadow
from quadcal.schemas.versions import OfVersion
from quadcal.scoring.base import ModelIdentity
from quadcal.task.columns import Columns
from quadcal.task.omitted import omitted_if
from quadcal.task.prompt import Prompt
from quadcal.task.rows import Row, Sampling
from quadcal.task.task import Kind

T = TypeVar("T")

# A field of this type is left out of the JSON when it is None.
Optional = Annotated[T | None, Field(exclude_if=lambda value: value is None)]


class TaskInterface(OfVersion):
    """Says what a version takes and gives, and shows none of its texts."""

    kind: Kind
    labels: list[str]
    descriptions: dict[str, str] = Field(description="What the labels mean. Empty for a predict key.")
    out_of_scope: list[str] = Field(description='The labels that mean "none of these".')
    fields: list[str] = Field(description="The fields that an input must have. Empty if it takes log_probs.")
    columns: Columns | None = Field(description="The columns of the file that it was fitted on.")
    has_student: bool


class Estimates(Shares, OfVersion):
    warnings: list[Notice]
    slices: dict[str, Shares] | None = omitted_if(None, "For `by`, the largest first.")
    tally: Tally = Field(description="Send it with the batch's next part, if there is one.")


class KeyInfo(BaseModel):
    name: str | None = Field(description="Null on a server that has no keys.")
    role: KeyRole
    tasks: list[str] = Field(description="The patterns of the tasks that it may reach.")
    task_ids: list[str] = Field(description="The tasks that match those now.")


class Pruned(BaseModel):
    removed: list[int]


class Erasure(BaseModel):
    task_id: str
    rows: int = Field(default=0, description="The rows that were erased, including those of waiting jobs.")
    unknown_ids: int = Field(default=0, description="How many of the request's IDs no row had.")
    removed_versions: list[int] = Field(
        default=[], description="These showed an erased text in their prompt."
    )
    version: int | None = Field(
        default=None, description="The version that was fitted to replace one of those."
    )


class Answer(BaseModel):
    label: str
    probabilities: dict[str, float] | None = Field(default=None, description="Null for generation.")


class SimilarExample(BaseModel):
    """Shows a labelled example. Its fields, such as `text`, are further keys."""

    model_config = ConfigDict(extra="allow")

    label: Optional[str] = None
    labels: Optional[list[str]] = None
    similarity: float = Field(description="A cosine, which is 1 for the same text.")
    id: Optional[str | int | float | bool] = None

    @classmethod
    def of(cls, row: Row, similarity: float) -> Self:
        answer = {"label": row.label} if row.labels is None else {"labels": row.labels}
        return cls.model_validate({**row.fields, **answer, "similarity": similarity, "id": row.id})


class Prediction(Answer):
    labels: Optional[list[str]] = Field(
        default=None,
        description="A multilabel task's answer. Its `label` is only the likeliest one, given or not.",
    )
    confidence: float | None = Field(default=None, description="The probability of `label`.")
    raw: Answer | None = Field(default=None, description="The model before calibration.")
    id: Optional[str | int | float | bool] = None
    index: Optional[int] = Field(default=None, description="The position of `label` in `choices`.")
    prediction_set: Optional[list[str]] = Field(default=None, description="For `coverage`, likeliest first.")
    abstain: Optional[bool] = Field(default=None, description="True if `max_error` calls for a person.")
    decision: Optional[str | list[str]] = Field(
        default=None,
        description="For `target_recall`, `target_precision` or `costs`. A multilabel task gives a list.",
    )
    similar_examples: Optional[list[SimilarExample]] = Field(default=None, description="For `explain`.")
    novelty: float | None = Field(
        default=None,
        description="From 0 to 1: about the share of in-scope inputs that are more like the examples than "
        "this one is. Null if that is unknown.",
    )
    atypical: bool | None = Field(
        default=None, description="Whether the input is unlike the estimate set. Null if that is unknown."
    )
    truncated: bool = Field(default=False, description="A model that answered did not read the whole text.")
    censored: bool = Field(default=False, description="A label had no exact score, so a bound was used.")
    answered_by: Literal["student", "encoder", "model"] = Field(
        default="model", description="`encoder` means that the helper models needed no language model."
    )


class Predictions(BaseModel):
    predictions: list[Prediction]
    warnings: list[Notice] = []
    running_mean: Optional[RunningMean] = None


class _Source(OfVersion):
    method: str


class PredictResponse(Predictions, _Source):
    pass


class Evaluation(Findings, _Source):
    shadow: Optional[Shadow] = Field(default=None, description="Set if the logged rows were used.")


class FeedbackReceipt(BaseModel):
    task_id: str
    accepted: int
    first_row: str | None = Field(
        description="The `row` of the first. The number at its end counts the others."
    )
    unknown_ids: list[str | int | float | bool] = Field(
        description="No logged row has these, so they were left out."
    )
    warnings: list[Notice]


class FeedbackStatus(OfVersion):
    received: int = Field(description="The total number of feedback rows.")
    pending: int = Field(description="Rows that a refit with feedback would add to this version, or correct.")


class PoolReceipt(BaseModel):
    task_id: str
    accepted: int = Field(description="The rows that were added.")
    duplicates: int = Field(description="The rows that the pool already had, or that the request repeats.")
    size: int = Field(description="The rows that the pool now holds.")
    file: Optional[FileInfo] = None
    warnings: list[Notice]


class PoolRow(BaseModel):
    index: int = Field(description="The row's position, which changes only when earlier rows leave the pool.")
    id: str | int | float | bool | None
    fields: dict[str, str]


class PoolPage(BaseModel):
    task_id: str
    size: int = Field(description="The rows that the whole pool holds.")
    items: list[PoolRow]
    next: str | None = Field(description="Pass it as `cursor` for the next page.")


class Suggestion(BaseModel):
    index: int = Field(description="The input's position in `inputs`, or in the pool.")
    input: dict[str, str]
    margin: float = Field(
        description="How far the likeliest label leads the next, or the nearest label is from its threshold."
    )
    prediction: Prediction


class Suggestions(OfVersion):
    items: list[Suggestion] = Field(description="The inputs to label, most useful first.")
    next: str | None = Field(default=None, description="After a `cursor`, the one for the pool's next rows.")


class TextToLabel(BaseModel):
    fields: dict[str, str]
    id: str | int | float | bool | None
    sampling: Sampling = Field(description="Send it with the text's label, as feedback.")
    guess: str | list[str] | None = Field(
        description="Null for a random text, so that it cannot sway the measurement."
    )


class TextsToLabel(OfVersion):
    items: list[TextToLabel] = Field(description="It is empty if the pool has no text without a label.")
    pool_size: int
    n_left: int = Field(description="The distinct texts of the pool that have no label yet.")
    n_random: int = Field(
        description="The distinct random texts that have a label, as examples or as feedback."
    )
    n_selected: int


class FilePreview(FileInfo):
    rows: list[dict[str, str]] = Field(description="The first few rows, under the file's own column names.")
    warnings: list[Notice]


class ScoreResponse(BaseModel):
    labels: list[str]
    log_probs: list[list[float]] = Field(description="A row for each input, over the whole vocabulary.")
    truncated: list[bool]
    censored: list[list[str]] = Field(description="For each input, the labels whose score is only a bound.")
    model: ModelIdentity
    prompt: Prompt


class MethodInfo(BaseModel):
    name: str
    description: str
    needs: Needs = Field(description="What the method needs of the examples: nothing, texts, or labels too.")
    kinds: list[Kind]
    options: dict[str, Any] = Field(description="The JSON Schema of each option.")


class MethodList(BaseModel):
    items: list[MethodInfo]
    next: None = None

    @classmethod
    def of_all(cls, kinds_of: Callable[[type[Method]], list[Any]]) -> Self:
        items = [
            MethodInfo(
                name=name,
                description=inspect.cleandoc(method.__doc__ or "").partition("\n")[0],
                needs=method.needs,
                kinds=kinds_of(method),
                options=method.options_model().model_json_schema()["properties"],
            )
            for name, method in METHODS.items()
        ]
        return cls(items=items)
