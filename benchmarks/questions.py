"""Measure a typed question with no labels, and then with a task of its name that was fitted on 100."""

import numpy as np

from benchmarks import splits
from benchmarks.in_process import in_process
from quadcal.backends.local import load_scorer
from quadcal.bench.cache import CachedScorer
from quadcal.bench.datasets import Dataset, read_datasets
from quadcal.bench.tables import percent, table
from quadcal.client import Client
from quadcal.settings import ModelSettings

_INSTRUCTIONS = {
    "sst2": "What is the sentiment of the review?",
    "agnews": "What is the news article about?",
    "banking77": "What does the customer ask about?",
}
_TEST_ROWS, _LABELS = 150, 100


def accuracy(client: Client, dataset: Dataset) -> float:
    criteria = dict.fromkeys(dataset.task["labels"])
    question = {"type": "choice", "instructions": _INSTRUCTIONS[dataset.name], "criteria": criteria}
    answers = [client.ask(row["text"], {"q": question})["q"]["choice"] for row in dataset.test]
    return float(np.mean([answer == row["label"] for answer, row in zip(answers, dataset.test)]))


def main() -> None:
    flags = splits.parser(__doc__).parse_args()
    settings = ModelSettings(flags.model, dtype=flags.dtype, profile=flags.profile)
    scorer, rows = CachedScorer(load_scorer(settings), flags.cache, str(settings.max_context_tokens)), []
    for dataset in read_datasets(flags.data, list(_INSTRUCTIONS), _TEST_ROWS):
        with in_process(scorer) as (client, _):
            before = accuracy(client, dataset)
            # With descriptions, even empty ones, a label needs no example. Of 77 labels, many have none.
            client.fit(
                dataset.train[:_LABELS], task_id="q", descriptions=dict.fromkeys(dataset.task["labels"], "")
            )
            rows.append([dataset.name, percent(before), percent(accuracy(client, dataset))])
    print(table(["Set", "No labels", f"{_LABELS} labels"], rows))


if __name__ == "__main__":
    main()
