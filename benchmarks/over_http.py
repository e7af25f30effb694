"""Measure auto through a real API and worker, on the paper's seven sets."""

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import splits
from benchmarks.served import accuracy_and_ece, served
from quadcal.bench.datasets import PAPER_SETS, Dataset, read_datasets
from quadcal.bench.tables import percent, table
from quadcal.settings import DEFAULT_MODEL

_TIMED_ROWS = 32


class Result(NamedTuple):
    name: str
    accuracy: float
    ece: float
    milliseconds: float
    worker_mb: int
    runs: str

    def cells(self) -> list[str]:
        measures = percent(self.accuracy), percent(self.ece), f"{self.milliseconds:.0f}"
        return [self.name, *measures, f"{self.worker_mb:,}", self.runs]


def measure(flags: argparse.Namespace, datasets: Sequence[Dataset]) -> Iterator[Result]:
    """Measure each dataset on one worker."""
    with served(flags.model, flags.cache) as service:
        for dataset in datasets:
            rows, scores, versions = dataset.test[: flags.test_rows], [], {}
            for seed in range(flags.seeds):
                info = service.fit_auto(dataset, seed)
                scores.append(
                    accuracy_and_ece(service.cached.predict(dataset.name, rows)["predictions"], rows)
                )
                versions[info["version"]] = " + ".join(Path(name).name for name in info["runs"] or [])
            # The fits may keep different models, so the commonest choice is timed.
            [(runs, count)] = Counter(versions.values()).most_common(1)
            version = next(version for version in versions if versions[version] == runs)
            seconds = service.seconds_per_row(dataset.name, rows[:_TIMED_ROWS], version=version)
            accuracy, ece = np.mean(scores, axis=0)
            name, runs = dataset.name, f"{runs} ({count} of {flags.seeds})"
            print(
                result := Result(name, accuracy, ece, 1000 * seconds, service.worker_mb(), runs), flush=True
            )
            yield result


def average(name: str, results: Sequence[Result]) -> Result:
    accuracy, ece, milliseconds = np.mean([result[1:4] for result in results], axis=0)
    return Result(name, accuracy, ece, milliseconds, max(result.worker_mb for result in results), "")


def paper_sets(flags: argparse.Namespace) -> list[Result]:
    datasets = [
        replace(each, test=splits.unseen_rows(each))
        for each in read_datasets(flags.data, flags.sets.split(","), None)
    ]
    pairs = [each for each in datasets if each.name == "rte"]
    # The pairs come last, so that the others' memory is measured before the entailment model loads.
    results = list(measure(flags, [each for each in datasets if each not in pairs] + pairs))
    return [*results, average("Average", results)]


def main() -> None:
    parser = splits.parser(__doc__)
    parser.set_defaults(model=DEFAULT_MODEL)
    parser.add_argument("--sets", default=",".join(PAPER_SETS), help="which of the paper's sets to run")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--test-rows", type=int, default=500)
    flags = parser.parse_args()
    results = paper_sets(flags)
    header = ["Dataset", "Accuracy", "ECE", "ms a row", "Worker (MB)", "A prediction runs"]
    print(table(header, [result.cells() for result in results]))


if __name__ == "__main__":
    main()
