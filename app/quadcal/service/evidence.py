"""Getting scores for rows: from the model, or from the rows themselves."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from quadcal.arrays import Bools, Floats
from quadcal.errors import InvalidInput, Notice, Unavailable, listed
from quadcal.scoring.base import ModelIdentity, ScoreQuery, Scorer
from quadcal.task.precomputed import precomputed_scores
from quadcal.task.prompt import Fields, Prompt
from quadcal.task.rows import Row
from quadcal.task.task import Task

T = TypeVar("T")

# Bounds the memory and the time of one call to the scorer.
ROWS_PER_QUERY = 128


@dataclass(frozen=True)
class Evidence:
    scores: Floats  # (rows, labels)
    truncated: Bools
    censored: Bools  # (rows, labels)


class Model:
    """The scorer, for the length of one request. All its answers must come from one acceptable model."""

    def __init__(
        self, scorer: Scorer | None, check: Callable[[ModelIdentity], None] = lambda _: None
    ) -> None:
        self._scorer = scorer
        self._check = check
        self._seen: ModelIdentity | None = None

    @property
    def scorer(self) -> Scorer:
        if self._scorer is None:
            detail = "This server runs with --model none, so it cannot read text. Send log_probs, or give it a model."
            raise InvalidInput("no_model", detail)
        return self._scorer

    def identity(self) -> ModelIdentity:
        return self._seen or self.answered(self.scorer.identity())

    def answered(self, identity: ModelIdentity) -> ModelIdentity:
        self._check(identity)
        if self._seen and not self._seen.scores_like(identity, chat=True):
            raise Unavailable(
                "model_changed", f"The model changed from {self._seen} to {identity}. Try again."
            )
        self._seen = identity
        return identity

    def score(
        self,
        task: Task,
        prompt: Prompt,
        inputs: Sequence[Fields],
        choices: Sequence[Sequence[str]] | None = None,
    ) -> tuple[Floats, Bools]:
        """Log-probabilities, padded with -inf where choices are fewer, and which inputs were cut."""
        # Each distinct input is scored once, which also gives duplicates the very same scores.
        keys = [
            (tuple(fields.items()), tuple(choices[i]) if choices else ()) for i, fields in enumerate(inputs)
        ]
        places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
        log_probs = np.full((len(places), max(map(len, choices or [task.labels]))), -np.inf)
        truncated = np.zeros(len(places), dtype=bool)
        for span, chunk in chunks(list(places)):
            query = ScoreQuery(
                prompt=prompt.showing(task.labels),
                inputs=[dict(fields) for fields, _ in chunk],
                words=list(task.labels.values()),
                choices=[list(own) for _, own in chunk] if choices else None,
                scoring=task.scoring,
            )
            scores = self.scorer.score(query)
            self.answered(scores.model)
            log_probs[span, : scores.log_probs.shape[1]] = scores.log_probs
            truncated[span] = scores.truncated
        order = [places[key] for key in keys]
        return log_probs[order], truncated[order]


def chunks(items: Sequence[T]) -> Iterator[tuple[slice, Sequence[T]]]:
    for start in range(0, len(items), ROWS_PER_QUERY):
        span = slice(start, start + ROWS_PER_QUERY)
        yield span, items[span]


def gather(task: Task, rows: Sequence[Row], model: Model) -> Evidence:
    """The label scores of a classification task's rows."""
    shape = len(rows), len(task.labels)
    evidence = Evidence(np.empty(shape), np.zeros(len(rows), dtype=bool), np.zeros(shape, dtype=bool))
    given = [index for index, row in enumerate(rows) if row.log_probs is not None]
    texts = [index for index, row in enumerate(rows) if row.log_probs is None]
    evidence.scores[given], evidence.censored[given] = precomputed_scores(
        [rows[i] for i in given], task.labels
    )
    if texts:
        inputs = [rows[index].fields for index in texts]
        evidence.scores[texts], evidence.truncated[texts] = model.score(task, task.text_prompt, inputs)
    return evidence


def truncation_notices(rows: Sequence[Row], truncated: Bools) -> list[Notice]:
    if not truncated.any():
        return []
    places = listed(row.where for row, cut in zip(rows, truncated) if cut)
    return [Notice("truncated", f"Cut to fit the model's context: {places}.")]
