"""Plot accuracy against the number of labels, for the plain call and for three peers.

It needs `pip install setfit`. Each result is kept beside the cache, so a run that is stopped can go on.
"""

import json
import tempfile
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from benchmarks import splits, student_peers
from benchmarks.in_process import predictions
from benchmarks.student_peers import Predict
from quadcal.bench.cache import CachedScorer
from quadcal.bench.datasets import Dataset, read_datasets
from quadcal.bench.tables import percent, table
from quadcal.files.reading import Record
from quadcal.pipeline.fit import plan_and_fit
from quadcal.schemas.requests import FitRequest
from quadcal.scoring.base import EmbeddingQuery
from quadcal.settings import DEFAULT_MODEL

SETS = "trec", "sst2", "agnews"
SIZES = 10, 30, 100, 300, 1000, 3000
OURS = "QuadCal"
# Small samples differ the most, so sizes up to the second number are drawn this many times.
_DRAWS, _SMALL = 3, 100
# The larger fits spend the same rows on demonstrations, so that each text is scored only once.
_FIXED_SHOTS_FROM, _SHOTS = 50, 8
# SetFit is slow to train on a CPU, so it gets one draw, stops after this many words, and cuts long texts.
_SETFIT_WORDS, _SETFIT_TOKENS = 64_000, 64
_OTHER_SIZES = {OURS: sorted({0, *SIZES, *(size // 2 for size in SIZES[:-1])}), "SetFit": list(SIZES[:-2])}


def quadcal(scorer: CachedScorer, dataset: Dataset, train: Sequence[Record]) -> Predict:
    body: dict[str, Any] = {"labels": list(dataset.task["labels"]), "examples": train}
    if len(train) >= _FIXED_SHOTS_FROM:
        shown = dataset.train[-_SHOTS:]
        body |= {"examples": [row for row in train if row not in shown][: len(train) - _SHOTS]}
        body |= {"prompt": {"demonstrations": shown}}
    calibrator = plan_and_fit(FitRequest.model_validate(body), scorer, report=False).calibrator
    return lambda texts: [each.label for each in predictions(calibrator, texts, scorer)]


def setfit(dataset: Dataset, train: Sequence[Record]) -> Predict:
    words = np.mean([len(row["text"].split()) for row in train])
    pairs = min(20 * len(train), int(_SETFIT_WORDS / (2 * words)))
    with tempfile.TemporaryDirectory() as folder:
        return student_peers.setfit(train, Path(folder), pairs // 16, _SETFIT_TOKENS)


def regression(features: Callable[[], Any], dataset: Dataset, train: Sequence[Record]) -> Predict:
    model = make_pipeline(features(), LogisticRegression(C=30, max_iter=1000))
    return model.fit([row["text"] for row in train], [row["label"] for row in train]).predict


def plot(means: dict[str, dict[int, float]], path: Path) -> None:
    axes = Figure(figsize=(7, 4), layout="constrained").subplots()
    for name, points in means.items():
        values = [100 * each for each in points.values()]
        axes.plot(list(points), values, "o-", label=name, linewidth=3 if name == OURS else 1.5, markersize=4)
    axes.set_xscale("symlog", linthresh=10, linscale=0.5)
    axes.set_xticks([0, *SIZES], [f"{size:,}" for size in (0, *SIZES)])
    axes.set(xlabel="Labelled examples", ylabel="Mean accuracy (%)")
    axes.minorticks_off()
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    axes.figure.figure.savefig(path, dpi=120)


def main() -> None:
    parser = splits.parser(__doc__)
    parser.set_defaults(model=DEFAULT_MODEL)
    parser.add_argument("--figure", type=Path, default=Path("docs/figures/learning-curve.png"))
    flags = parser.parse_args()
    scorer, kept = cache(lambda: splits.cached_scorer(flags)), flags.cache.with_suffix(".curve.json")
    results: dict[str, float] = json.loads(kept.read_text()) if kept.exists() else {}

    def embed(texts: list[str]) -> Any:
        parts = (texts[start : start + 128] for start in range(0, len(texts), 128))
        return np.concatenate(
            [scorer().embed(EmbeddingQuery.of("encoder", None, part)).vectors for part in parts]
        )

    words = partial(TfidfVectorizer, ngram_range=(1, 2), sublinear_tf=True)
    learners: dict[str, Callable[[Dataset, Sequence[Record]], Predict]] = {
        OURS: lambda dataset, train: quadcal(scorer(), dataset, train),
        "SetFit": setfit,
        "MiniLM with logistic regression": partial(regression, lambda: FunctionTransformer(embed)),
        "Word n-grams with logistic regression": partial(regression, words),
    }

    def accuracy(name: str, dataset: Dataset, size: int, draw: int) -> float:
        if (key := f"{name}, {dataset.name}, {size}, {draw}") not in results:
            test = dataset.test[250:500]  # The first 250 were used for tuning.
            predict = learners[name](dataset, dataset.train[::-1][draw * _SMALL :][:size])
            results[key] = student_peers.accuracy(predict, test)
            kept.write_text(json.dumps(results, indent=0))
        return results[key]

    datasets, means = read_datasets(flags.data, SETS, None), dict[str, dict[int, float]]()
    for name in learners:
        rows = []
        for size in _OTHER_SIZES.get(name, SIZES):
            draws = range(_DRAWS if 0 < size <= _SMALL and name != "SetFit" else 1)
            each = [float(np.mean([accuracy(name, own, size, draw) for draw in draws])) for own in datasets]
            means.setdefault(name, {})[size] = sum(each) / len(each)
            rows.append([f"{size:,}", *map(percent, [*each, means[name][size]])])
        print(table([name, *SETS, "Mean"], rows), flush=True)
    plot(means, flags.figure)


if __name__ == "__main__":
    main()
