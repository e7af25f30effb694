"""Measures the usual alternative on the same labels: a frozen sentence encoder with logistic regression."""

import time

import numpy as np
from sklearn.linear_model import LogisticRegression

from quadcal.bench.cache import CachedScorer
from quadcal.bench.protocol import Cell, Run, probability_measures
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.resolve import resolve_fit
from quadcal.pipeline.selection import sample
from quadcal.pipeline.sources.encoder import SENTENCE_ENCODER
from quadcal.task.rows import read_rows


def linear_head(cell: Cell, scorer: CachedScorer) -> Run:
    task, upload, *_ = resolve_fit(cell.request)
    train, test = (
        sample(task, upload, cell.request.estimate_size),
        read_rows(cell.dataset.test, task.fields, "test"),
    )
    model_seconds = scorer.model_seconds
    X, new = (
        SENTENCE_ENCODER.embed(ModelClient(scorer, task), [row.fields for row in rows]).astype(float)
        for rows in (train, test)
    )
    started = time.perf_counter()
    head = LogisticRegression(C=30, max_iter=1000).fit(X, [row.label for row in train])
    fit_seconds = time.perf_counter() - started
    probabilities, y = (
        head.predict_proba(new),
        np.searchsorted(head.classes_, [row.label or "" for row in test]),
    )
    return Run(
        model=scorer.identity().name,
        dataset=cell.dataset.name,
        shots=cell.shots,
        seed=cell.seed,
        method="encoder, linear head",
        test_rows=len(test),
        accuracy=np.mean(probabilities.argmax(axis=1) == y),
        fit_seconds=fit_seconds,
        total_seconds=fit_seconds + scorer.model_seconds - model_seconds,
        **probability_measures(probabilities, y),
    )
