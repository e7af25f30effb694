"""Formats the results as Markdown."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np
from pydantic import BaseModel

from quadcal.bench.protocol import Run
from quadcal.bench.sensitivity import Sensitivity
from quadcal.bench.significance import Comparison

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


class Average(BaseModel):
    """Summarises one method over all datasets and seeds. Every dataset counts equally."""

    model: str
    shots: int
    method: str
    means: dict[str, float]  # accuracy by dataset, over the seeds
    deviations: dict[str, float | None]
    macro_average: float
    median: float
    macro_f1: float | None
    ece: float | None
    brier: float | None
    fit_seconds: float
    total_seconds: float


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def averages(runs: Sequence[Run]) -> list[Average]:
    return list(map(_average, grouped(runs, lambda run: (run.model, run.shots, run.method)).values()))


def _average(runs: Sequence[Run]) -> Average:
    by_dataset = grouped(runs, lambda run: run.dataset)
    accuracies = {name: [run.accuracy for run in same] for name, same in by_dataset.items()}
    means = {name: np.mean(values) for name, values in accuracies.items()}
    average = runs[0].model_dump(include={"model", "shots", "method"}) | {
        "means": means,
        "deviations": {name: _deviation(values) for name, values in accuracies.items()},
        "macro_average": np.mean(list(means.values())),
        "median": np.median(list(means.values())),
    }
    for name in "macro_f1", "ece", "brier", "fit_seconds", "total_seconds":
        values = [getattr(run, name) for run in runs]
        average[name] = None if None in values else np.mean(values)
    return Average.model_validate(average)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(
        "| " + " | ".join(str(cell).replace("|", "\\|") for cell in line) + " |\n" for line in lines
    )


def percent(value: float | None, sign: str = "") -> str:
    return "n/a" if value is None else f"{100 * value:{sign}.1f}"


def _number(value: float | None, shape: str) -> str:
    return "n/a" if value is None else format(value, shape)


def accuracy_tables(results: Sequence[Average]) -> str:
    sections = [
        "Accuracy (%) is the mean over seeds, with the standard deviation. Macro-F1 (%), ECE (%), the Brier "
        "score and the times are means over datasets and seeds. Fit time leaves out the model.\n"
    ]
    for (model, shots), group in grouped(results, lambda each: (each.model, each.shots)).items():
        names = list(dict.fromkeys(name for each in group for name in each.means))
        header = ["Method", *names, "Average", "Median", "Macro-F1", "ECE", "Brier"]
        header += ["Fit (s)", "End to end (s)"]
        rows = [
            [
                each.method,
                *(_with_deviation(each.means.get(name), each.deviations.get(name)) for name in names),
                *map(percent, (each.macro_average, each.median, each.macro_f1, each.ece)),
                _number(each.brier, ".3f"),
                f"{each.fit_seconds:.3f}",
                f"{each.total_seconds:.1f}",
            ]
            for each in group
        ]
        sections.append(f"## {model}, {shots} shots\n\n{table(header, rows)}")
    return "\n".join(sections)


def significance_table(comparisons: Sequence[Comparison]) -> str:
    header = ["First", "Second", "Model", "Shots", "Difference", "Wins", "Losses", "Pairs"]
    header += ["t-test p", "Binomial p"]
    rows = [
        [
            *(each.first, each.second, each.model or "all", "all" if each.shots is None else each.shots),
            *(percent(each.mean_difference, "+"), each.wins, each.losses, each.pairs),
            *(_number(each.t_test_p, ".2g"), _number(each.binomial_p, ".2g")),
        ]
        for each in comparisons
        if each.dataset is None
    ]
    note = (
        "Pooled over datasets and seeds. The t-test is paired and two-sided; the binomial test is one-sided."
    )
    return f"## Significance\n\n{note}\n\n{table(header, rows)}"


def sensitivity_table(studies: Sequence[Sensitivity]) -> str:
    causes = list(studies[0].accuracies)
    header = [
        "Model",
        "Dataset",
        "Method",
        *map(str.capitalize, causes),
        "Majority bias",
        "Recency bias",
        "Common-token bias",
    ]
    rows = [
        [
            *(each.model, each.dataset, each.method),
            *(_spread(each.accuracies[cause]) for cause in causes),
            *(percent(each.majority_bias, "+"), percent(each.recency_bias, "+")),
            _number(each.common_token_bias, "+.2f"),
        ]
        for each in studies
    ]
    note = (
        "Accuracy (%) as one part of the prompt varies: mean, deviation and range. The majority and recency "
        "biases are points of a label's share of predictions; the common-token bias is a rank correlation."
    )
    return f"## Sensitivity to the prompt\n\n{note}\n\n{table(header, rows)}"


def _with_deviation(mean: float | None, deviation: float | None) -> str:
    return percent(mean) + ("" if deviation is None else f" ± {percent(deviation)}")


def _deviation(values: Sequence[float]) -> float | None:
    return float(np.std(values, ddof=1)) if len(values) > 1 else None


def _spread(values: Sequence[float]) -> str:
    summary = _with_deviation(float(np.mean(values)), _deviation(values))
    return f"{summary} ({percent(min(values))} to {percent(max(values))})"
