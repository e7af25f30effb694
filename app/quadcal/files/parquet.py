"""Reads a Parquet file as records, a few rows at a time."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from quadcal.errors import InvalidInput, QuadCalError, quoted
from quadcal.files.reading import Reading, Record, check_width

_BATCH_ROWS = 512


def read_parquet(file: IO[bytes], reading: Reading) -> Iterator[Record]:
    """Yield each row as JSON would give it. `_line` counts the rows from 1."""
    reading.info.format = "parquet"
    try:
        yield from _records(file, reading)
    except QuadCalError:
        raise
    except Exception as error:  # A damaged file can fail in any way.
        detail = f"The file is not Parquet that can be read ({type(error).__name__})."
        raise InvalidInput("invalid_file", detail, hint="Write it again, without encryption.") from None


def _records(file: IO[bytes], reading: Reading) -> Iterator[Record]:
    metadata = pq.read_metadata(file)
    check_width(metadata.num_columns)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(index) for group in groups for index in range(metadata.num_columns)]
    reading.check_values(sum(chunk.num_values for chunk in chunks))
    reading.limits.check_bytes(sum(own.total_uncompressed_size for own in chunks), "The file, decompressed,")
    # A dictionary lets a small file repeat a long text, so it is measured before it is expanded.
    coded = {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page}
    coded -= {chunk.path_in_schema for chunk in chunks if any("DELTA" in own for own in chunk.encodings)}
    parquet = pq.ParquetFile(file, metadata=metadata, read_dictionary=sorted(coded), buffer_size=2**20)
    names, size, line = parquet.schema_arrow.names, 0, 1
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise InvalidInput("invalid_file", f"Several columns have the name {quoted(repeated)}.")
    # pandas stores an index that has no name under one like this.
    names = [name for name in names if not name.startswith("__index_level_")]
    classes = _class_names(parquet.schema_arrow) if reading.options.labelled else {}
    for batch in parquet.iter_batches(_BATCH_ROWS, use_threads=False):
        size += sum(map(_expanded_bytes, batch.columns))
        reading.limits.check_bytes(size, "The file, decompressed,")
        columns = [_cells(batch[name], classes.get(name)) for name in names]
        for cells in zip(*columns, range(line, line := line + len(batch))):
            yield dict(zip([*names, "_line"], cells))


def _expanded_bytes(array: Any) -> int:
    if pa.types.is_dictionary(array.type) and _is_bytes(array.type.value_type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if pa.types.is_struct(array.type):
        return sum(map(_expanded_bytes, array.flatten()))
    if isinstance(array, pa.ExtensionArray):
        return _expanded_bytes(array.storage)
    return _expanded_bytes(array.values) if pa.types.is_nested(array.type) else array.nbytes


def _is_bytes(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def _cells(array: Any, classes: list[str] | None) -> list[Any]:
    array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    if pa.types.is_temporal(array.type) and not pa.types.is_interval(array.type):
        array = array.cast(pa.string())  # Python's own types cannot hold nanoseconds, or every year.
    cells = array.to_pylist(maps_as_pydicts="strict")
    if classes:
        return [_named(cell, classes) for cell in cells]
    is_plain = pa.types.is_string(array.type) or pa.types.is_integer(array.type)
    return cells if is_plain else list(map(_plain, cells))


def _plain(value: Any) -> Any:
    """Return the value as JSON would hold it. Bytes count only if they are UTF-8."""
    if isinstance(value, float):
        return None if math.isnan(value) else value
    if isinstance(value, dict):
        return {str(_plain(key)): _plain(own) for key, own in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            return value.decode()
        return None
    return value if value is None or isinstance(value, str | int) else str(value)


def _class_names(schema: Any) -> dict[str, list[str]]:
    """Return the names that Hugging Face's datasets keep for each column of class numbers."""
    with suppress(TypeError, KeyError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        each = {name: own.get("feature", own) for name, own in features.items() if isinstance(own, dict)}
        return {
            name: list(map(str, own["names"]))
            for name, own in each.items()
            if isinstance(own, dict) and own.get("_type") == "ClassLabel"
        }
    return {}


def _named(cell: Any, classes: list[str]) -> Any:
    if isinstance(cell, list):
        return [_named(own, classes) for own in cell]
    if not isinstance(cell, int) or cell >= len(classes):
        return _plain(cell)
    return classes[cell] if cell >= 0 else None  # A row that has no label holds -1.
