"""Adds what a request asks for beyond probabilities: prediction sets, abstention and decisions."""

from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from quadcal.arrays import Bools, Floats
from quadcal.calibrator import Calibrator
from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.evaluation.curves import precision_bounds
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.label_space import OneOf
from quadcal.pipeline.answers import Answers
from quadcal.pipeline.specs import PredictSpec
from quadcal.task.labels import refuse_unknown

_ENOUGH_OUT_OF_SCOPE = 10
_MAX_WARNINGS = 20


def check_decisions(calibrator: Calibrator, spec: PredictSpec) -> None:
    """Refuse a request whose decisions cannot be made, before any text is scored."""
    if spec.guarantees and calibrator.last.held_out is None:
        detail = "rests on labelled examples drawn at random, and this calibrator has none."
        advice = 'Fit it again with labels, or send feedback with "sampling": "random" and refit.'
        raise InvalidInput(
            "missing_label", f"{spec.guarantees[0]} {detail}", hint=advice, params={"option": "sampling"}
        )
    labels = calibrator.task.labels
    recall, precision = spec.target_recall or {}, spec.target_precision or {}
    if calibrator.space.exclusive and len(recall) + len(precision) + (spec.costs is not None) > 1:
        hint = "Give costs, or one label in target_recall or target_precision."
        raise InvalidInput("invalid_request", "A prediction has one decision.", hint=hint)
    if both := recall.keys() & precision.keys():
        detail = f"target_recall and target_precision both name {listed(map(quoted, sorted(both)))}."
        raise InvalidInput("invalid_request", detail, hint="A label has one threshold, so choose one.")
    priced = {name for true, row in (spec.costs or {}).items() for name in (true, *row)}
    for key, names in ("target_recall", recall), ("target_precision", precision), ("costs", priced):
        refuse_unknown(key, sorted(name for name in names if name not in labels), labels)


def add_decisions(calibrator: Calibrator, spec: PredictSpec, priors: Floats | None, answers: Answers) -> None:
    """Add the prediction sets, abstentions and decisions that the request asks for to `answers`."""
    labels = list(calibrator.task.labels)
    if spec.costs is not None and calibrator.space.exclusive:
        answers.decisions = _cheapest(spec.costs, labels, answers.probabilities)
    if spec.coverage and (held_out := calibrator.expected(priors, spec.defer)):
        _add_sets(spec.coverage, spec.per_class, held_out, labels, answers)
    if not spec.guarantees or (expected := calibrator.expected_traffic(priors, spec.defer)) is None:
        return
    if spec.max_error:
        _add_abstentions(spec.max_error, *expected, labels, answers)
    thresholds, notices = {}, []
    for targets, find in ((spec.target_recall, _for_recall), (spec.target_precision, _for_precision)):
        for label, target in (targets or {}).items():
            column = labels.index(label)
            thresholds[column], warnings = find(expected[0].of_label(column), quoted(label), target)
            notices += warnings
    if thresholds:
        answers.decisions = calibrator.space.given(answers.probabilities, thresholds)
        answers.warnings += notices[:_MAX_WARNINGS]


def _cheapest(
    costs: Mapping[str, Mapping[str, float]], labels: Sequence[str], probabilities: Floats
) -> Bools:
    """Return a mask of each row's decision of least expected cost. The likelier label wins a tie."""
    columns, matrix = {label: column for column, label in enumerate(labels)}, 1 - np.eye(len(labels))
    for true, row in costs.items():
        matrix[columns[true], [columns[decided] for decided in row]] = list(row.values())
    expected = probabilities @ matrix
    return OneOf().given(np.where(expected == expected.min(axis=1, keepdims=True), probabilities, -1))


def _add_sets(
    coverage: float, per_class: bool, held_out: HeldOut, labels: Sequence[str], answers: Answers
) -> None:
    if per_class:
        thresholds = [held_out.coverage_threshold(coverage, column) for column in range(len(labels))]
    else:
        thresholds = [held_out.coverage_threshold(coverage)] * len(labels)
    if always := [label for label, threshold in zip(labels, thresholds) if threshold is None]:
        detail = (
            f"Coverage of {coverage:g} needs {_rows_needed(coverage)} distinct random examples"
            f"{' of each label' if per_class else ''}, so every set holds {listed(map(quoted, always))}."
        )
        answers.warnings.append(Notice("coverage_unsupported", detail))
    # The likeliest label is always in, so that no set is empty.
    reached = answers.probabilities >= [threshold or 0 for threshold in thresholds]
    answers.sets = reached | OneOf().given(answers.probabilities)


def _add_abstentions(
    max_error: float, traffic: HeldOut, in_scope: Floats | None, labels: Sequence[str], answers: Answers
) -> None:
    bounds = traffic.error_bounds(1.0 if in_scope is None else in_scope)
    threshold = next((threshold for threshold, bound in bounds if bound <= max_error), np.inf)
    if threshold == np.inf:
        lowest = np.ceil(1000 * min(bound for _, bound in bounds)) / 1000
        detail = (
            f"{len(traffic.y)} random examples cannot show an error rate of {max_error:g} at any "
            f"confidence, so every prediction abstains. The lowest that they support is {lowest:g}."
        )
        answers.warnings.append(
            Notice("max_error_unsupported", detail, "More would lower it.", {"lowest": float(lowest)})
        )
    confidence = traffic.space.confidence(answers.probabilities)
    atypical, chance = answers.judged.atypical, answers.judged.in_scope
    # Until enough examples show what is out of scope, `atypical` is the guard against it.
    is_known = in_scope is not None and len(set(traffic.groups[traffic.y < 0])) >= _ENOUGH_OUT_OF_SCOPE
    answers.abstain = (confidence if in_scope is None else confidence * chance) < threshold
    answers.abstain |= atypical & (chance == 0) if is_known else atypical
    unmeasured = traffic.space.given(answers.probabilities) & ~traffic.labels_seen
    if names := list(compress(labels, unmeasured.sum(axis=0))):
        answers.abstain |= unmeasured.any(axis=1)
        shown = listed(map(quoted, names))
        detail = f"No random example has the label {shown}, so such answers are unmeasured, and abstain."
        hint = (
            f'Label random traffic until it includes {shown}, send it with "sampling": "random", and refit.'
        )
        answers.warnings.append(Notice("few_random_rows", detail, hint, {"labels": names}))


def _rows_needed(level: float) -> int:
    """Return the fewest rows that have a conformal quantile at that level."""
    return int(np.ceil(level / (1 - level) - 1e-9))


def _for_recall(held_out: HeldOut, label: str, recall: float) -> tuple[float, list[Notice]]:
    if (threshold := held_out.coverage_threshold(recall, 1)) is not None:
        return threshold, []
    detail = (
        f"A recall of {recall:g} needs {_rows_needed(recall)} distinct random examples of {label}, and there "
        f"are {held_out.y.sum()}. To be sure of it, every decision is {label}."
    )
    return 0.0, [Notice("recall_unsupported", detail)]


def _for_precision(held_out: HeldOut, label: str, precision: float) -> tuple[float, list[Notice]]:
    bounds = precision_bounds(held_out)
    if passing := [threshold for threshold, bound in bounds if bound >= precision]:
        return passing[0], []
    highest = np.floor(1000 * max((bound for _, bound in bounds), default=0)) / 1000
    detail = (
        f"{held_out.y.sum()} random examples of {label} cannot show a precision of {precision:g} at any "
        f"threshold, so no decision is {label}. The highest that they support is {highest:g}."
    )
    return np.inf, [Notice("precision_unsupported", detail, "More examples would raise it.")]
