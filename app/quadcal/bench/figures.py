"""Draws the paper's four figures."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from quadcal.arrays import Floats
from quadcal.bench.protocol import Outcome
from quadcal.bench.tables import Average, grouped

_RAW = "none"
_TIMED_METHODS = ("quadcal", "proca")


def figures(
    results: Sequence[Average], boundary: tuple[str, Outcome, Floats] | None
) -> Iterator[tuple[str, Figure]]:
    """Yield the name and the figure of each one that these results allow."""
    by_model = grouped(results, _short_name)
    methods = {each.method for each in results}
    yield "accuracy-by-shots", _accuracy_by_shots(by_model)
    if _RAW in methods and len(methods) > 1:
        yield "gain-by-model", _gain_by_model(by_model)
    if all(any(method.startswith(name) for method in methods) for name in _TIMED_METHODS):
        yield "time", _time([each for each in results if each.method.startswith(_TIMED_METHODS)])
    if boundary:
        yield "decision-boundary", _decision_boundary(*boundary)


def _short_name(result: Average) -> str:
    return PurePath(result.model).name


def _panels(count: int, **shared: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(1.5 + 4 * count, 4), layout="constrained")
    panels = figure.subplots(1, count, squeeze=False, **shared)[0]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _accuracy_by_shots(by_model: dict[str, list[Average]]) -> Figure:
    figure, panels = _panels(len(by_model), sharey=True)
    for axes, (model, results) in zip(panels, by_model.items()):
        for method, group in grouped(results, lambda each: each.method).items():
            accuracies = [100 * each.macro_average for each in group]
            axes.plot([each.shots for each in group], accuracies, "o-", label=method)
        axes.set(title=model, xlabel="Shots", xticks=sorted({each.shots for each in results}))
    panels[0].set_ylabel("Macro-average accuracy (%)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def _gain_by_model(by_model: dict[str, list[Average]]) -> Figure:
    figure, [axes] = _panels(1)
    for model, results in by_model.items():
        gains = {
            shots: max(each.macro_average for each in group if each.method != _RAW)
            - next(each.macro_average for each in group if each.method == _RAW)
            for shots, group in grouped(results, lambda each: each.shots).items()
        }
        axes.plot(list(gains), [100 * gain for gain in gains.values()], "o-", label=model)
        axes.set_xticks(list(gains))
    axes.axhline(0, color="grey", linewidth=0.5)
    axes.set(title="Gain of the best method over none", xlabel="Shots", ylabel="Points of accuracy")
    axes.legend(frameon=False)
    return figure


def _time(results: Sequence[Average]) -> Figure:
    figure, panels = _panels(2, sharey=True)
    by_method = grouped(results, lambda each: each.method)
    height = 0.8 / len(by_method)
    for axes, key, title in zip(panels, ("fit_seconds", "total_seconds"), ("Fit alone", "End to end")):
        for offset, (method, group) in enumerate(by_method.items()):
            rows, seconds = np.arange(len(group)), [getattr(each, key) for each in group]
            axes.barh(rows + offset * height, seconds, height, align="edge", label=method)
            axes.set_yticks(rows + 0.4, [f"{_short_name(each)}\n{each.shots} shots" for each in group])
        axes.set(title=title, xlabel="Seconds for one dataset")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def _decision_boundary(title: str, outcome: Outcome, scores: Floats) -> Figure:
    """Plot a two-label task's test scores over the regions that its calibrator gives each label."""
    figure, [axes] = _panels(1)
    labels = list(outcome.calibrator.task.labels)
    margin = 0.05 * np.ptp(scores, axis=0) + 1e-9
    low, high = scores.min(axis=0) - margin, scores.max(axis=0) + margin
    across, up = np.meshgrid(*np.linspace(low, high, 300).T)
    second = outcome.calibrator.method.predict_proba(np.column_stack([across.ravel(), up.ravel()]))[:, 1]
    axes.contourf(across, up, second.reshape(across.shape), [-1, 0.5, 2], colors=["C0", "C1"], alpha=0.15)
    for column, label in enumerate(labels):
        group = scores[[row.label == label for row in outcome.rows]]
        axes.scatter(*group.T, s=12, color=f"C{column}", label=_literal(label))
    axes.axline((0, 0), slope=1, color="grey", linestyle="--", label="raw boundary")
    axes.set(title=_literal(title), xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    axes.set(xlabel=f"log P({_literal(labels[0])})", ylabel=f"log P({_literal(labels[1])})")
    axes.legend(frameon=False)
    return figure


def _literal(text: str) -> str:
    return text.replace("$", r"\$")
