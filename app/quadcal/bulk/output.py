"""Formats predictions beside their inputs, as CSV, TSV, JSON Lines or Parquet."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from quadcal.answers import Prediction, TaskInterface
from quadcal.bulk.cells import as_cells, as_text, delimited
from quadcal.errors import InvalidInput, listed, quoted
from quadcal.files.reading import Record
from quadcal.files.table import Table

# These options add a column before `atypical`.
_EARLY_COLUMNS = {"max_error": "abstain", "coverage": "prediction_set"}
_DECIDING = {"target_recall", "target_precision", "costs"}


@dataclass(frozen=True)
class Layout(ABC):
    """Says which columns the output has."""

    table: Table
    version: int
    added: list[str]  # keys of a prediction, of which the first is its answer
    labels: list[str]
    last: list[str]  # more keys, which follow the probabilities

    @abstractmethod
    def head(self) -> bytes: ...

    @abstractmethod
    def body(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> bytes: ...

    def finish(self, written: Path, output: Path) -> None:  # noqa: B027
        """Make the output from the file that the head and the bodies were written to, if that is another."""

    def summary(self, pairs: Sequence[tuple[Record, Prediction]]) -> tuple[list[str], list[list[str]]]:
        """Return a header and rows to show on a terminal."""
        keys = [key for key in (*self.added, *self.last) if key != "similar_examples"]
        if not any(each["truncated"] for _, each in pairs):
            keys.remove("truncated")
        rows = [
            [record["text"], *(as_text(_rounded(each.get(key))) for key in keys)] for record, each in pairs
        ]
        return ["text", "prediction", *keys[1:]], rows

    def own_names(self) -> list[str]:
        """Return the names of the columns that follow the input's. None repeats one of those."""
        names, shares = list(self.table.columns), (f"p_{label}" for label in self.labels)
        for name in ["prediction", *self.added[1:], *shares, *self.last, "version"]:
            names.append(_unused(name, names))
        return names[len(self.table.columns) :]

    def input_columns(self, records: Sequence[Record]) -> list[list[Any]]:
        if extra := set().union(*records) - {"_line", *self.table.columns}:
            detail = f"Only later rows have {listed(map(quoted, sorted(extra)))}."
            raise InvalidInput("invalid_file", detail, hint="Write JSON Lines.")
        return [[record.get(name) for record in records] for name in self.table.columns]

    def own_columns(self, predictions: Sequence[Prediction]) -> list[list[Any]]:
        shares = [each["probabilities"] or {} for each in predictions]
        return [
            *([each.get(key) for each in predictions] for key in self.added),
            *([own.get(label) for own in shares] for label in self.labels),
            *([each.get(key) for each in predictions] for key in self.last),
            [self.version] * len(predictions),
        ]


class JsonLines(Layout):
    def head(self) -> bytes:
        return b""

    def body(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> bytes:
        lines: list[bytes] = []
        for record, prediction in zip(records, predictions):
            prediction.pop("id", None)  # The record has it already.
            row = record | {_unused("prediction", record): {**prediction, "version": self.version}}
            row.pop("_line", None)
            lines += to_json(row), b"\n"
        return b"".join(lines)


@dataclass(frozen=True)
class Delimited(Layout):
    separator: str
    bom: bool  # begin with a byte-order mark, without which Excel misreads UTF-8

    def head(self) -> bytes:
        names = as_cells([*self.table.columns, *self.own_names()])
        return "\ufeff".encode() * self.bom + delimited([names], self.separator)

    def body(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> bytes:
        columns = *map(as_cells, self.input_columns(records)), *map(_own_cells, self.own_columns(predictions))
        return delimited(zip(*columns), self.separator)


def choose_layout(
    table: Table,
    info: TaskInterface,
    options: Mapping[str, Any],
    source: str,
    path: Path | None,
    as_json: bool,
    typed: bool,
) -> Layout:
    suffix = path.suffix.lower() if path else ""
    if suffix in (".json", ".xlsx", ".xls", ".gz", ".zip"):
        detail = f"--output must be .csv, .tsv, .jsonl or .parquet, not {suffix}."
        raise InvalidInput("invalid_settings", detail)
    # A multilabel task's `label` and `confidence` describe its likeliest label, which is not its answer.
    added = ["labels"] if info["kind"] == "multilabel" else ["label", "confidence"]
    added += [*(key for option, key in _EARLY_COLUMNS.items() if option in options), "atypical"]
    added += ["answered_by"] if info.get("has_student") else []
    last = ["novelty"]
    last += ["decision"] if _DECIDING & set(options) else []
    last += ["similar_examples"] if "explain" in options else []
    shared = table, info["version"], added, info["labels"], [*last, "truncated"]
    from_json = table.info.format in ("json", "jsonl")
    if suffix == ".parquet":
        from quadcal.bulk.parquet import Parquet  # pyarrow takes time to import.

        return Parquet(*shared)
    if as_json or suffix in (".jsonl", ".ndjson") or (from_json and not suffix and not typed):
        return JsonLines(*shared)
    # The input's separator is kept, unless the two names ask for a conversion.
    converts = suffix == ".csv" and ".tsv" in Path(source.lower()).suffixes
    separator = "\t" if suffix == ".tsv" else "," if converts else table.info.separator or ","
    return Delimited(*shared, separator, bool(path) and not from_json and table.info.encoding != "utf-8")


def _own_cells(column: list[Any]) -> list[str]:
    """Format a column of predictions. Unless it has numbers or lists, it has few different values."""
    if (kinds := set(map(type, column))) == {float}:
        return list(map('"{:.6f}"'.format, column))
    if kinds & {float, list}:
        return as_cells(map(_rounded, column))
    cells = dict(zip(distinct := set(column), as_cells(distinct)))
    return list(map(cells.__getitem__, column))


def _unused(name: str, taken: Collection[str]) -> str:
    return _unused(name + "_", taken) if name in taken else name


def _rounded(value: object) -> object:
    return f"{value:.6f}" if isinstance(value, float) else value
