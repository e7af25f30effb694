"""Describes a version to its users. It imports none of the methods, so that a command can start quickly."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from quadcal.errors import Notice
from quadcal.evaluation.comparison import Comparison
from quadcal.evaluation.report import Report
from quadcal.scoring.base import ModelIdentity
from quadcal.student.student import StudentInfo
from quadcal.task.columns import Columns
from quadcal.task.features import Feature
from quadcal.task.labels import Labels
from quadcal.task.omitted import omitted_if
from quadcal.task.prompt import Prompt, Scoring
from quadcal.task.task import Kind


class Cost(BaseModel):
    """Says what a prediction costs, as it was measured while the version was made."""

    ms_per_row: float = Field(description="The models' time for an average row, in batches.")
    model_share: float = Field(description="The share of rows that the language model reads.")
    ms_by_model: dict[str, float] = Field(description="The time for a row that a model reads.")


class Summary(BaseModel):
    """Describes a fit to its caller."""

    kind: Kind
    method: str
    options: dict[str, Any]
    chosen: dict[str, Any] = Field(description="The settings that the method chose.")
    labels: list[str]
    label_words: Labels
    descriptions: dict[str, str] = omitted_if({}, "What the labels mean.")
    out_of_scope: list[str] = omitted_if([], 'The labels that mean "none of these".')
    priors: dict[str, float] | None
    n_examples: int = Field(description="Rows in the estimate set, which leaves out demonstrations.")
    n_unlabelled: int = omitted_if(0, "How many of those rows have no label.")
    n_history: int = omitted_if(0, "How many of those rows came as history.")
    model: ModelIdentity | None
    encoder: ModelIdentity | None = Field(description="The sentence encoder, if predictions use one.")
    second_encoder: ModelIdentity | None = Field(default=None, description="Set if predictions use one.")
    tuned_encoder: ModelIdentity | None = Field(default=None, description="Set if predictions use one.")
    entailment_model: ModelIdentity | None = Field(default=None, description="Set if predictions use one.")
    runs: list[str] | None = Field(
        default=None, description="The names of the models that a prediction needs. Null for older versions."
    )
    cost: Cost | None = Field(default=None, description="Null if no model was timed.")
    prompt: Prompt | None
    columns: Columns | None = omitted_if(
        None, "Present if it was fitted on a file whose columns are not named after their fields."
    )
    features: list[Feature] = omitted_if([], "How each feature column is read.")
    scoring: Scoring
    seed: int
    created_at: datetime
    warnings: list[Notice]
    report: Report | None = Field(description="Null when too few random examples have a label.")
    comparison: Comparison | None = omitted_if(None, "Set by a refit.")
    student: StudentInfo | None = omitted_if(None, "Set if the version was distilled.")
