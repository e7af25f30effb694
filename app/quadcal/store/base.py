"""Defines the store, which keeps each task as numbered sets of immutable files and never parses them.

<task_id>/7/            version 7
<task_id>/active-2/     the second entry of another series
<task_id>/capture-…     how much of its traffic is logged, as `registry/logged.py` explains
<task_id>/deleted-4     versions up to 4 are gone, and their numbers are never used again
<task_id>/dropped-8     version 8 was removed by hand
<task_id>/rows-4/       the rows of the task that began after version 4 was deleted, and their features
_jobs/<task_id>~<job>   the upload of a job that has not ended
_events/<task_id>/      the record of the task's changes, which a delete leaves in place
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from quadcal.task.task import TASK_ID_PATTERN

Item = TypeVar("Item")
Result = TypeVar("Result")

MANIFEST = "manifest.json"
JOBS = "_jobs"
EVENTS = "_events"

VERSIONS = ""
ACTIVATIONS = "active-"  # This series has an entry for each time that the active version was set by hand.
_DELETED = "deleted-"
_DROPPED = "dropped-"
_ROWS = "rows-"
_PARALLEL = 16


@dataclass(frozen=True)
class Listing:
    """Lists a task's folder.

    Each name has a stamp that changes with its manifest, or None if it has no manifest.
    """

    stamps: Mapping[str, str | None]

    def taken(self, series: str = VERSIONS) -> list[int]:
        """Return the numbers that have a name in the folder, in ascending order, even if incomplete."""
        matches = (re.fullmatch(series + "([1-9][0-9]*)", name) for name in self.stamps)
        return sorted(int(match[1]) for match in matches if match)

    def highest(self, series: str = VERSIONS) -> int:
        """Return the highest number that the series has ever used, or 0."""
        return max((n for marker in ("", _DELETED, _DROPPED) for n in self.taken(marker + series)), default=0)

    def numbers(self, series: str = VERSIONS) -> list[int]:
        """Return the numbers of existing entries, in ascending order. One without a manifest is left out."""
        deleted = self.deleted(series)
        return [n for n in self.taken(series) if n > deleted and self.stamps[f"{series}{n}"]]

    def deleted(self, series: str = VERSIONS) -> int:
        """Return the number up to which the entries were deleted with their task, or 0."""
        return max(self.taken(_DELETED + series), default=0)


class Store(ABC):
    """Keeps the files of all tasks. Many processes may share one, and every failure raises `Unavailable`."""

    # Predictions may use a cached listing for this many seconds.
    refresh_s: float = 0

    def add(self, task_id: str, files: Mapping[str, bytes], series: str = VERSIONS) -> int:
        """Store all of the files or none, and return their number, which the series has never used before."""
        while True:
            if number := self.add_next(task_id, files, series, self.listing(task_id)):
                return number

    def add_next(self, task_id: str, files: Mapping[str, bytes], series: str, listing: Listing) -> int | None:
        """Store the files under the number that follows `listing`, or return None if that has been taken."""
        self._finish_delete(task_id, listing)  # A new task must inherit nothing from an old one.
        number = listing.highest(series) + 1
        if self._create(f"{task_id}/{series}{number}", files):
            if number in self.listing(task_id).numbers(series):
                return number
            # Meanwhile another writer took this number, and the task was deleted.
            self._erase(f"{task_id}/{series}{number}")
        return None

    def read(self, task_id: str, number: int, name: str, series: str = VERSIONS) -> bytes | None:
        """Return the content of a file, or None if it does not exist."""
        return self._get(f"{task_id}/{series}{number}/{name}")

    def versions(self, task_id: str) -> list[int]:
        return self.listing(task_id).numbers()

    def task_ids(self) -> list[str]:
        """Return the sorted task ids. Some of the tasks may have no versions."""
        return sorted(name for name in self._names("") if re.fullmatch(TASK_ID_PATTERN, name))

    def remove(self, task_id: str, version: int) -> None:
        """Remove one version, so that its number is never used again. The task goes with its last one."""
        if (listing := self.listing(task_id)).numbers() == [version]:
            self.delete(task_id, listing)
        else:
            self._put(f"{task_id}/{_DROPPED}{version}", b"")
            self.remove_earlier(task_id, version)
            self.finish_delete(task_id)  # The other versions may have been removed meanwhile.

    def remove_earlier(self, task_id: str, version: int) -> None:
        """Remove a version that is known not to be the latest, which needs no listing."""
        self._erase(f"{task_id}/{version}/{MANIFEST}")
        self._erase(f"{task_id}/{version}")

    def delete(self, task_id: str, listing: Listing | None = None) -> None:
        """Delete all of a task's files that could hold a user's text, or finish an interrupted delete.

        A version that is later than `listing` is spared.
        """
        listing = listing or self.listing(task_id)
        if listing.numbers() or listing.deleted() or listing.taken(_DROPPED):
            # The marker is written first: it hides every version at once, even if the rest is interrupted.
            self._put(f"{task_id}/{_DELETED}{listing.highest()}", b"")
            self._erase_contents(task_id, listing.highest())
        else:
            # Nothing shows that the folder is a task, so only a first version that was cut short is erased.
            self._erase(f"{task_id}/1")
        for owner, job in self.uploads():
            if owner == task_id:
                self.remove_upload(task_id, job)

    def finish_delete(self, task_id: str) -> bool:
        """Erase what an interrupted delete has left, and return whether the task is a deleted one."""
        return self._finish_delete(task_id, self.listing(task_id))

    def _finish_delete(self, task_id: str, listing: Listing) -> bool:
        dropped = {n for n in listing.taken(_DROPPED) if n > listing.deleted()}
        for version in dropped.intersection(listing.taken()).difference(listing.numbers()):
            self._erase(f"{task_id}/{version}")
        left = listing.numbers() or {n for n in listing.taken() if n > listing.deleted()} - dropped
        # A listing is not taken at one instant, so a second one confirms that no version is left.
        if dropped and not left and not self.versions(task_id):
            self._put(f"{task_id}/{_DELETED}{max(dropped)}", b"")
            self._erase_contents(task_id, max(dropped))
            return True
        if is_deleted := 0 < listing.deleted() == listing.highest():
            self._erase_contents(task_id, listing.deleted())
        return is_deleted

    def _erase_contents(self, task_id: str, last_version: int) -> None:
        """Erase all of a task's folder but its markers, its activations and a new task's files."""
        for name in self._names(task_id):
            is_record = re.fullmatch(f"({_DELETED}|{_DROPPED}|{ACTIVATIONS})[0-9]+", name)
            is_new = name == f"{_ROWS}{last_version}" or (name.isdecimal() and int(name) > last_version)
            if not is_record and not is_new:
                self._erase(f"{task_id}/{name}")

    def folder(self, task_id: str, name: str | int) -> "Folder":
        return Folder(self, f"{task_id}/{name}")

    def rows_folder(self, task_id: str, listing: Listing) -> "Folder":
        """Return the folder of a task's rows.

        Each task that takes an ID has one of its own, so a write that races with a delete cannot reach the
        next task.
        """
        return self.folder(task_id, f"{_ROWS}{listing.deleted()}")

    def put_upload(self, task_id: str, job: str, content: bytes) -> None:
        self._put(f"{JOBS}/{task_id}~{job}", content)

    def read_upload(self, task_id: str, job: str) -> bytes | None:
        return self._get(f"{JOBS}/{task_id}~{job}")

    def remove_upload(self, task_id: str, job: str) -> None:
        self._erase(f"{JOBS}/{task_id}~{job}")

    def swap_upload(self, task_id: str, job: str, expected: bytes, content: bytes) -> bool:
        return self._swap(f"{JOBS}/{task_id}~{job}", expected, content)

    def uploads(self) -> list[tuple[str, str]]:
        """Return the task id and the job id of each stored upload."""
        parts = (name.partition("~") for name in self._names(JOBS))
        return [(task_id, job) for task_id, _, job in parts if job]

    @abstractmethod
    def erase_unfinished(self, task_id: str) -> None:
        """Erase what writers that died have left of a task. One that is still at work starts again."""

    @abstractmethod
    def listing(self, task_id: str) -> Listing: ...

    @abstractmethod
    def _create(self, path: str, files: Mapping[str, bytes]) -> bool:
        """Write a folder whose manifest never exists without the rest. Return False if `path` is taken."""

    @abstractmethod
    def _put(self, path: str, content: bytes) -> None:
        """Write a file, wholly or not at all."""

    @abstractmethod
    def _put_new(self, path: str, content: bytes) -> bool:
        """Write the only file of a folder, wholly or not at all. Return False if it already exists."""

    @abstractmethod
    def _swap(self, path: str, expected: bytes, content: bytes) -> bool:
        """Replace a file, wholly or not at all. Return False unless it still held what was `expected`."""

    @abstractmethod
    def _get(self, path: str) -> bytes | None: ...

    @abstractmethod
    def _names(self, folder: str) -> list[str]: ...

    @abstractmethod
    def _erase(self, path: str) -> None:
        """Delete a file or a folder, if it exists."""


@dataclass(frozen=True)
class Folder:
    """Gives access to the files in one folder of a task."""

    store: Store
    root: str

    def read(self, name: str) -> bytes | None:
        return self.store._get(self.path(name))

    def names(self, folder: str = "") -> list[str]:
        return self.store._names(self.path(folder))

    def put(self, name: str, content: bytes) -> None:
        self.store._put(self.path(name), content)

    def put_new(self, name: str, content: bytes) -> bool:
        """Write the only file of a folder, wholly or not at all. Return False if it already exists."""
        return self.store._put_new(self.path(name), content)

    def swap(self, name: str, expected: bytes, content: bytes) -> bool:
        """Replace a file, unless it has changed or gone since it held what is `expected`."""
        return self.store._swap(self.path(name), expected, content)

    def erase(self, name: str = "") -> None:
        self.store._erase(self.path(name))

    def path(self, name: str) -> str:
        return f"{self.root}/{name}".removesuffix("/")


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Read or write several files at once, since each call to a store may wait for the network."""
    if len(items) < 2:
        return list(map(work, items))
    with ThreadPoolExecutor(_PARALLEL) as threads:
        return list(threads.map(work, items))
