"""Measures a multilabel task's predictions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from quadcal.arrays import Bools, Floats
from quadcal.evaluation.confusion import Confusion, mean_f1
from quadcal.evaluation.curves import precision_recall
from quadcal.evaluation.estimate import Design, Estimate, Total, cross_validation_effect
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.report import ReliabilityBin, Report, reliability


def build_tag_report(result: HeldOut, cuts: Floats, thresholds: Floats, labels: Sequence[str]) -> Report:
    """Build the report. `cuts` are the thresholds that decided each row: out of fold, those of its fold."""
    truth, decided = result.y.astype(bool), result.probabilities >= cuts
    per_class, f1s = [], []
    for column, label in enumerate(labels):
        own = result.of_label(column)
        # Dividing by the thresholds makes the likelier side the one that was decided.
        cut = np.broadcast_to(cuts, truth.shape)[:, column]
        confusion = Confusion(replace(own, probabilities=own.probabilities / np.column_stack([1 - cut, cut])))
        changes = {"threshold": float(thresholds[column]), "curve": precision_recall(own, len(labels))}
        per_class.append(confusion.per_class(["", label])[1].model_copy(update=changes))
        f1s.append(confusion.f1()[:, 1])
    exact = (decided == truth).all(axis=1)
    effect = cross_validation_effect(1 - exact.mean()) if result.cross_validated else 1.0
    design = Design(result.groups, result.weights, effect)
    micro, present = (
        micro_f1((decided & truth).sum(axis=1), (decided != truth).sum(axis=1), design),
        truth.sum(axis=0) > 0,
    )
    return Report(
        n_rows=len(truth),
        accuracy=Estimate.of_share(exact, design),
        micro_f1=micro,
        macro_f1=mean_f1(np.transpose(f1s), present, decided.sum(axis=0) > 0) if present.any() else None,
        raw_accuracy=None,
        advice=_advice(micro, truth),
        per_class=per_class,
        reliability=_reliability(result),
    )


def micro_f1(found: Floats, wrong: Floats, design: Design) -> Estimate:
    """Estimate the F1 of all labels together, from each row's labels `found` and those missed or added."""
    hits, mistakes = design.totals(found), design.totals(wrong / 2)
    # The unseen row is a typical one, with all of its labels right or all wrong.
    typical = hits.plus(mistakes).one_row()
    extra = typical if typical.weight[0] else Total(np.ones(1), np.ones(1))
    low, high = (
        design.lowest_share(hits, mistakes.plus(extra)),
        1 - design.lowest_share(mistakes, hits.plus(extra)),
    )
    total = hits.weight[0] + mistakes.weight[0]
    # With no label to find and none given, nothing went wrong.
    return Estimate.spanning(hits.weight[0] / total if total else 1.0, low[0], high[0])


def _advice(found: Estimate, truth: Bools) -> list[str]:
    counts = np.sort(truth.sum(axis=0))[::-1]
    constant = np.max(2 * np.cumsum(counts) / (len(truth) * np.arange(1, len(counts) + 1) + counts.sum()))
    if found.low > constant or not truth.any():
        return []
    return [
        f"Micro-F1 is not clearly above the {constant:.0%} of giving every text the commonest labels. Judge "
        "it by per_class, and check the labels."
    ]


def _reliability(result: HeldOut) -> list[ReliabilityBin]:
    """Return the reliability of every pair of a row and a label."""
    return reliability(result.probabilities.ravel(), result.y.ravel().astype(bool), np.ones(result.y.size))
