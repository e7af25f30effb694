"""Defines the types that the client returns, which are the API's JSON. A newer server may add keys."""

from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

Kind: TypeAlias = Literal["classification", "multilabel", "choice", "generation"]
Sampling: TypeAlias = Literal["random", "selected"]


class Notice(TypedDict):
    code: str
    detail: str
    hint: str
    params: dict[str, Any]


class Estimate(TypedDict):
    value: float
    low: float
    high: float


class Catch(TypedDict):
    caught: Estimate | None
    false_alarms: Estimate


class NoveltyCatch(Catch):
    threshold: float


class Detection(TypedDict):
    n_rows: int
    auroc: float | None
    novelty: list[NoveltyCatch]
    atypical: Catch | None


class Standing(TypedDict):
    method: str
    accuracy: Estimate
    log_loss: float


class Report(TypedDict):
    """Holds the measures. For a multilabel task, `accuracy` is the share of rows with every label right."""

    n_rows: int
    accuracy: Estimate
    raw_accuracy: Estimate | None
    columns: NotRequired[list[dict[str, Any]]]
    micro_f1: NotRequired[Estimate]
    macro_f1: Estimate | None
    ece: Estimate | None
    advice: list[str]
    methods: list[Standing]
    per_class: list[dict[str, Any]]
    confusion: list[list[int]]
    reliability: list[dict[str, float]]
    risk_coverage: list[dict[str, float]]
    suspect_rows: list[dict[str, Any]]
    out_of_scope: NotRequired[Detection]


class _Source(TypedDict):
    task_id: str
    version: int
    method: str
    warnings: list[Notice]


class Columns(TypedDict):
    names: dict[str, str]
    ignored: list[str]
    positions: NotRequired[list[str]]


class TaskInterface(TypedDict):
    task_id: str
    version: int
    kind: str
    labels: list[str]
    descriptions: NotRequired[dict[str, str]]
    out_of_scope: NotRequired[list[str]]
    fields: list[str]
    columns: Columns | None
    has_student: NotRequired[bool]


class Student(TypedDict):
    encoder: dict[str, Any]
    teacher_version: int | None
    n_trained: int
    n_held_out: int
    max_disagreement: float
    agreement: float
    deferred_share: float
    agreement_alone: float
    accuracy_alone: Estimate | None
    rows_per_second: float


class Cost(TypedDict):
    ms_per_row: float
    model_share: float
    ms_by_model: dict[str, float]


class Calibrator(_Source):
    features: NotRequired[list[dict[str, Any]]]
    active: bool
    draft: NotRequired[bool]
    parent: NotRequired[int | None]
    by: NotRequired[str | None]
    note: NotRequired[str | None]
    changes: NotRequired[list[str]]
    descriptions: NotRequired[dict[str, str]]
    kind: str
    options: NotRequired[dict[str, Any]]
    labels: list[str]
    label_words: dict[str, list[str]]
    out_of_scope: NotRequired[list[str]]
    priors: NotRequired[dict[str, float] | None]
    n_examples: int
    n_unlabelled: NotRequired[int]
    n_history: NotRequired[int]
    model: dict[str, Any] | None
    encoder: NotRequired[dict[str, Any] | None]
    second_encoder: NotRequired[dict[str, Any] | None]
    tuned_encoder: NotRequired[dict[str, Any] | None]
    entailment_model: NotRequired[dict[str, Any] | None]
    runs: NotRequired[list[str] | None]
    cost: NotRequired[Cost | None]
    prompt: dict[str, Any] | None
    columns: NotRequired[Columns]
    scoring: NotRequired[str]
    seed: NotRequired[int]
    created_at: str
    report: Report | None
    comparison: NotRequired[dict[str, Any]]
    student: NotRequired[Student]


class Abstention(Catch):
    max_error: float
    answered: Estimate
    error: Estimate | None


class ChangedRow(TypedDict):
    row: str
    id: str | float | None
    text: NotRequired[str]
    label: str | list[str] | None
    old: str | list[str]
    new: str | list[str]
    change: Literal["broken", "fixed", "wrong", "changed"]


