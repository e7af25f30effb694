"""Records how far a run has written, so that it can stop at any moment and resume."""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from pydantic_core import to_json

from quadcal.answers import Prediction
from quadcal.bulk.output import Layout
from quadcal.errors import InvalidInput
from quadcal.files.reading import Record

Write = Callable[[Sequence[Record], Sequence[Prediction]], None]

_SAVED = "rows", "version", "bytes", "digest"


class Checkpoint:
    """Records a run's progress in a file beside the output, until the run ends."""

    def __init__(self, path: Path | None, options: object, restart: bool) -> None:
        self.rows, self.version, self._bytes, self._expected = 0, None, 0, ""
        # It covers only the options and finished rows, so a run can resume after a later row is fixed.
        self._digest = hashlib.sha256(repr(options).encode())
        self._output, is_parquet = path, path is not None and path.suffix.lower() == ".parquet"
        # Nothing can be added to a Parquet file, so its rows wait in another until the run ends.
        self._path = path.with_name(path.name + ".partial") if path and is_parquet else path
        # Only a regular file can be truncated, so nothing else can resume.
        self._progress = (
            path.with_name(path.name + ".progress")
            if path and (path.is_file() or not path.exists())
            else None
        )
        if self._path and self._progress and self._progress.exists() and not restart:
            try:
                saved = json.loads(self._progress.read_bytes())
                self.rows, self.version, self._bytes, self._expected = (saved[key] for key in _SAVED)
                intact = self._path.stat().st_size >= self._bytes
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
    def writing(self, layout: Layout) -> Iterator[Write]:
        """Open the output, and yield a function that appends a batch and records the progress."""

        def write(records: Sequence[Record], predictions: Sequence[Prediction]) -> None:
            file.write(layout.body(records, predictions))
            file.flush()
            self.rows += len(records)
            if self._progress:
                # Progress is saved after the rows, so resuming truncates and rewrites any later output.
                os.fsync(file.fileno())
                self._hash(records)
                state = dict(zip(_SAVED, (self.rows, layout.version, file.tell(), self._digest.hexdigest())))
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
        if self._path and self._output:
            layout.finish(self._path, self._output)
        if self._progress:
            self._progress.unlink(missing_ok=True)

    def _hash(self, records: Iterable[Record]) -> None:
        """Add the records to the digest, which does not depend on how they were divided into batches."""
        records = iter(records)
        while some := list(islice(records, 128)):
            self._digest.update(to_json(some)[1:-1] + b",")

    def _resume_error(self) -> InvalidInput:
        detail = f"{self._progress} is from a run on other rows or settings."
        return InvalidInput("cannot_resume", detail, hint="Pass --restart to begin again.")
