"""Builds the report that comes with a calibrator."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import BaseModel, Field

from quadcal.arrays import Bools, Floats
from quadcal.evaluation import metrics
from quadcal.evaluation.confusion import ClassMeasures, Confusion, mean_f1, micro_f1
from quadcal.evaluation.curves import precision_recall
from quadcal.evaluation.estimate import Estimate
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.label_space import AnyOf
from quadcal.evaluation.measures import Measures, accuracy, measure, measure_majority
from quadcal.evaluation.out_of_scope import Detection
from quadcal.task.omitted import omitted_if
from quadcal.task.rows import Row

_MAX_SUSPECTS = 20


class ReliabilityBin(BaseModel):
    rows: int
    confidence: float
    accuracy: float


class RiskPoint(BaseModel):
    threshold: float
    coverage: float = Field(description="The share of rows whose confidence reaches the threshold.")
    error: float = Field(description="The error rate on those rows.")
    error_bound: float = Field(description="The lowest max_error that this threshold supports.")


class Suspect(BaseModel):
    row: str = Field(description="As in `examples[17]`, or `line 18` of a file.")
    id: str | int | float | bool | None
    label: str
    predicted: str
    confidence: float


class Standing(BaseModel):
    method: str
    accuracy: Estimate
    log_loss: float


class CurvePoint(BaseModel):
    rows: int = Field(description="How many labelled examples the method was fitted on.")
    accuracy: float
    log_loss: float


class LearningCurve(BaseModel):
    points: list[CurvePoint]
    more_labels_help: bool = Field(description="Log loss was clearly lower on all the examples than on half.")


class _Size(BaseModel):
    n_rows: int = Field(description="How many labelled rows were measured. Selected feedback is not.")


class ColumnMeasures(BaseModel):
    name: str
    agreement: Estimate | None = Field(description="How often it names the label. Null if it holds others.")
    accuracy_alone: Estimate = Field(description="The accuracy of a calibrator on this column alone.")
    accuracy_added: float = Field(description="How much accuracy the fit loses without it.")
    log_loss_saved: float = Field(description="How much its log loss grows without it.")


class Report(Measures, _Size):
    """Describes how well a calibrator does. Choice and generation tasks get only the two accuracies."""

    micro_f1: Estimate | None = omitted_if(
        None, "For a multilabel task, whose accuracy is the share of rows with every label right."
    )
    raw_accuracy: Estimate | None = Field(
        description="The model's accuracy before calibration. Null for a multilabel task, or features alone."
    )
    advice: list[str] = []
    raw: Measures | None = None
    majority: Measures | None = Field(default=None, description="Always answering with the class shares.")
    methods: list[Standing] = Field(default=[], description="Best first.")
    columns: list[ColumnMeasures] = omitted_if([], "An entry for each feature.")
    learning_curve: LearningCurve | None = None
    per_class: list[ClassMeasures] = []
    confusion: list[list[int]] = Field(default=[], description="Rows counted by true, then predicted, label.")
    reliability: list[ReliabilityBin] = []
    risk_coverage: list[RiskPoint] = []
    suspect_rows: list[Suspect] = Field(default=[], description="Probably mislabelled, likeliest first.")
    out_of_scope: Detection | None = omitted_if(
        None, "Present if some rows were out of scope. The other figures leave those rows out."
    )


def build_report(result: HeldOut, raw: Floats | None, labels: Sequence[str]) -> Report:
    """Build the report. `raw` has the model's probabilities for the first rows, if there are any."""
    if isinstance(result.space, AnyOf):
        report = _measure_any_of(result, result.space, labels)
    else:
        report = _measure_one_of(result, raw, labels)
    for column, measures in enumerate(report.per_class):
        measures.curve = precision_recall(result.of_label(column), len(labels))
    report.risk_coverage = risk_coverage(result)
    return report


def _measure_one_of(result: HeldOut, raw: Floats | None, labels: Sequence[str]) -> Report:
    shares = np.bincount(result.y, result.weights, minlength=len(labels)) / result.weights.sum()
    first = slice(0 if raw is None else len(raw))
    model = (
        None if raw is None else HeldOut(raw, result.y[first], result.groups[first], result.weights[first])
    )
    confusion = metrics.confusion(result.probabilities.argmax(axis=1), result.y, len(labels))
    calibrated, majority = measure(result), measure_majority(result, shares)
    uncalibrated = measure(model) if model else None
    advice = []
    if calibrated.accuracy.low <= majority.accuracy.value < 1:
        baseline = f"the {majority.accuracy.value:.0%} of always answering {labels[shares.argmax()]!r}"
        advice.append(
            f"The labels are told apart, but it is hard to beat {baseline}. Judge it by the figures for each "
            "label, and use a recall target to find a rare label."
            if _tells_labels_apart(result, shares)
            else f"Accuracy is not clearly above {baseline}. Judge it by the figures for each label, "
            "and check the labels and the prompt."
        )
    if model and model.design.clearly_positive(model.right - result.right[first].astype(float)):
        advice.append(
            "The raw model is more accurate than this calibrator. The ranking may show a better method."
        )
    return Report(
        n_rows=len(result.y),
        **dict(calibrated),
        raw_accuracy=uncalibrated.accuracy if uncalibrated else None,
        advice=advice,
        raw=uncalibrated,
        majority=majority,
        per_class=Confusion(result).per_class(labels),
        confusion=confusion.astype(int).tolist(),
        reliability=reliability(result.confidence, result.right, result.weights),
    )