class BaselineComparison(TypedDict):
    baseline: int
    n_rows: int
    old_accuracy: Estimate
    new_accuracy: Estimate
    gain: Estimate
    old_micro_f1: NotRequired[Estimate]
    new_micro_f1: NotRequired[Estimate]
    micro_f1_gain: NotRequired[Estimate]
    n_broken: int
    n_fixed: int
    n_changed: int
    changed_rows: list[ChangedRow]
    old_ms_per_row: NotRequired[float | None]
    new_ms_per_row: NotRequired[float | None]


class Slice(TypedDict):
    n_rows: int
    accuracy: Estimate
    micro_f1: NotRequired[Estimate]
    gain: NotRequired[Estimate]
    micro_f1_gain: NotRequired[Estimate]


class Shadow(TypedDict):
    n_rows: int
    n_changed: int
    changed_share: Estimate
    n_labelled: int
    n_broken: int
    n_fixed: int
    changed_rows: list[ChangedRow]


class LoggingStatus(TypedDict):
    task_id: str
    share: float
    days: float
    n_rows: int
    is_full: bool


class LiveMeasures(TypedDict):
    n_rows: int
    n_labelled: int
    n_out_of_scope: int
    labelled_share: float | None
    accuracy: Estimate | None
    answered_error: Estimate | None
    calibration_error: Estimate | None


class Live(LiveMeasures):
    task_id: str
    by_version: dict[str, LiveMeasures]
    by_day: dict[str, LiveMeasures]
    warnings: list[Notice]


class Event(TypedDict):
    id: str
    at: str
    by: str | None
    action: str
    note: str | None
    version: int | None
    details: dict[str, Any]


class Evaluation(_Source):
    """Holds the measures. For logged rows, `report` is None if none of them has a label to measure on."""

    labels: list[str]
    report: Report
    shadow: NotRequired[Shadow]
    abstention: NotRequired[Abstention]
    comparison: NotRequired[BaselineComparison]
    slices: NotRequired[dict[str, Slice]]


class Prediction(TypedDict):
    """Holds one answer. A multilabel task's is in `labels`, and its `label` is only the likeliest one."""

    label: str
    labels: NotRequired[list[str]]
    confidence: float | None
    probabilities: dict[str, float] | None
    raw: dict[str, Any] | None
    novelty: NotRequired[float | None]
    atypical: bool | None
    truncated: bool
    censored: bool
    answered_by: NotRequired[Literal["student", "encoder", "model"]]
    id: NotRequired[str | float]
    index: NotRequired[int]
    prediction_set: NotRequired[list[str]]
    abstain: NotRequired[bool]
    decision: NotRequired[str | list[str]]
    similar_examples: NotRequired[list[dict[str, Any]]]


class RunningMean(TypedDict):
    mean: list[float]
    count: int


class Predictions(_Source):
    predictions: list[Prediction]
    running_mean: NotRequired[RunningMean]


class Scores(TypedDict):
    labels: list[str]
    log_probs: list[list[float]]
    truncated: list[bool]
    censored: list[list[str]]
    model: dict[str, Any]
    prompt: dict[str, Any]


class FeedbackRow(TypedDict):
    row: str
    id: str | float | None
    fields: dict[str, str]
    log_probs: NotRequired[dict[str, Any]]
    label: str | None
    labels: NotRequired[list[str]]
    current_label: str | None
    current_labels: NotRequired[list[str]]
    earlier_labels: NotRequired[list[str]]
    sampling: Sampling
    by: NotRequired[str]
    received_at: str


class Erasure(TypedDict):
    """Says what an erasure removed. `version` was fitted to replace one of `removed_versions`."""

    task_id: str
    rows: int
    unknown_ids: int
    removed_versions: list[int]
    version: int | None


class Progress(TypedDict):
    stage: str
    done: int
    total: int


class Failure(Notice):
    status: int


class Job(TypedDict):
    id: str
    task_id: str
    operation: NotRequired[Literal["fit", "refit", "distill", "erase"]]
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: Progress
    version: int | None
    result: Calibrator | Erasure | None
    error: Failure | None
