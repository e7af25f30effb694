"""Measure how far each lower precision moves label scores from float32's, on the seven sets with 4 shots."""

from statistics import fmean

import numpy as np

from benchmarks import splits
from quadcal.arrays import Floats
from quadcal.backends.local import load_scorer
from quadcal.bench.datasets import PAPER_SETS, Dataset, read_datasets
from quadcal.bench.tables import percent, table
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.resolve import resolve_fit
from quadcal.scoring.base import Scorer
from quadcal.settings import ModelSettings


def scores(dataset: Dataset, scorer: Scorer) -> Floats:
    task, _, *_ = resolve_fit(dataset.request(splits.four_shots(dataset)))
    return (
        ModelClient(scorer, task)
        .score([{name: row[name] for name in task.fields} for row in dataset.test])
        .log_probs
    )


def flips(first: Floats, second: Floats) -> float:
    return float(np.mean(first.argmax(axis=1) != second.argmax(axis=1)))


def main() -> None:
    parser = splits.parser(__doc__)
    parser.add_argument("--rows", type=int, default=30, help="from each set")
    parser.set_defaults(dtype="bfloat16,int8")
    flags = parser.parse_args()
    sets, lines, exact = read_datasets(flags.data, PAPER_SETS, flags.rows), [], None
    for dtype in ["float32", *flags.dtype.split(",")]:
        scorer = load_scorer(ModelSettings(flags.model, dtype=dtype))
        found = [scores(dataset, scorer) for dataset in sets]
        if exact is None:
            exact = found
            continue
        pairs = list(zip(exact, found))
        drift = np.concatenate([np.abs(a - b).ravel() for a, b in pairs])
        raw = fmean(flips(a, b) for a, b in pairs)
        # A biased model seldom changes its answer. With its mean taken out, more rows are close calls.
        centred = fmean(flips(a - a.mean(axis=0), b - b.mean(axis=0)) for a, b in pairs)
        lines.append([dtype, f"{drift.mean():.3f}", f"{drift.max():.2f}", percent(raw), percent(centred)])
    print(
        table(["Precision", "Mean drift", "Largest drift", "Raw labels that flip (%)", "With bc (%)"], lines)
    )


if __name__ == "__main__":
    main()
