"""Writes predictions beside their inputs, so that a run can stop at any moment and resume."""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

from quadcal.answers import Prediction, TaskInterface
from quadcal.bulk.cells import as_text, delimited
from quadcal.errors import InvalidInput, listed, quoted
from quadcal.files.reading import Record
from quadcal.files.table import Table

Write = Callable[[Sequence[Record], Sequence[Prediction]], None]

_SAVED = "rows", "version", "bytes", "digest"
# These options add a column before `atypical`.
_EARLY_COLUMNS = {"max_error": "abstain", "coverage": "prediction_set"}
_DECIDING = {"target_recall", "target_precision", "costs"}


@dataclass(frozen=True)
class Layout:
    """Formats inputs and their predictions as CSV, TSV or JSON Lines."""

    columns: list[str]  # the input's
    added: list[str]  # keys of a prediction, of which the first is its answer
    labels: list[str]
    last: list[str]  # more keys, which follow the probabilities
    separator: str | None  # None for JSON Lines
    bom: bool  # begin with a byte-order mark, without which Excel misreads UTF-8

    @classmethod
    def of(
        cls,
        table: Table,
        info: TaskInterface,
        options: Mapping[str, Any],
        source: str,
        path: Path | None,
        as_json: bool,
        typed: bool,
    ) -> Self:
        suffix = path.suffix.lower() if path else ""
        if suffix in (".json", ".xlsx", ".xls", ".gz", ".zip", ".parquet"):
            raise InvalidInput("invalid_settings", f"--output must be .csv, .tsv or .jsonl, not {suffix}.")
        from_json = table.info.format in ("json", "jsonl")
        lines = as_json or suffix in (".jsonl", ".ndjson") or (from_json and not suffix and not typed)
        # A multilabel task's `label` and `confidence` describe its likeliest label, which is not its answer.
        added = ["labels"] if info["kind"] == "multilabel" else ["label", "confidence"]
        added += [*(key for option, key in _EARLY_COLUMNS.items() if option in options), "atypical"]
        added += ["answered_by"] if info.get("has_student") else []
        last = ["novelty"]
        last += ["decision"] if _DECIDING & set(options) else []
        last += ["similar_examples"] if "explain" in options else []
        last += ["truncated"]
        # The input's separator is kept, unless the two names ask for a conversion.
        converts = suffix == ".csv" and ".tsv" in Path(source.lower()).suffixes
        separator = "\t" if suffix == ".tsv" else "," if converts else table.info.separator or ","
        bom = bool(path) and not from_json and table.info.encoding != "utf-8"
        return cls(table.columns, added, info["labels"], last, None if lines else separator, bom)

    def head(self) -> bytes:
        if self.separator is None:
            return b""
        names = list(self.columns)
        for name in ["prediction", *self.added[1:], *(f"p_{label}" for label in self.labels), *self.last]:
            names.append(_unused(name, names))
        return "\ufeff".encode() * self.bom + delimited([names], self.separator)

    def body(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> bytes:
        rows = [{key: value for key, value in record.items() if key != "_line"} for record in records]
        if self.separator is None:
            joined = (
                record | {_unused("prediction", list(record)): p} for record, p in zip(rows, predictions)
            )
            return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in joined).encode()
        if extra := {key for record in rows for key in record} - set(self.columns):
            detail = f"Only later rows have {listed(map(quoted, sorted(extra)))}."
            raise InvalidInput("invalid_file", detail, hint="Write JSON Lines.")
        cells = ([*map(record.get, self.columns), *self._cells(p)] for record, p in zip(rows, predictions))
        return delimited(cells, self.separator)

    def summary(self, pairs: Sequence[tuple[Record, Prediction]]) -> tuple[list[str], list[list[str]]]:
        """Return a header and rows to show on a terminal."""
        keys = [key for key in (*self.added, *self.last) if key != "similar_examples"]
        if not any(each["truncated"] for _, each in pairs):
            keys.remove("truncated")
        rows = [
            [record["text"], *(as_text(_rounded(each.get(key))) for key in keys)] for record, each in pairs
        ]
        return ["text", "prediction", *keys[1:]], rows

    def _cells(self, prediction: Prediction) -> list[Any]:
        probabilities = map((prediction["probabilities"] or {}).get, self.labels)
        values = *map(prediction.get, self.added), *probabilities, *map(prediction.get, self.last)
        return list(map(_rounded, values))


class Checkpoint:
    """Records a run's progress in a file beside the output, until the run ends."""

    def __init__(self, path: Path | None, options: object, restart: bool) -> None:
        self.rows, self.version, self._bytes, self._expected = 0, None, 0, ""
        # It covers only the options and finished rows, so a run can resume after a later row is fixed.
        self._digest = hashlib.sha256(repr(options).encode())
        self._path = path
        # Only a regular file can be truncated, so nothing else can resume.
        self._progress = (
            path.with_name(path.name + ".progress")
            if path and (path.is_file() or not path.exists())
            else None
        )
        if path and self._progress and self._progress.exists() and not restart:
            try:
                saved = json.loads(self._progress.read_bytes())
                self.rows, self.version, self._bytes, self._expected = (saved[key] for key in _SAVED)
                intact = path.stat().st_size >= self._bytes
            except (ValueError, KeyError, TypeError, FileNotFoundError):
                intact = False
            if not intact:
                raise self._resume_error()

    def skip(self, records: Iterator[Record]) -> None:
        """Skip the rows that are done, and fail if they have changed."""
        self._hash(islice(records, self.rows))
        if self.rows and self._digest.hexdigest() != self._expected:
            raise self._resume_error()

    def check_columns(self, layout: Layout) -> None:
        """Fail if the rows so far were written with other columns."""
        if self._path and self._bytes:
            with self._path.open("rb") as file:
                if file.read(len(layout.head())) != layout.head():
                    raise self._resume_error()

    @contextmanager
    def writing(self, layout: Layout, version: int) -> Iterator[Write]:
        """Open the output, and yield a function that appends a batch and records the progress."""

        def write(records: Sequence[Record], predictions: Sequence[Prediction]) -> None:
            file.write(layout.body(records, predictions))
            file.flush()
            self.rows += len(records)
            if self._progress:
                # Progress is saved after the rows, so resuming truncates and rewrites any later output.
                os.fsync(file.fileno())
                self._hash(records)
                state = dict(zip(_SAVED, (self.rows, version, file.tell(), self._digest.hexdigest())))
                (draft := self._progress.with_suffix(".draft")).write_text(json.dumps(state))
                draft.replace(self._progress)

        if self._progress and not self._bytes:
            self._progress.unlink(missing_ok=True)
        with (
            self._path.open("r+b" if self._bytes else "wb")
            if self._path
            else open(sys.stdout.fileno(), "wb", closefd=False) as file
        ):
            if self._bytes:
                file.seek(file.truncate(self._bytes))
            else:
                file.write(layout.head())
            yield write
        if self._progress:
            self._progress.unlink(missing_ok=True)

    def _hash(self, records: Iterable[Record]) -> None:
        for record in records:
            self._digest.update(json.dumps(record).encode())

    def _resume_error(self) -> InvalidInput:
        detail = f"{self._progress} is from a run on other rows or settings."
        return InvalidInput("cannot_resume", detail, hint="Pass --restart to begin again.")


def _unused(name: str, taken: list[str]) -> str:
    return _unused(name + "_", taken) if name in taken else name


def _rounded(value: object) -> object:
    return f"{value:.6f}" if isinstance(value, float) else value
