"""Implements `quadcal bench`."""

import re
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from quadcal.cli.options import flag
from quadcal.errors import InvalidInput
from quadcal.settings import ModelSettings, WorkerSettings


def bench(
    settings: ModelSettings,
    worker: WorkerSettings,
    data: Annotated[Path, flag("data", "The folder that holds a folder for each dataset.")],
    datasets: Annotated[str, flag("datasets", "Their names, with commas. Default: the paper's seven.")] = "",
    prepare: Annotated[bool, flag("prepare", "First download those of the seven that are missing.")] = False,
    shots: Annotated[str, flag("shots", "Numbers of demonstrations, with commas.")] = "0,1,4,8",
    seeds: Annotated[int, flag("seeds", "How many seeds, or trials of each kind of prompt.", min=1)] = 5,
    methods: Annotated[
        str, flag("methods", "NAME or NAME:OPTION=VALUE, with commas. Default: the paper's.")
    ] = "",
    estimate_size: Annotated[int, flag("estimate-size", "Rows in the estimate set.", min=1)] = 100,
    test_rows: Annotated[int, flag("test-rows", "Use at most this many test rows.", min=1)] = 2500,
    compare: Annotated[
        list[str] | None, flag("compare", "Two methods to test, as A,B. May be repeated.")
    ] = None,
    sensitivity: Annotated[bool, flag("sensitivity", "Measure sensitivity to the prompt instead.")] = False,
    out: Annotated[Path, flag("out", "The folder for the results.", file_okay=False, writable=True)] = Path(
        "bench-results"
    ),
    cache: Annotated[Path, flag("cache", "The file that keeps the scores.")] = Path(
        "bench-results/scores.sqlite"
    ),
) -> None:
    """Run the QuadCal paper's experiment: models (with commas) x datasets x shots x seeds x methods."""
    from quadcal.backends.registry import open_scorer
    from quadcal.bench import hub
    from quadcal.bench.cache import CachedScorer
    from quadcal.bench.datasets import PAPER_SETS, read_datasets
    from quadcal.bench.experiment import Experiment
    from quadcal.bench.protocol import plan, variants_for
    from quadcal.bench.sensitivity import Study
    from quadcal.cli.progress import progress_bar

    if not _split(shots) or not all(count.isdecimal() for count in _split(shots)):
        raise InvalidInput("invalid_settings", f"--shots takes whole numbers with commas, not {shots!r}.")
    if any(len(_split(pair)) != 2 for pair in compare or []):
        raise InvalidInput("invalid_settings", "--compare takes two methods, such as quadcal,proca.")
    if compare and sensitivity:
        detail = "--compare does not go with --sensitivity."
        raise InvalidInput("invalid_settings", detail, hint="Drop one of them.")
    if not _split(settings.model):
        raise InvalidInput("invalid_settings", "--model is empty.", hint="Name at least one model.")
    counts, names, chosen = sorted(map(int, _split(shots))), _split(datasets) or PAPER_SETS, _split(methods)
    for name in names if prepare else []:
        hub.prepare(data / name)
    sets = read_datasets(data, names, test_rows)
    if sensitivity:
        studies = [Study(dataset, counts[-1], seeds, estimate_size) for dataset in sets]
        experiment = Experiment(
            [], [(s, variant) for s in studies for variant in variants_for(s.dataset, chosen)]
        )
    else:
        pairs = [(first, second) for first, second in map(_split, compare or [])]
        experiment = Experiment(list(plan(sets, counts, seeds, chosen, estimate_size)), pairs=pairs)

    for name in [settings.model] if worker.worker_url else _split(settings.model):
        if (source := open_scorer(replace(settings, model=name), worker)) is None:
            raise InvalidInput("invalid_settings", "The experiment needs a model, and --model is none.")
        scorer = CachedScorer(source, cache, str(settings.max_context_tokens), experiment.reads_states)
        with closing(scorer), progress_bar(scorer.identity().name, experiment.steps) as bar:
            experiment.run(scorer, bar.describe, bar.advance)
    print(experiment.write(out))
    print(f"Written to {out}.")


def _split(text: str) -> list[str]:
    """Split the text at commas, except those inside a JSON list."""
    return list(dict.fromkeys(item.strip() for item in re.findall(r"(?:\[.*?\](?=$|[,:])|[^,])+", text)))
