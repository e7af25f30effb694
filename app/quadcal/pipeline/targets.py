"""Finds the thresholds that meet a request's `target_recall` and `target_precision`."""

from collections.abc import Collection, Sequence

import numpy as np

from quadcal.calibrator import Calibrator
from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.evaluation.curves import precision_bounds
from quadcal.evaluation.heldout import HeldOut
from quadcal.schemas.requests import PredictRequest

_MAX_WARNINGS = 20


def require_held_out(calibrator: Calibrator, request: PredictRequest) -> None:
    if request.guarantees and calibrator.held_out is None:
        detail = "rests on labelled examples drawn at random, and this calibrator has none."
        advice = 'Fit it again with labels, or send feedback with "sampling": "random" and refit.'
        raise InvalidInput("missing_label", f"{request.guarantees[0]} {detail} {advice}")


def target_thresholds(
    request: PredictRequest, held_out: HeldOut, labels: Sequence[str]
) -> tuple[dict[int, float], list[Notice]]:
    """Return the threshold for the column of each label that has a target, and warnings."""
    thresholds, notices = {}, []
    for key, find in (("target_recall", _for_recall), ("target_precision", _for_precision)):
        targets = getattr(request, key) or {}
        require_known(targets, labels, key)
        for label, target in targets.items():
            column = labels.index(label)
            thresholds[column], warnings = find(held_out.of_label(column), quoted(label), target)
            notices += warnings
    return thresholds, notices[:_MAX_WARNINGS]


def require_known(names: Collection[str], labels: Sequence[str], key: str) -> None:
    if unknown := sorted(set(names) - set(labels)):
        detail = (
            f"{key} names {listed(map(quoted, unknown))}, but the labels are {listed(map(quoted, labels))}."
        )
        raise InvalidInput("unknown_label", detail)


def rows_needed(level: float) -> int:
    """Return the fewest rows that have a conformal quantile at that level."""
    return int(np.ceil(level / (1 - level) - 1e-9))


def _for_recall(held_out: HeldOut, label: str, recall: float) -> tuple[float, list[Notice]]:
    if (threshold := held_out.coverage_threshold(recall, 1)) is not None:
        return threshold, []
    detail = (
        f"A recall of {recall:g} needs {rows_needed(recall)} distinct random examples of {label}, and there "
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
    return np.inf, [Notice("precision_unsupported", detail + " More examples would raise it.")]
