"""Reads and writes the files of a task's log, on which replicas agree without a lock.

state-7/log.jsonl     a line that lists the parts, then the newest rows, and their inputs
0-3fa9….rows          a part, which holds earlier rows and never changes
0-3fa9….inputs        the inputs that those rows were the first to have

A change writes its parts and then creates the next state, which only one writer can do. A part's name begins
with the generation in which it was written, which counts the changes that did more than add rows.
"""

import json
import re
import secrets
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import starmap
from typing import Any, NamedTuple

from cachetools import LRUCache

from quadcal.errors import Conflict
from quadcal.limits import MB
from quadcal.registry.stored_task import dump_batch, load_batch
from quadcal.store.base import Folder, in_parallel
from quadcal.task.rows import Batch, Sampling, digest_of

# A part holds at most this much, unless a single input is larger.
PART_ROWS, PART_BYTES = 1000, MB
# This many rows of all tasks stay in memory, without their inputs, at about 500 bytes each.
_CACHED_ROWS = 300_000
_PART_FILE = re.compile(r"(([0-9]+)-[0-9a-f]{20})\.(rows|inputs)")


class Entry(NamedTuple):
    """Holds a row as the log keeps it, which is apart from its input."""

    position: int  # This is its place in its batch.
    digest: str | None  # A text that was handed out is known only by its content.
    content: str
    id: str | int | float | None = None
    sampling: Sampling = "random"
    answer: str | Sequence[str] | None = None
    where: str | None = None
    group: str | None = None
    said_at: int | None = None
    is_truth: bool = False  # This feedback says how a logged input turned out.
    given: Sequence[Any] | None = None  # A logged input has the fields of `logged.Given`.

    @property
    def is_text(self) -> bool:
        """Return false for a logged input that is blank, or that came as scores."""
        return self.given is None or self.given[-1]


class Run(NamedTuple):
    """Holds consecutive rows of one batch."""

    batch: Batch
    entries: Sequence[Entry]


@dataclass(frozen=True)
class Part:
    runs: Sequence[Run] = ()
    sizes: Mapping[str, int] = field(default_factory=dict)  # This has each of its inputs, by digest.
    lines: Mapping[str, bytes] = field(default_factory=dict)  # It has the inputs unless it has a file.
    name: str = ""
    checksum: str = ""

    @cached_property
    def n_rows(self) -> int:
        return sum(len(run.entries) for run in self.runs)

    @cached_property
    def n_bytes(self) -> int:
        return sum(self.sizes.values())

    def __add__(self, other: "Part") -> "Part":
        return Part([*self.runs, *other.runs], {**self.sizes, **other.sizes}, {**self.lines, **other.lines})


@dataclass(frozen=True)
class State:
    number: int = 0
    generation: int = 0
    parts: Sequence[Part] = ()
    absorbed: frozenset[int] = frozenset()  # The rows of these versions have moved into the log.
    erased_at: int = 0  # Inputs that were predicted before this time, in microseconds, may not be logged.


_parts: LRUCache[tuple[str, str], Part] = LRUCache(_CACHED_ROWS, lambda part: part.n_rows + 1)
_lock = threading.Lock()


def latest_number(folder: Folder) -> int:
    return max(_state_numbers(folder.names()), default=0)


def read_state(folder: Folder, without: str | None = None) -> State:
    """Return the latest state. The damaged file whose ID is `without` is left out."""
    number = latest_number(folder)
    while number:
        try:
            state = _read_state(folder, number, without)
        except Conflict:
            if latest_number(folder) == number:
                raise
        # A state that has been passed may be gone, or be the failed attempt of a slow writer.
        if (latest := latest_number(folder)) == number:
            return state
        number = latest
    return State()


def read_inputs(folder: Folder, part: Part) -> Mapping[str, bytes]:
    if not part.name:
        return part.lines
    with _intact(folder, name := f"{part.name}.inputs"):
        return _inputs((folder.read(name) or b"").splitlines(keepends=True), part)


def write_state(folder: Folder, state: State, written: dict[str, Part]) -> State | None:
    """Store a state, or return None if its number is taken. `written` has the parts of earlier attempts.

    Old states are erased, so a slow writer may get a number that has been passed. It has to look again.
    """

    def write(part: Part) -> Part:
        if part.name:
            return part
        checksum = digest_of(content := _dump_part(part))
        if (key := f"{state.generation}-{checksum}") not in written:
            name = f"{state.generation}-{secrets.token_hex(10)}"
            written[key] = Part(part.runs, part.sizes, name=name, checksum=checksum)
            folder.put(f"{name}.inputs", b"".join(part.lines.values()))
            folder.put(f"{name}.rows", content)
        return written[key]

    parts = list(_joined(state.parts))
    tail = parts.pop() if parts and not parts[-1].name else Part()
    parts = in_parallel(write, parts) if not all(part.name for part in parts) else parts
    index = {
        "generation": state.generation,
        "erased_at": state.erased_at,
        "absorbed": sorted(state.absorbed),
        "parts": [[part.name, part.checksum] for part in parts],
        "tail": digest_of(rows := _dump_part(tail)),
    }
    content = b"".join([json.dumps(index).encode(), b"\n", rows, *tail.lines.values()])
    return (
        replace(state, parts=[*parts, tail]) if folder.put_new(_state_path(state.number), content) else None
    )


