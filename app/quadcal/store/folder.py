"""The store on a local disk: `<root>/<task_id>/<version>/`."""

import os
import re
import shutil
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from quadcal.errors import Unavailable
from quadcal.store.base import MANIFEST, TASK_ID_PATTERN

_STAGING = ".staging-"
_ABANDONED_AFTER_S = 3600
# `deleted-7` records that versions up to 7 are gone, so that their numbers are never used again.
_DELETED = "deleted-"


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._lock = threading.Lock()
        with _disk(f"open the store {str(root)!r}"):
            root.mkdir(parents=True, exist_ok=True)
            for staging in root.glob(_STAGING + "*"):
                # A younger one may belong to another process that is still writing.
                with suppress(OSError):
                    if time.time() - staging.stat().st_mtime > _ABANDONED_AFTER_S:
                        shutil.rmtree(staging)

    def add(self, task_id: str, files: Mapping[str, bytes]) -> int:
        staging = self._root / f"{_STAGING}{uuid.uuid4().hex}"
        try:
            with _disk("save the calibrator"):
                staging.mkdir()
                for name, content in files.items():
                    _write(staging / name, content)
                _sync(staging)
                with self._lock:
                    return self._publish(staging, self._root / task_id)
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def read(self, task_id: str, version: int, name: str) -> bytes | None:
        with _disk("read the calibrator"):
            try:
                return (self._root / task_id / str(version) / name).read_bytes()
            except FileNotFoundError:
                return None

    def versions(self, task_id: str) -> list[int]:
        folder = self._root / task_id
        with _disk("read the calibrator"):
            deleted = max(_numbers(folder, _DELETED), default=0)
            return [n for n in _numbers(folder) if n > deleted and (folder / str(n) / MANIFEST).exists()]

    def task_ids(self) -> list[str]:
        with _disk("list the store"):
            return sorted(name for name in _names(self._root) if re.fullmatch(TASK_ID_PATTERN, name))

    def delete(self, task_id: str) -> None:
        folder = self._root / task_id
        with self._lock, _disk("delete the calibrator"):
            if versions := _numbers(folder):
                # The record comes first: it hides every version at once, even if the rest is interrupted.
                _write(folder / f"{_DELETED}{versions[-1]}", b"")
                _sync(folder)
            for version in versions:
                shutil.rmtree(folder / str(version))

    def _publish(self, staging: Path, folder: Path) -> int:
        folder.mkdir(exist_ok=True)
        _sync(self._root)
        while True:
            version = max(_numbers(folder) + _numbers(folder, _DELETED), default=0) + 1
            try:
                # Atomic, and it fails if another process has just taken the number.
                staging.rename(folder / str(version))
            except OSError:
                if not (folder / str(version)).exists():
                    raise
            else:
                _sync(folder)
                return version


@contextmanager
def _disk(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable("store_failed", f"Could not {action}: {error.strerror or error}.") from error


def _names(folder: Path) -> list[str]:
    try:
        return [path.name for path in folder.iterdir()]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _numbers(folder: Path, prefix: str = "") -> list[int]:
    matches = (re.fullmatch(prefix + "([1-9][0-9]*)", name) for name in _names(folder))
    return sorted(int(match[1]) for match in matches if match)


def _write(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _sync(folder: Path) -> None:
    if os.name == "nt":  # Windows cannot open a folder
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
