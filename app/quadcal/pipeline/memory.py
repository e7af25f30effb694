"""Estimates the memory of a classification fit, so that one that is too large is refused before it starts.

Each term counts the arrays that are alive at the peak. `benchmarks/fit_memory.py` checks the sum.
"""

from collections.abc import Mapping, Sequence

from quadcal.calibrator import Calibrator, TrainingSet
from quadcal.errors import InvalidInput
from quadcal.evaluation.novelty_fit import MAX_REFERENCES
from quadcal.evaluation.ranking import MAX_RANKED_ROWS
from quadcal.limits import MB, Limits
from quadcal.methods.background import MAX_LANDMARKS
from quadcal.methods.base import Method
from quadcal.methods.blocks import ENCODER, FROM_HELPERS, feature_widths
from quadcal.methods.registry import METHODS
from quadcal.pipeline.selection import CHECKED_ROWS, may_be_large
from quadcal.task.rows import Row

_FIXED_BYTES = 24 * MB
# A row's objects, one precomputed score, and one character, counting the copies made to store them.
_ROW_BYTES, _LOG_PROB_BYTES, _CHARACTER_BYTES = 1500, 120, 8
# A hidden state or an embedding is kept in 2 bytes, and copied for each fold and for the stored file.
_FEATURE_BYTES = 10
_PREDICTION_BYTES = 3000
_BACKGROUND_BYTES = 8 * 6 * MAX_LANDMARKS**2


def estimate_fit_bytes(method: Method, rows: Sequence[Row], labels: int, widths: Mapping[str, int]) -> int:
    """Estimate the peak memory of a fit with its report. `widths` has the columns of each feature block."""
    count, rest = len(rows), 0
    if count > CHECKED_ROWS and may_be_large(method, rows) and (ENCODER in widths or not widths):
        embedded = sum(width for name, width in widths.items() if name in FROM_HELPERS)
        count, rest = CHECKED_ROWS, _BACKGROUND_BYTES + _FEATURE_BYTES * len(rows) * embedded
    examples = sum(
        _ROW_BYTES
        + _LOG_PROB_BYTES * len(row.log_probs or ())
        + _CHARACTER_BYTES * sum(map(len, row.fields.values()))
        for row in rows
    )
    kept = examples + rest + count * (_FEATURE_BYTES * sum(widths.values()) + 64 * labels)
    ranked_rows = min(count, 3 * MAX_RANKED_ROWS)
    ranking = 64 * ranked_rows * labels + max(
        other().working_bytes(min(count, MAX_RANKED_ROWS * 5 // 4), labels, widths)
        for other in METHODS.values()
        if other.ranked
    )
    # The report holds a confusion matrix, and is built from copies of the probabilities.
    report = 64 * labels**2 + 64 * count * labels
    # The novelty score copies its block a few times, and compares a batch of rows with its references.
    novelty = 20 * min(count, 10_000) * max([labels, *widths.values()]) + 24 * min(count, MAX_REFERENCES) ** 2
    return _FIXED_BYTES + kept + max(method.working_bytes(count, labels, widths), ranking, report, novelty)


def check_fit_memory(
    method: Method, rows: Sequence[Row], labels: int, widths: Mapping[str, int], limits: Limits
) -> None:
    """Refuse a fit that would take more than `--max-fit-mb`, and name a method that would not."""
    limit = limits.max_fit_mb * MB
    if (needed := estimate_fit_bytes(method, rows, labels, widths)) <= limit:
        return
    cheaper = (
        name
        for name in ("quadcal", "logistic", "bc")
        if estimate_fit_bytes(METHODS[name](), rows, labels, widths) <= limit
    )
    advice = f"Use a cheaper method, such as {name}, or" if (name := next(cheaper, None)) else "Use"
    work = f"{method.name} on {len(rows):,} rows and {labels:,} labels"
    raise _over_limit(work, needed, limits, f"{advice} fewer rows, as with estimate_size.")


def check_evaluation_memory(calibrator: Calibrator, training: TrainingSet, rows: int, limits: Limits) -> None:
    """Refuse an evaluation of that many rows if it would take more than `--max-fit-mb`.

    Its learning curve fits the method again on the stored examples, but the new rows are only predicted.
    """
    labels, widths = len(calibrator.task.labels), feature_widths(training.blocks)
    needed = estimate_fit_bytes(calibrator.method, training.scored().rows, labels, widths)
    needed += rows * (
        _ROW_BYTES + _PREDICTION_BYTES + 2 * _FEATURE_BYTES * sum(widths.values()) + 128 * labels
    )
    if needed > limits.max_fit_mb * MB:
        raise _over_limit(f"Evaluating {rows:,} rows", needed, limits, "Send fewer rows.")


def _over_limit(work: str, needed: int, limits: Limits, hint: str) -> InvalidInput:
    detail = f"{work} needs about {needed // MB:,} MB; the limit is {limits.max_fit_mb:,} MB (--max-fit-mb)."
    params = {"setting": "max_fit_mb", "limit": limits.max_fit_mb}
    return InvalidInput("over_limit", detail, hint=hint, params=params)