def erase_unused(folder: Folder, state: State, own: Iterable[Part]) -> None:
    """Erase the earlier states, and the parts that neither this one has nor any later one can have."""
    names, used, own_names = folder.names(), {part.name for part in state.parts}, {part.name for part in own}
    parts = filter(None, map(_PART_FILE.fullmatch, names))
    unused = [
        found[0]
        for found in parts
        if found[1] not in used and (int(found[2]) < state.generation or found[1] in own_names)
    ]
    earlier = [f"state-{number}" for number in _state_numbers(names) if number < state.number]
    in_parallel(folder.erase, earlier + unused)


def file_id(folder: Folder, name: str) -> str:
    """Return the name by which a request discards a damaged file."""
    return digest_of(folder.path(name.partition(".")[0]).encode())[:20]


def damaged(folder: Folder, name: str) -> Conflict:
    path = folder.path(name)
    request = f"DELETE /calibrators/{path.partition('/')[0]}/feedback/rows/{file_id(folder, name)}"
    return Conflict(
        "rows_damaged",
        f"The stored file {path} is missing or damaged.",
        hint=f"Restore it from a backup. To give up the rows that it held, send {request}.",
        params={"file": path, "id": file_id(folder, name)},
    )


def _read_state(folder: Folder, number: int, without: str | None) -> State:
    if without == file_id(folder, name := _state_path(number)):
        return _salvaged(folder, number)
    with _intact(folder, name):
        first, rows, *lines = (folder.read(name) or b"").splitlines(keepends=True)
        index = json.loads(first)
        tail = _load_part(rows, index["tail"])
        tail = replace(tail, lines=_inputs(lines, tail))
        listed = [(own, checksum) for own, checksum in index["parts"] if file_id(folder, own) != without]
        state = State(
            number, int(index["generation"]), (), frozenset(index["absorbed"]), index.get("erased_at", 0)
        )
    with _lock:
        found = {key: part for key in listed if (part := _parts.get(key))}
    missing = [key for key in listed if key not in found]
    found.update(zip(missing, in_parallel(lambda key: _read_part(folder, *key), missing)))
    return replace(state, parts=[*map(found.__getitem__, listed), tail])


def _salvaged(folder: Folder, number: int) -> State:
    """Return a state with the rows of every part in the folder, in place of one that is damaged."""
    files = [found for found in map(_PART_FILE.fullmatch, folder.names()) if found and found[3] == "rows"]
    parts, seen = [], set[tuple[str, int]]()
    for found in sorted(files, key=lambda found: -int(found[2])):
        part = _read_part(folder, found[1], digest_of(folder.read(found[0]) or b""))
        keys = {(run.batch.id, entry.position) for run in part.runs for entry in run.entries}
        parts += [part] * seen.isdisjoint(keys)
        seen |= keys
    parts.sort(key=lambda part: [(run.batch.id, run.entries[0].position) for run in part.runs[:1]])
    return State(number, max((int(found[2]) for found in files), default=0), parts)


def _read_part(folder: Folder, name: str, checksum: str) -> Part:
    with _intact(folder, f"{name}.rows"):
        part = replace(_load_part(folder.read(f"{name}.rows") or b"", checksum), name=name, checksum=checksum)
    with _lock:
        _parts[name, checksum] = part
    return part


def _dump_part(part: Part) -> bytes:
    runs = [[dump_batch(run.batch), run.entries] for run in part.runs]
    return json.dumps({"runs": runs, "inputs": part.sizes}, separators=(",", ":")).encode() + b"\n"


def _load_part(content: bytes, checksum: str) -> Part:
    if digest_of(content) != checksum:
        raise ValueError("it fails its checksum")
    data: dict[str, Any] = json.loads(content)
    runs = [Run(load_batch(batch), list(starmap(Entry, entries))) for batch, entries in data["runs"]]
    return Part(runs, data["inputs"])


def _inputs(lines: Sequence[bytes], part: Part) -> dict[str, bytes]:
    if (found := {digest_of(line): line for line in lines}).keys() != part.sizes.keys():
        raise ValueError("it has other inputs")
    return found


def _joined(parts: Iterable[Part]) -> Iterator[Part]:
    """Join neighbouring parts that have no file yet, as far as they fit in one."""
    last = None
    for part in (part for part in parts if part.runs or part.sizes):
        if last and not (last.name or part.name) and _fits(joined := last + part):
            last = joined
            continue
        yield from [last] if last else []
        last = part
    yield from [last] if last else []


def _fits(part: Part) -> bool:
    return part.n_rows <= PART_ROWS and part.n_bytes <= PART_BYTES


@contextmanager
def _intact(folder: Folder, name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError):
        raise damaged(folder, name) from None


def _state_path(number: int) -> str:
    return f"state-{number}/log.jsonl"


def _state_numbers(names: Iterable[str]) -> list[int]:
    return [int(found[1]) for name in names if (found := re.fullmatch("state-([0-9]+)", name))]
