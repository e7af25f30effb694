"""Runs a whole benchmark for each model, and writes the results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import chain, permutations
from pathlib import Path

from pydantic import BaseModel

from quadcal import __version__
from quadcal.arrays import Floats
from quadcal.bench import tables
from quadcal.bench.cache import CachedScorer
from quadcal.bench.protocol import Cell, Outcome, Run, attempt, measure
from quadcal.bench.sensitivity import Sensitivity, Study
from quadcal.bench.significance import Comparison, compare
from quadcal.bench.variants import Variant
from quadcal.errors import InvalidInput
from quadcal.methods.blend import BlendMethod
from quadcal.methods.registry import METHODS
from quadcal.pipeline.model import ModelClient
from quadcal.scoring.base import ModelIdentity


class Results(BaseModel):
    quadcal_version: str = __version__
    models: list[ModelIdentity] = []
    averages: list[tables.Average] = []
    comparisons: list[Comparison] = []
    sensitivity: list[Sensitivity] = []
    runs: list[Run] = []


@dataclass
class Experiment:
    cells: Sequence[Cell]
    studies: Sequence[tuple[Study, Variant]] = ()
    # These comparisons are printed. By default, the last method is compared with each of the others.
    pairs: Sequence[tuple[str, str]] = ()
    results: Results = field(default_factory=Results)
    _boundary: tuple[str, Outcome, Floats] | None = None

    def __post_init__(self) -> None:
        self._methods = list(dict.fromkeys(cell.variant.name for cell in self.cells))
        if unknown := {name for pair in self.pairs for name in pair} - set(self._methods):
            raise InvalidInput("invalid_method", f"--compare names {min(unknown)!r}, which is not being run.")

    @property
    def steps(self) -> int:
        """Return the number of steps for each model."""
        return len(self.cells) + sum(len(study) for study, _ in self.studies)

    @property
    def reads_states(self) -> bool:
        variants = [cell.variant for cell in self.cells] + [variant for _, variant in self.studies]
        return any(issubclass(METHODS[variant.method], BlendMethod) for variant in variants)

    def run(self, scorer: CachedScorer, on_start: Callable[[str], None], advance: Callable[[], None]) -> None:
        self.results.models.append(scorer.identity())
        for cell in self.cells:
            on_start(f"{cell.dataset.name}, {cell.shots} shots, seed {cell.seed}")
            self.results.runs.append(measure(cell, scorer))
            advance()
        for study, variant in self.studies:
            on_start(f"{study.dataset.name}, sensitivity of {variant.name}")
            self.results.sensitivity.append(study.run(variant, scorer, advance))
        own = [cell for cell in self.cells if cell.variant.method == "quadcal"]
        if binary := [cell for cell in own if len(cell.dataset.task.get("labels", ())) == 2]:
            cell = max(binary, key=lambda cell: (cell.shots, cell.variant.name == "quadcal"))
            outcome = attempt(cell.request, cell.variant, cell.dataset.test, scorer)
            scores = ModelClient(scorer, outcome.calibrator.task).score([row.fields for row in outcome.rows])
            model = Path(scorer.identity().name).name
            title = f"{cell.variant.name} on {cell.dataset.name}: {model}, {cell.shots} shots"
            self._boundary = title, outcome, scores.log_probs

    def write(self, folder: Path) -> str:
        """Write `results.json`, `results.md` and the figures, and return the Markdown."""
        results = self.results
        results.averages = tables.averages(results.runs)
        compared = {pair: compare(results.runs, *pair) for pair in permutations(self._methods, 2)}
        results.comparisons = list(chain.from_iterable(compared.values()))
        pairs = self.pairs or [(self._methods[-1], other) for other in self._methods[:-1]]
        sections = [tables.accuracy_tables(results.averages)] if results.runs else []
        if shown := [each for pair in pairs for each in compared[pair]]:
            sections.append(tables.significance_table(shown))
        if results.sensitivity:
            sections.append(tables.sensitivity_table(results.sensitivity))
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "results.json").write_text(results.model_dump_json(indent=1), encoding="utf-8")
        if results.runs and find_spec("matplotlib"):
            from quadcal.bench.figures import figures

            sections.append("## Figures\n")
            for name, figure in figures(results.averages, self._boundary):
                figure.savefig(folder / f"{name}.png", dpi=110)
                sections.append(f"![{name.replace('-', ' ')}]({name}.png)\n")
        elif results.runs:
            sections.append('The figures need the bench extra: `pip install ".[bench]"`.\n')
        markdown = "\n".join(["# Benchmark results\n", *sections])
        (folder / "results.md").write_text(markdown, encoding="utf-8")
        return markdown
