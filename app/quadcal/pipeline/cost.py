"""Works out what a prediction costs, from each model's time and the share of rows that it reads."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from quadcal.calibrator import Calibrator, Fit
from quadcal.pipeline.answers import Answers
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.sources import sources_of
from quadcal.scoring.base import MAIN_MODEL
from quadcal.summary import Cost, Summary

STUDENT = "student"
# Fewer rows than this mostly time the reading of the prompt, so an earlier measurement is kept.
_TELLING_ROWS = 32


def measured_times(model: ModelClient, earlier: Mapping[str, float] = {}) -> dict[str, float]:
    """Return each source's milliseconds for a row, from the client's calls or else from `earlier` ones."""
    return dict(earlier) | {
        name: round(1000 * seconds / rows, 2)
        for name, (seconds, rows) in model.spent.items()
        if rows >= _TELLING_ROWS or (rows and name not in earlier)
    }


def known_times(summary: Summary | None, calibrator: Calibrator) -> dict[str, float]:
    """Return an earlier version's times, if it ran the calibrator's language model."""
    return summary.cost.ms_by_model if summary and summary.cost and summary.model == calibrator.model else {}


def cost_of(
    calibrator: Calibrator, times: Mapping[str, float], deferred: float = 1.0, passed: float | None = None
) -> Cost | None:
    """Return the cost, or None if a model that is needed has not been timed.

    These shares of the rows are `deferred` by the student, and `passed` on by it and by the gate.
    """
    stage = calibrator.last
    passed = deferred * stage.method.unsure_share if passed is None else passed
    shares = {source.name: passed for source in sources_of(stage.blocks_read)}
    shares |= {source.name: deferred for source in sources_of(stage.blocks_first)}
    shares |= {STUDENT: 1.0} if calibrator.student else {}
    shares = {name: share for name, share in shares.items() if share}
    if not (calibrator.task.prompt and shares.keys() <= times.keys()):
        return None
    total = sum(share * times[name] for name, share in shares.items())
    model_share = round(shares.get(MAIN_MODEL, 0), 3)
    return Cost(ms_per_row=round(total, 2), model_share=model_share, ms_by_model=dict(times))


def with_times(fit: Fit, model: ModelClient) -> Fit:
    """Return a fit that has no student, with its cost brought up to date from the client's calls."""
    times = measured_times(model, known_times(fit.summary, fit.calibrator))
    return replace(fit, summary=fit.summary.model_copy(update={"cost": cost_of(fit.calibrator, times)}))


def repriced(earlier: Calibrator, summary: Summary, times: Mapping[str, float]) -> float | None:
    """Return what a row of an earlier version would take at these times. Its calibrator has no student."""
    student, passed = summary.student, summary.cost.model_share if summary.cost else None
    if (cost := cost_of(earlier, times, student.deferred_share if student else 1, passed)) is None:
        return None
    return round(cost.ms_per_row + (times.get(STUDENT, 1000 / student.rows_per_second) if student else 0), 2)


def observed_ms(calibrator: Calibrator, model: ModelClient, answers: Answers) -> float | None:
    """Return what a row of these answers took, leaving out any work that only a report needed."""
    shares = np.mean(answers.answered_by != STUDENT), np.mean(answers.answered_by == MAIN_MODEL)
    cost = cost_of(calibrator, measured_times(model), *map(float, shares))
    return cost.ms_per_row if cost else None
