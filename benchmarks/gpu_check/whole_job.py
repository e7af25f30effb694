"""Fits, predicts and distils through the API, on a task that even random weights can learn."""

import random
import time
from collections.abc import Iterator, Sequence
from typing import Any

from quadcal.answers import Prediction
from quadcal.backends.torch.checkup import Finding
from quadcal.client import Client

_WORDS = {
    "billing": "invoice refund card",
    "shipping": "parcel delivery address",
    "technical": "app error screen",
}
# Guessing gets a third right.
_MIN_ACCURACY = 0.8


def run_whole_job(client: Client, pool_rows: int) -> Iterator[Finding]:
    """Yield a finding for the fit, the predictions and the student."""
    draw = random.Random(0)
    examples, tests, pool = (_rows(draw, count) for count in (60, 60, pool_rows + 20))
    texts = [row["text"] for row in tests]

    started = time.perf_counter()
    client.fit(examples, task_id="check", method="auto")
    yield Finding("Fit", f"auto on {len(examples)} rows took {time.perf_counter() - started:.1f} s")
    yield _accuracy("Predictions", client.predict("check", texts)["predictions"], tests)

    client.add_to_pool("check", [row["text"] for row in pool])
    started = time.perf_counter()
    client.distill("check", limit=pool_rows)
    yield Finding("Distillation", f"{pool_rows:,} texts took {time.perf_counter() - started:.1f} s")
    yield _accuracy("Student alone", client.predict("check", texts, defer=False)["predictions"], tests)


def _rows(draw: random.Random, count: int) -> list[dict[str, Any]]:
    labels = (list(_WORDS) * count)[:count]
    return [{"text": " ".join(draw.choices(_WORDS[label].split(), k=8)), "label": label} for label in labels]


def _accuracy(topic: str, predictions: Sequence[Prediction], rows: Sequence[dict[str, Any]]) -> Finding:
    accuracy = sum(each["label"] == row["label"] for each, row in zip(predictions, rows)) / len(rows)
    fault = f"{topic}: an easy task was not learned." if accuracy < _MIN_ACCURACY else None
    return Finding(topic, f"{accuracy:.0%} right", fault)
