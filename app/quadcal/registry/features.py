"""Stores the table of a task's features. Each file holds some keys' values for the same inputs.

features/<name>.npz     an array for each key, with a row for each input
features/<name>.json    the keys and the inputs' digests, written last

A file never changes. One that cannot be read is passed over, because its values can be computed again.
"""

import io
import json
import secrets
import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from quadcal.errors import Unavailable
from quadcal.limits import MB
from quadcal.pipeline.table import Chunk, FeatureTable
from quadcal.store.base import Folder, in_parallel

_FOLDER = "features"
_FILE_BYTES = 16 * MB
# Files with fewer inputs than this are merged when the table is tidied.
_FEW_INPUTS = 200


class _Index(NamedTuple):
    name: str
    keys: frozenset[str]
    digests: frozenset[str]


_indexes: LRUCache[str, _Index] = LRUCache(500_000, lambda index: min(len(index.digests) + 1, 500_000))
_lock = threading.Lock()


def open_table(folder: Folder) -> FeatureTable:
    return FeatureTable(partial(_chunks, folder))


def save(folder: Folder, chunks: Iterable[Chunk]) -> None:
    """Store the values that the table lacks."""
    indexes = _read_indexes(folder, file_names(folder))
    by_inputs: dict[tuple[str, ...], Chunk] = {}
    for chunk in chunks:
        positions = dict(zip(chunk.digests, range(len(chunk.digests))))
        for key, values in chunk.values.items():
            missing = set(positions).difference(*(own.digests for own in indexes if key in own.keys))
            if digests := tuple(digest for digest in positions if digest in missing):
                found = by_inputs.setdefault(digests, Chunk(digests, {}))
                found.values[key] = values[[positions[digest] for digest in digests]]
    for chunk in by_inputs.values():
        _write(folder, chunk)


def file_names(folder: Folder) -> list[str]:
    return folder.names(_FOLDER)


def keep_only(folder: Folder, names: Sequence[str], keys: set[str] | None, digests: set[str | None]) -> None:
    """Remove all other keys and inputs from the files with these names, and merge the small ones.

    With None for `keys`, every key stays.
    """
    alike = defaultdict(list)
    for index in (indexes := _read_indexes(folder, names)):
        kept = index.keys if keys is None else index.keys & keys
        alike[kept, index.name if len(index.digests) >= _FEW_INPUTS else ""].append(index)
    for (kept, _), same in alike.items():
        if len(same) == 1 and same[0].keys == kept and same[0].digests <= digests:
            continue
        table = FeatureTable()
        table.chunks += filter(None, (_read(folder, index, kept) for index in same if kept))
        if inputs := sorted({own for chunk in table.chunks for own in chunk.digests} & digests):
            _write(
                folder, Chunk(inputs, {key: found[1] for key in kept if (found := table.get(key, inputs))})
            )
        for index in same:
            _erase(folder, index.name)
    # The rest were left by a writer that died, unless it has finished since.
    if rest := {name.partition(".")[0] for name in names} - {index.name for index in indexes}:
        for stem in rest - {index.name for index in _read_indexes(folder, file_names(folder))}:
            _erase(folder, stem)


def _erase(folder: Folder, stem: str) -> None:
    for suffix in ("json", "npz"):
        folder.erase(f"{_FOLDER}/{stem}.{suffix}")


def _chunks(folder: Folder, key: str, digests: Collection[str]) -> list[Chunk]:
    """Return the stored chunks that have values of this key for any of these inputs."""
    while True:
        indexes = _read_indexes(folder, names := file_names(folder))
        wanted = [index for index in indexes if key in index.keys and not index.digests.isdisjoint(digests)]
        chunks = in_parallel(lambda index: _read(folder, index, index.keys), wanted)
        # A file that is gone has been replaced by a tidier one.
        if (all(chunks) and 2 * len(indexes) == len(names)) or set(file_names(folder)) >= set(names):
            return [chunk for chunk in chunks if chunk]


def _read_indexes(folder: Folder, names: Iterable[str]) -> list[_Index]:
    def read(name: str) -> _Index | None:
        content = folder.read(f"{_FOLDER}/{name}.json") or b""
        with suppress(ValueError, KeyError, TypeError):
            data = json.loads(content)
            return _Index(name, frozenset(data["keys"]), frozenset(data["digests"]))
        return None

    counts = Counter(name.partition(".")[0] for name in names)
    stems = sorted(stem for stem, count in counts.items() if count == 2)
    with _lock:
        found = {stem: index for stem in stems if (index := _indexes.get(stem))}
    fresh = {own.name: own for own in in_parallel(read, [own for own in stems if own not in found]) if own}
    with _lock:
        _indexes.update(fresh)
    return list((found | fresh).values())


def _read(folder: Folder, index: _Index, keys: Iterable[str]) -> Chunk | None:
    content = folder.read(f"{_FOLDER}/{index.name}.npz") or b""
    # A damaged archive can raise almost anything.
    with suppress(Exception), np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        return Chunk(arrays["digests"].astype(str).tolist(), {key: arrays[key] for key in keys})
    with suppress(Unavailable):
        _erase(folder, index.name)  # Otherwise its values would never be stored again.
    return None


def _write(folder: Folder, chunk: Chunk) -> None:
    for digests, values in _pieces(chunk):
        name, file = secrets.token_hex(10), io.BytesIO()
        np.savez(file, allow_pickle=False, digests=np.array(digests, np.bytes_), **values)
        folder.put(f"{_FOLDER}/{name}.npz", file.getvalue())
        folder.put(f"{_FOLDER}/{name}.json", json.dumps({"keys": list(values), "digests": digests}).encode())


def _pieces(chunk: Chunk) -> Iterator[Chunk]:
    step = max(_FILE_BYTES // max(sum(values[0].nbytes for values in chunk.values.values()), 1), 1)
    for start in range(0, len(chunk.digests) if chunk.values else 0, step):
        span = slice(start, start + step)
        yield Chunk(chunk.digests[span], {key: values[span] for key, values in chunk.values.items()})
