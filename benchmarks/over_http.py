"""Measure auto through a real API and worker: the paper's seven sets, sentence pairs and other languages."""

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
from quadcal.settings import DEFAULT_HELPERS, DEFAULT_MODEL

# Naming the encoder turns the multilingual encoder and the entailment model off.
_ENGLISH_ONLY = "--encoder", DEFAULT_HELPERS["encoder"]
_LANGUAGE_ROWS, _TIMED_ROWS = 300, 32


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


def measure(
    flags: argparse.Namespace, model: str, datasets: Sequence[Dataset], plain: bool = False
) -> Iterator[Result]:
    """Measure each dataset on one worker. A `plain` worker has no helper model but the English encoder."""
    with served(model, flags.cache, *(_ENGLISH_ONLY if plain else ())) as service:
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
            name, runs = dataset.name + ", English encoder only" * plain, f"{runs} ({count} of {flags.seeds})"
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
    results = list(measure(flags, flags.model, [each for each in datasets if each not in pairs] + pairs))
    if flags.no_plain or not pairs:
        return [*results, average("Average", results)]
    [plain] = measure(flags, flags.model, pairs, plain=True)
    without = average("Average without the entailment model", [*results[:-1], plain])
    return [*results, plain, average("Average", results), without]


def languages(flags: argparse.Namespace) -> list[Result]:
    sib = [
        replace(each, test=splits.unseen_rows(each)[:_LANGUAGE_ROWS])
        for each in read_datasets(flags.data, ["sib200_hi", "sib200_es", "sib200_en"], None)
    ]
    train, test = (
        [rows[n % 3] for n, rows in enumerate(zip(*parts))]
        for parts in ([each.train for each in sib], [each.test for each in sib])
    )
    debian = [Dataset.read(folder, _LANGUAGE_ROWS) for folder in sorted(flags.data.glob("debian_*"))]
    datasets = [*sib[:2], Dataset("sib200_mixed", sib[2].task, train, test), *debian]
    both = (list(measure(flags, splits.SMALL_MODEL, datasets, plain)) for plain in (False, True))
    return [result for pair in zip(*both) for result in pair]


def main() -> None:
    parser = splits.parser(__doc__)
    parser.set_defaults(model=DEFAULT_MODEL)
    parser.add_argument("--sets", default=",".join(PAPER_SETS), help="which of the paper's sets to run")
    parser.add_argument("--no-languages", action="store_true")
    parser.add_argument("--no-plain", action="store_true", help="skip RTE without the entailment model")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--test-rows", type=int, default=500)
    flags = parser.parse_args()
    results = (paper_sets(flags) if flags.sets else []) + ([] if flags.no_languages else languages(flags))
    header = ["Dataset", "Accuracy", "ECE", "ms a row", "Worker (MB)", "A prediction runs"]
    print(table(header, [result.cells() for result in results]))


if __name__ == "__main__":
    main()
