"""Scores labels with the model alone, with no calibrator."""

from itertools import compress

from quadcal.limits import NO_LIMITS, Limits
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.plan import check_task_size
from quadcal.pipeline.predict import NUMBER_BYTES
from quadcal.pipeline.resolve import resolve_score
from quadcal.schemas.requests import ScoreRequest
from quadcal.schemas.responses import ScoreResponse
from quadcal.scoring.base import Scorer


def score_labels(request: ScoreRequest, scorer: Scorer | None, limits: Limits = NO_LIMITS) -> ScoreResponse:
    task, rows = resolve_score(request)
    check_task_size(task, len(rows), limits)
    # An external server may give only a bound for every label, and then the answer names them all.
    size = len(rows) * (sum(task.label_bytes) + NUMBER_BYTES * len(task.labels))
    limits.check_answer(size, len(rows) * len(task.labels), "Send fewer inputs.")
    scores = ModelClient(scorer, task).score([row.fields for row in rows])
    censored = [] if scores.censored is None else scores.censored.tolist()
    return ScoreResponse(
        labels=list(task.labels),
        log_probs=scores.log_probs.tolist(),
        truncated=scores.truncated.tolist(),
        censored=[list(compress(task.labels, row)) for row in censored],
        model=scores.model,
        prompt=task.text_prompt,
    )