def _measure_any_of(result: HeldOut, space: AnyOf, labels: Sequence[str]) -> Report:
    truth, given = result.y.astype(bool), space.given(result.probabilities)
    per_class, f1s = [], []
    for column, (label, cut) in enumerate(zip(labels, np.atleast_2d(space.thresholds).T)):
        own = result.of_label(column)
        # Dividing by the thresholds makes the likelier side the one that was decided.
        confusion = Confusion(replace(own, probabilities=own.probabilities / np.column_stack([1 - cut, cut])))
        per_class.append(confusion.per_class(["", label])[1])
        f1s.append(confusion.f1()[:, 1])
    micro = micro_f1((given & truth).sum(axis=1), (given != truth).sum(axis=1), result.design)
    counts = np.sort(truth.sum(axis=0))[::-1]
    constant = np.max(2 * np.cumsum(counts) / (len(truth) * np.arange(1, len(counts) + 1) + counts.sum()))
    advice = (
        f"Micro-F1 is not clearly above the {constant:.0%} of giving every text the commonest labels. Judge "
        "it by the figures for each label, and check the labels."
    )
    return Report(
        n_rows=len(truth),
        accuracy=accuracy(result),
        micro_f1=micro,
        macro_f1=mean_f1(np.transpose(f1s), result.labels_seen, given.sum(axis=0) > 0)
        if truth.any()
        else None,
        raw_accuracy=None,
        advice=[advice] if micro.low <= constant and truth.any() else [],
        per_class=per_class,
        reliability=reliability(result.probabilities.ravel(), truth.ravel(), np.ones(truth.size)),
    )


def _tells_labels_apart(result: HeldOut, shares: Floats) -> bool:
    """Return whether accuracy would be clearly above chance if all labels were equally common."""
    present = np.flatnonzero(shares)
    predicted = present[(result.probabilities[:, present] / shares[present]).argmax(axis=1)]
    design = replace(result.design, weights=1 / np.bincount(result.y)[result.y])
    return Estimate.of_share(predicted == result.y, design).low > 1 / len(present)


def reliability(confidence: Floats, right: Bools, weights: Floats) -> list[ReliabilityBin]:
    bins = metrics.confidence_bins(confidence)
    return [
        ReliabilityBin(
            rows=rows.sum(),
            confidence=np.average(confidence, weights=weights * rows),
            accuracy=np.average(right, weights=weights * rows),
        )
        for rows in bins == np.unique(bins)[:, None]
    ]


def risk_coverage(result: HeldOut, in_scope: Floats | float | None = None) -> list[RiskPoint]:
    in_scope = 1.0 if in_scope is None else in_scope
    confidence, wrong = result.confidence * in_scope, ~result.right
    return [
        RiskPoint(
            threshold=threshold,
            coverage=np.average(confidence >= threshold, weights=result.weights),
            error=np.average(wrong, weights=result.weights * (confidence >= threshold)),
            error_bound=bound,
        )
        for threshold, bound in result.error_bounds(in_scope=in_scope)
    ]


def find_suspects(result: HeldOut, labels: Sequence[str], rows: Sequence[Row]) -> list[Suspect]:
    """Return rows predicted as another label with at least 80% and at least that label's mean confidence."""
    if not result.space.exclusive:
        return []
    predicted, confidence, truth = result.probabilities.argmax(axis=1), result.confidence, result.truth
    counts = np.bincount(result.y, minlength=len(labels))
    typical = np.bincount(result.y, truth, len(labels)) / np.maximum(counts, 1)
    # A label that was never learned casts no doubt on its rows.
    learned = typical[result.y] > 0
    is_sure = confidence >= np.maximum(typical[predicted], 0.8)
    found = np.flatnonzero((predicted != result.y) & is_sure & learned)
    return [
        Suspect(
            row=rows[i].where,
            id=rows[i].id,
            label=labels[result.y[i]],
            predicted=labels[predicted[i]],
            confidence=confidence[i],
        )
        for i in found[np.argsort(truth[found], kind="stable")][:_MAX_SUSPECTS]
    ]
