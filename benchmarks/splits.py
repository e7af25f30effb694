"""Defines the rows that the accuracy benchmarks use, and the flags that they share."""

import argparse
from pathlib import Path
from typing import Any

from quadcal.backends.local import load_scorer
from quadcal.bench.cache import CachedScorer
from quadcal.bench.datasets import Dataset
from quadcal.files.reading import Record
from quadcal.settings import ModelSettings

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--data", type=Path, required=True, help="the folder of datasets")
    flags.add_argument("--model", default=SMALL_MODEL)
    flags.add_argument("--dtype", default="auto")
    flags.add_argument("--profile", default="standard", choices=["standard", "fast"])
    flags.add_argument("--cache", type=Path, default=Path("bench-results/scores.sqlite"))
    return flags


def cached_scorer(flags: argparse.Namespace, states: bool = True) -> CachedScorer:
    """Without `states`, each query passes as it is, so no label is scored unless the product asks for it."""
    settings = ModelSettings(flags.model, dtype=flags.dtype, profile=flags.profile)
    return CachedScorer(load_scorer(settings), flags.cache, str(settings.max_context_tokens), states=states)


def four_shots(dataset: Dataset) -> dict[str, Any]:
    return {"demonstrations": dataset.train[:4]}


def pool(dataset: Dataset) -> list[Record]:
    """Return the rows that estimate sets are drawn from."""
    return dataset.train[16:216]


def tuning_rows(dataset: Dataset) -> list[Record]:
    """Return the test rows for tuning. No default was tuned on rows of these sets but these and `pool`."""
    return dataset.test[:250]


def unseen_rows(dataset: Dataset) -> list[Record]:
    """Return 500 rows that tuning never saw. If the test set is too small, they are unused training rows."""
    return dataset.test[250:750] if len(dataset.test) >= 750 else dataset.train[216:716]
