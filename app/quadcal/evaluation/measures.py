"""Measures held-out predictions, with intervals for what the calibrator will do on new traffic."""

import numpy as np
from pydantic import BaseModel, Field

from quadcal.arrays import Bools, Floats
from quadcal.evaluation import metrics
from quadcal.evaluation.confusion import Confusion
from quadcal.evaluation.estimate import Design, Estimate
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.priors import effective_rows


class Measures(BaseModel):
    accuracy: Estimate
    macro_f1: Estimate | None = None
    log_loss: Estimate | None = None
    brier: Estimate | None = None
    ece: Estimate | None = Field(default=None, description="Expected calibration error, over ten equal bins.")


def measure(result: HeldOut) -> Measures:
    return Measures(
        accuracy=accuracy(result),
        macro_f1=Confusion(result).macro_f1(),
        log_loss=_log_loss(result),
        brier=_mean_loss(result, metrics.brier_scores(result.probabilities, result.y), worst=2),
        ece=calibration_error(result.confidence, result.right, result.design, result.forgiven),
    )


def measure_majority(result: HeldOut, shares: Floats) -> Measures:
    """Measure always answering with `shares`, which come from the same rows and so flatter themselves."""
    constant, labels = np.broadcast_to(shares, result.probabilities.shape), int(np.count_nonzero(shares))
    found = measure(HeldOut(constant, result.y, result.groups, result.weights, choices=labels))
    rows = effective_rows(result.weights, result.groups)
    # On new rows, the losses are expected to be this much higher.
    for loss, optimism in ((found.log_loss, labels - 1), (found.brier, 2 * (1 - shares @ shares))):
        if loss:
            loss.high += float(optimism / rows)
    return found


def accuracy(result: HeldOut) -> Estimate:
    return Estimate.of_share(result.right, result.design, result.forgiven)


def _mean_loss(result: HeldOut, losses: Floats, worst: float) -> Estimate:
    design = result.design
    best = losses * (1 - result.forgiven)
    if result.cross_validated:
        # One of the folds' mistakes may be that fold's alone.
        best[(best * design.weights).argmax()] = 0
    low = design.lowest_mean(best, 0, worst)
    return Estimate.spanning(design.mean(losses), low, design.highest_mean(losses, 0, worst))


def _log_loss(result: HeldOut) -> Estimate:
    losses = result.log_losses
    # Log loss has no useful limit, so the worst unseen row is a typical one that turns out wrong.
    if_wrong = result.design.mean(-np.log(np.clip(1 - result.confidence, metrics.FLOOR, 1)))
    return _mean_loss(result, losses, max(losses.max(), if_wrong, np.log(len(losses) + 1)))


def calibration_error(
    confidence: Floats, right: Bools, design: Design, forgiven: Floats | float = 0.0
) -> Estimate:
    bins, gaps = metrics.confidence_bins(confidence), right - confidence
    by_bin = design.totals(gaps, bins, metrics.BINS)
    # Given the sign of each bin's gap, the error is a mean over the rows.
    signed = np.where(by_bin.weight < 0, -1, 1)[bins] * gaps
    # Those signs come from the same rows, so chance alone adds this much to the error.
    expected = design.totals(np.sqrt(confidence * np.abs(1 - confidence)), bins, metrics.BINS).variance
    noise = np.sqrt(2 / np.pi * np.maximum(by_bin.variance, expected)).sum() / design.weights.sum()
    return Estimate.spanning(
        metrics.calibration_error(confidence, right, design.weights),
        max(design.lowest_mean(signed * (1 - forgiven), -1, 1) - noise, 0),
        design.highest_mean(signed, -1, 1),
    )
