"""Reads and replaces the state of a pool, on which replicas agree without a lock.

state-7/pool.jsonl       a line that lists the parts, and then the newest rows, which are the tail
rows-3/<part>.jsonl      earlier rows, which never change
rows-3/<part>.digests    their digests, so that duplicates are found without reading the rows

A change writes its parts and then creates the next state, which only one writer can do. Clearing the pool
makes a state with no rows and a new generation, which is the number in `rows-3`.
"""

import json
import re
import secrets
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import NamedTuple

from quadcal.errors import Conflict
from quadcal.store.base import PoolFolder

# This many files are read or written at once.
PARALLEL = 16
_DIGEST_CHARS = 32
_DIGESTS = re.compile(rb"[0-9a-f\n]*")


class Part(NamedTuple):
    name: str
    n_rows: int
    n_bytes: int


@dataclass(frozen=True)
class PoolState:
    """Holds a pool at one moment. Each row is a line of JSON, and keeps its position until a clearing."""

    folder: PoolFolder
    number: int = 0
    generation: int = 0
    parts: Sequence[Part] = ()
    tail: Sequence[bytes] = ()

    @property
    def n_rows(self) -> int:
        return sum(part.n_rows for part in self.parts) + len(self.tail)

    @property
    def n_bytes(self) -> int:
        return sum(part.n_bytes for part in self.parts) + sum(map(len, self.tail))

    @property
    def contents(self) -> str:
        """Return the folder that is erased when the pool is next cleared."""
        return f"rows-{self.generation}"

    def lines(self, positions: Iterable[int]) -> Iterator[tuple[int, bytes]]:
        """Yield the rows at these positions. Only the parts that hold them are read, a few at a time."""
        starts = [0, *accumulate(part.n_rows for part in self.parts)]
        runs = [(n, list(run)) for n, run in groupby(positions, lambda own: bisect_right(starts, own) - 1)]

        def read(index: int, wanted: list[int]) -> list[tuple[int, bytes]]:
            lines = self._part_lines(self.parts[index]) if index < len(self.parts) else self.tail
            return [(position, lines[position - starts[index]]) for position in wanted]

        with ThreadPoolExecutor(PARALLEL) as threads:
            for first in range(0, len(runs), PARALLEL):
                for found in threads.map(lambda run: read(*run), runs[first : first + PARALLEL]):
                    yield from found

    def digests(self, part: Part) -> list[str]:
        content = self.folder.read(name := f"{self.contents}/{part.name}.digests") or b""
        if len(content) != part.n_rows * (_DIGEST_CHARS + 1) or not _DIGESTS.fullmatch(content):
            raise damaged(self.folder, name)
        return content.decode().split()

    def file_of(self, position: int) -> str:
        """Return the name of the file that holds the row at this position."""
        index = bisect_right(list(accumulate(part.n_rows for part in self.parts)), position)
        in_tail = index == len(self.parts)
        return _state_path(self.number) if in_tail else f"{self.contents}/{self.parts[index].name}.jsonl"

    def write_part(self, name: str, lines: Sequence[bytes], digests: Sequence[str]) -> Part:
        self.folder.put(f"{self.contents}/{name}.jsonl", content := b"".join(lines))
        self.folder.put(f"{self.contents}/{name}.digests", "".join(f"{own}\n" for own in digests).encode())
        return Part(name, len(lines), len(content))

    def erase_part(self, name: str) -> None:
        for suffix in ("jsonl", "digests"):
            self.folder.erase(f"{self.contents}/{name}.{suffix}")

    def publish(self) -> bool:
        """Store this state, or return False if its number is taken.

        Old states are erased, so a slow writer may get a number that has been passed. It has to look again.
        """
        index = {"generation": self.generation, "parts": self.parts, "n_rows": self.n_rows}
        content = b"".join([json.dumps(index).encode(), b"\n", *self.tail])
        return self.folder.put_new(_state_path(self.number), content)

    def erase_earlier(self) -> None:
        """Erase the states and generations that this one has replaced."""
        names = self.folder.names()
        for series, current in (("state", self.number), ("rows", self.generation)):
            for number in _numbers(names, series):
                if number < current:
                    self.folder.erase(f"{series}-{number}")

    def _part_lines(self, part: Part) -> list[bytes]:
        content = self.folder.read(name := f"{self.contents}/{part.name}.jsonl") or b""
        if (len(lines := content.splitlines(keepends=True)), len(content)) != (part.n_rows, part.n_bytes):
            raise damaged(self.folder, name)
        return lines


def new_part_name() -> str:
    return secrets.token_hex(8)


def latest_number(folder: PoolFolder) -> int:
    return max(_numbers(folder.names(), "state"), default=0)


def latest_state(folder: PoolFolder) -> PoolState:
    number = latest_number(folder)
    while number:
        content = folder.read(_state_path(number))
        # A state that has been passed may be gone, or be the failed attempt of a slow writer.
        if (latest := latest_number(folder)) == number:
            return _parse_state(folder, number, content or b"")
        number = latest
    return PoolState(folder)


def damaged(folder: PoolFolder, name: str) -> Conflict:
    detail = (
        f"The stored file {folder.path(name)} is missing or damaged. Restore it from a backup, or clear the "
        f"pool with DELETE /calibrators/{folder.task_id}/pool and add its texts again."
    )
    return Conflict("pool_damaged", detail)


def _parse_state(folder: PoolFolder, number: int, content: bytes) -> PoolState:
    try:
        first, *tail = content.splitlines(keepends=True)
        index = json.loads(first)
        parts = [Part(name, int(n_rows), int(n_bytes)) for name, n_rows, n_bytes in index["parts"]]
        state = PoolState(folder, number, int(index["generation"]), parts, tail)
        if state.n_rows == index["n_rows"] and content.endswith(b"\n"):
            return state
    except (ValueError, KeyError, TypeError):
        pass
    raise damaged(folder, _state_path(number))


def _state_path(number: int) -> str:
    return f"state-{number}/pool.jsonl"


def _numbers(names: Iterable[str], series: str) -> list[int]:
    return [int(found[1]) for name in names if (found := re.fullmatch(f"{series}-([0-9]+)", name))]
