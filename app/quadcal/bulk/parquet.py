"""Writes predictions as Parquet. Until a run ends they are kept as an Arrow stream, which can be resumed."""

import io
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from quadcal.answers import Prediction
from quadcal.bulk.cells import as_text
from quadcal.bulk.output import Layout
from quadcal.files.reading import Record

_GROUP_ROWS, _GROUP_BYTES = 100_000, 2**26
_NAMES = pa.list_(pa.string())
_TYPES = {
    **dict.fromkeys(("confidence", "novelty"), pa.float64()),
    **dict.fromkeys(("abstain", "atypical", "truncated"), pa.bool_()),
    **dict.fromkeys(("labels", "prediction_set"), _NAMES),
}


class Parquet(Layout):
    """Keeps the columns of a Parquet input as they are. Those of any other input are written as text."""

    @cached_property
    def _schema(self) -> Any:
        """Return the columns of the stream, which has no copy of a Parquet input."""
        known = _TYPES | ({"decision": _NAMES} if "labels" in self.added else {})
        added, last = ([known.get(key, pa.string()) for key in keys] for keys in (self.added, self.last))
        types = *added, *[pa.float64()] * len(self.labels), *last, pa.int64()
        inputs = [] if self.table.parquet else [(name, pa.string()) for name in self.table.columns]
        return pa.schema([*inputs, *zip(self.own_names(), types)])

    def head(self) -> bytes:
        return self._schema.serialize().to_pybytes()

    def body(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> bytes:
        inputs = [] if self.table.parquet else self.input_columns(records)
        columns = [
            _texts(column) if kind == pa.string() else column
            for column, kind in zip([*inputs, *self.own_columns(predictions)], self._schema.types)
        ]
        return pa.record_batch(columns, schema=self._schema).serialize().to_pybytes()

    def finish(self, written: Path, output: Path) -> None:
        draft = output.with_name(output.name + ".tmp")
        with written.open("rb") as file:
            batches, schema = iter(pa.ipc.open_stream(file)), self._schema
            if self.table.parquet:
                source = pq.ParquetFile(self.table.parquet, buffer_size=2**20)
                schema = pa.schema([*source.schema_arrow, *schema], source.schema_arrow.metadata)
                batches = _beside(source.iter_batches(4096, use_threads=False), batches, schema)
            with pq.ParquetWriter(draft, schema, compression="zstd") as writer:
                for group in _row_groups(batches):
                    writer.write_table(group)
        draft.replace(output)
        written.unlink()


def parquet_file(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """Return a file of these rows. A column whose values differ in type is written as text."""
    columns = {}
    for name in dict.fromkeys(key for row in rows for key in row):
        cells = [row.get(name) for row in rows]
        try:
            kind = pa.map_(pa.string(), pa.float64()) if name == "log_probs" else None
            columns[name] = pa.array(cells, kind)
        except (pa.ArrowException, OverflowError):
            columns[name] = pa.array(_texts(cells))
    pq.write_table(pa.table(columns), file := io.BytesIO(), compression="zstd")
    return file.getvalue()


def _texts(cells: Sequence[Any]) -> list[str | None]:
    return [None if cell is None else as_text(cell) for cell in cells]


def _beside(inputs: Iterator[Any], answers: Iterator[Any], schema: Any) -> Iterator[Any]:
    """Join the columns of two streams that have the same rows, in batches of any sizes."""
    answer = None
    for batch in inputs:
        while len(batch):
            answer = answer or next(answers)
            count = min(len(batch), len(answer))
            yield pa.record_batch([*batch[:count].columns, *answer[:count].columns], schema=schema)
            batch, answer = batch[count:], answer[count:]


def _row_groups(batches: Iterator[Any]) -> Iterator[Any]:
    held, rows, size = [], 0, 0
    for batch in batches:
        held.append(batch)
        if (rows := rows + len(batch)) >= _GROUP_ROWS or (size := size + batch.nbytes) >= _GROUP_BYTES:
            yield pa.Table.from_batches(held)
            held, rows, size = [], 0, 0
    if held:
        yield pa.Table.from_batches(held)
