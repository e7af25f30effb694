"""Defines the keyword arguments of the clients' methods, most of which are the keys of a request's body.

A key that is not listed here is sent all the same, so that a newer server's keys can be used.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

from ..answers import Kind, RunningMean, Sampling

Scoring: TypeAlias = Literal["sum", "mean", "first_token", "channel"]
# These are the labels' names, or a map from each name to its words.
Labels: TypeAlias = Sequence[str] | Mapping[str, str | Sequence[str]]


class FileSettings(TypedDict, total=False):
    """Says how to read a file or a data frame."""

    text_column: str | Iterable[str] | None
    feature_column: str | Iterable[str] | None
    label_column: str | Iterable[str] | None
    label_separator: str | None
    skip_untagged: bool | None
    sheet: str | None
    encoding: str | None
    labelled: bool | None


class PreviewSettings(FileSettings, total=False):
    kind: Kind


class Prompt(TypedDict, total=False):
    instruction: str | None
    template: str | None
    separator: str
    demonstrations: Sequence[Mapping[str, Any]] | None
    shots: int | None
    chat: bool
    trim: bool | None
    clean: bool | None
    slots: Sequence[str] | None
    defaults: bool


class PromptChange(TypedDict, total=False):
    trim: bool | None
    clean: bool | None


class NoteSettings(TypedDict, total=False):
    note: str | None  # This goes into the task's record of changes.


class _VersionSettings(FileSettings, NoteSettings, total=False):
    method: str | None
    options: Mapping[str, Any]
    priors: Mapping[str, float] | None
    activate: bool
    skip_unlabelled: bool
    out_of_scope: str | Sequence[str] | None


class FitSettings(_VersionSettings, total=False):
    task_id: str | None
    kind: Kind
    labels: Labels | None
    descriptions: Mapping[str, str] | None
    features: Sequence[str] | None
    prompt: Prompt
    scoring: Scoring
    max_tokens: int | None
    estimate_size: int | None
    seed: int


class RefitSettings(_VersionSettings, total=False):
    version: int | None
    feedback: bool
    prompt: PromptChange | None
    relabel: Mapping[str, str | None] | None
    pool: bool | None
    draft: bool
    student: bool


class DistillSettings(NoteSettings, total=False):
    version: int | None
    max_disagreement: float
    limit: int
    seed: int
    activate: bool


class PredictSettings(TypedDict, total=False):
    version: int | None
    priors: Mapping[str, float] | None
    coverage: float | None
    per_class: bool
    max_error: float | None
    target_recall: Mapping[str, float] | None
    target_precision: Mapping[str, float] | None
    costs: Mapping[str, Mapping[str, float]] | None
    explain: int
    top_k: int | None
    raw: bool
    defer: bool
    batch_mean: Literal["frozen", "request", "running"]
    running_mean: RunningMean | None


class ScoreSettings(TypedDict, total=False):
    prompt: Prompt
    scoring: Scoring


class EvaluateSettings(FileSettings, total=False):
    skip_unlabelled: bool
    version: int | None
    priors: Mapping[str, float] | None
    out_of_scope: str | Sequence[str] | None
    max_error: float | None
    baseline: int | None
    limit: int | None
    by: str | None


class EstimateSettings(FileSettings, total=False):
    same_traffic: bool
    by: str | None
    version: int | None
    tally: Mapping[str, Sequence[float]]


class FeedbackSettings(FileSettings, total=False):
    sampling: Sampling | None
    out_of_scope: str | Sequence[str] | None
    skip_unlabelled: bool
    version: int | None


class PoolSettings(FileSettings, total=False):
    version: int | None


class SuggestSettings(TypedDict, total=False):
    count: int
    version: int | None
    limit: int | None
    cursor: int | None


class LabellingSettings(TypedDict, total=False):
    count: int
    random_share: float
    version: int | None


class PageParameters(TypedDict, total=False):
    cursor: int | str | None
    limit: int


class DriftParameters(TypedDict, total=False):
    version: int | None
    hours: int
