"""Downloads the paper's seven datasets from their Parquet copies on the Hugging Face hub."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pyarrow.parquet import read_table

from quadcal.errors import InvalidInput, Unavailable

_REVIEW = "Review: {text}\nSentiment: {label}"
_POLARITY = {"negative": "Negative", "positive": "Positive"}


@dataclass(frozen=True)
class Source:
    repository: str
    labels: dict[str, str]  # name to word, in the order of the hub's class numbers
    template: str  # the prompts are those of the papers' experiments
    instruction: str = ""
    config: str = "default"
    test_split: str = "test"
    label_column: str = "label"
    columns: dict[str, str] = field(default_factory=lambda: {"text": "text"})


SOURCES = {
    "sst2": Source("SetFit/sst2", _POLARITY, _REVIEW),
    "sst5": Source(
        "SetFit/sst5",
        {
            "very negative": "terrible",
            "negative": "bad",
            "neutral": "okay",
            "positive": "good",
            "very positive": "great",
        },
        _REVIEW,
    ),
    "mr": Source("cornell-movie-review-data/rotten_tomatoes", _POLARITY, _REVIEW),
    "subj": Source(
        "SetFit/subj", {"objective": "objective", "subjective": "subjective"}, "Input: {text}\nType: {label}"
    ),
    "agnews": Source(
        "fancyzhx/ag_news",
        {name: name for name in ("World", "Sports", "Business", "Technology")},
        "Article: {text}\nAnswer: {label}",
        "Classify the news articles into the categories of World, Sports, Business, and Technology.\n\n",
    ),
    "rte": Source(
        "nyu-mll/glue",
        {"entailment": "True", "not_entailment": "False"},
        " {premise}\nquestion: {hypothesis} True or False?\nanswer: {label}",
        config="rte",
        test_split="validation",
        columns={"premise": "sentence1", "hypothesis": "sentence2"},
    ),
    "trec": Source(
        "CogComp/trec",
        {"Abbreviation": "Ab"}
        | {name: name for name in ("Entity", "Description", "Person", "Location", "Number")},
        "Question: {text}\nAnswer Type: {label}",
        "Classify the questions based on whether their answer type is a Number, Location, Person, "
        "Description, Entity, or Abbreviation.\n\n",
        label_column="coarse_label",
    ),
}

_MAX_TRAIN_ROWS = 3000


def download(source: Source, split: str) -> Path:
    from huggingface_hub import hf_hub_download

    name = f"{source.config}/{split}/0000.parquet"
    try:
        return Path(
            hf_hub_download(source.repository, name, repo_type="dataset", revision="refs/convert/parquet")
        )
    except Exception as error:  # the hub's errors and its HTTP library's share no base class
        raise Unavailable("download_failed", f"Cannot download {source.repository}: {error}") from error


def prepare(folder: Path, fetch: Callable[[Source, str], Path] = download) -> None:
    """Write the dataset that `folder` is named for, unless it is there already."""
    if (folder / "task.json").exists():
        return
    if (source := SOURCES.get(folder.name)) is None:
        raise InvalidInput(
            "invalid_dataset", f"Only {', '.join(SOURCES)} can be downloaded, not {folder.name}."
        )
    names = list(source.labels)
    files = {}
    for name, split, limit in (("train", "train", _MAX_TRAIN_ROWS), ("test", source.test_split, None)):
        rows = [
            {key: row[column] for key, column in source.columns.items()}
            | {"label": names[row[source.label_column]]}
            for row in read_table(fetch(source, split)).to_pylist()
        ]
        random.Random(0).shuffle(rows)
        files[f"{name}.jsonl"] = "".join(json.dumps(row) + "\n" for row in rows[:limit])
    prompt = {"instruction": source.instruction, "template": source.template, "separator": "\n\n"}
    # This is written last, so that a folder which has it is complete.
    files["task.json"] = json.dumps({"prompt": prompt, "labels": source.labels}, indent=2) + "\n"
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(content, encoding="utf-8")
