"""Measures how much accuracy depends on the prompt, and the three biases of Zhao et al. (2021) behind it."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import BaseModel
from scipy import stats

from quadcal.bench.cache import CachedScorer
from quadcal.bench.datasets import Dataset
from quadcal.bench.protocol import Outcome, attempt
from quadcal.bench.variants import Variant
from quadcal.errors import InvalidInput
from quadcal.pipeline.kinds import KINDS
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.resolve import resolve_fit
from quadcal.pipeline.selection import sample, without
from quadcal.task.prompt import Prompt

# These are tried after the dataset's own. {body} stands for its fields.
_TEMPLATES = (
    "Input: {body}\nOutput: {label}",
    "{body}\nThe answer is {label}",
    "Q: {body}\nA: {label}",
    'Text: "{body}"\nCategory: {label}',
    "{body} => {label}",
    "Here is a passage: {body}\nIt is best labelled {label}",
)


class Sensitivity(BaseModel):
    model: str
    dataset: str
    shots: int
    method: str
    accuracies: dict[str, list[float]]  # for demonstrations, orders and templates: one for each trial
    # The share of predictions that a label gains, on average over the labels,
    majority_bias: float  # when all the demonstrations have it, rather than being balanced
    recency_bias: float  # when its demonstrations move to the end of a balanced set
    # Over the labels, the rank correlation of probability with no context and excess predictions.
    common_token_bias: float | None


class Study:
    """Tries many prompts on one dataset, and fits each on the same estimate set."""

    def __init__(self, dataset: Dataset, shots: int, trials: int, estimate_size: int) -> None:
        if "labels" not in KINDS[dataset.kind].supports or shots < 2:
            raise InvalidInput(
                "invalid_request", "--sensitivity needs classification sets and two shots or more."
            )
        self.dataset = dataset
        self._shots = shots
        self._task, train, *_ = resolve_fit(dataset.request({"shots": 0}, examples=dataset.train))
        rows = sample(self._task, train, estimate_size)
        self._examples = [row.fields | {"label": row.label} for row in rows]
        pool = [row.fields | {"label": row.label} for row in without(train, rows)]
        by_label = [[row for row in pool if row["label"] == label] for label in self._task.labels]
        if len(pool) < shots or not all(by_label):
            detail = (
                f"{dataset.name} has too few training rows outside the estimate set to draw demonstrations."
            )
            raise InvalidInput("too_few_examples", detail)

        draws = [random.Random(trial).sample(pool, shots) for trial in range(trials)]
        orders = [draws[0]] + [random.Random(trial).sample(draws[0], shots) for trial in range(1, trials)]
        body = " / ".join(f"{{{name}}}" for name in self._task.fields)
        templates: list[dict[str, Any]] = [{}]
        templates += [{"template": template.replace("{body}", body)} for template in _TEMPLATES]
        balanced = [group[: max(shots // len(by_label), 1)] for group in by_label]
        self._prompts: dict[str, list[dict[str, Any]]] = {
            "demonstrations": [{"demonstrations": draw} for draw in draws],
            "orders": [{"demonstrations": order} for order in orders],
            "templates": [{"demonstrations": draws[0]} | template for template in templates[:trials]],
            "one label": [{"demonstrations": group[:shots]} for group in by_label],
            "last label": [
                {"demonstrations": [row for group in balanced[start:] + balanced[:start] for row in group]}
                for start in range(1, len(balanced) + 1)
            ],
        }

    def __len__(self) -> int:
        return sum(map(len, self._prompts.values()))

    def run(self, variant: Variant, scorer: CachedScorer, advance: Callable[[], None]) -> Sensitivity:
        outcomes: dict[str, list[Outcome]] = {cause: [] for cause in self._prompts}
        for cause, prompts in self._prompts.items():
            for prompt in prompts:
                request = variant.request(self.dataset, prompt, examples=self._examples)
                outcomes[cause].append(attempt(request, variant, self.dataset.test, scorer))
                advance()
        labels = list(self._task.labels)
        only, last = (
            np.array([_shares(each, labels) for each in outcomes.pop(c)]) for c in ("one label", "last label")
        )
        elsewhere = (last.sum(axis=0) - last.diagonal()) / (len(labels) - 1)
        truth = [np.mean([row.label == label for row in outcomes["orders"][0].rows]) for label in labels]
        excess = last.mean(axis=0) - truth
        bare = replace(self._task, scoring="sum")
        [commonness] = (
            ModelClient(scorer, bare).score([{"text": ""}], Prompt(template="{text} {label}")).log_probs
        )
        # Two labels could only correlate perfectly.
        ranked = len(labels) > 2 and np.ptp(excess) > 0
        return Sensitivity(
            model=scorer.identity().name,
            dataset=self.dataset.name,
            shots=self._shots,
            method=variant.name,
            accuracies={cause: [each.right.mean() for each in group] for cause, group in outcomes.items()},
            majority_bias=np.mean(only.diagonal() - last.mean(axis=0)),
            recency_bias=np.mean(last.diagonal() - elsewhere),
            common_token_bias=stats.spearmanr(commonness, excess)[0] if ranked else None,
        )


def _shares(outcome: Outcome, labels: Sequence[str]) -> list[float]:
    return [float(np.mean(np.equal(outcome.answers.labels(), label))) for label in labels]
