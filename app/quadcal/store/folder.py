"""Implements the store on a local disk."""

import errno
import os
import shutil
import sys
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from quadcal.errors import Unavailable
from quadcal.store.base import ACTIVATIONS, JOBS, MANIFEST, Listing, Store

if sys.platform != "win32":
    import fcntl

_STAGING = ".staging-"
_LOCK = ".lock"
_ABANDONED_AFTER_S = 3600
_PUT_ATTEMPTS = 5
_NOT_EMPTY = errno.ENOTEMPTY, errno.EEXIST


class FolderStore(Store):
    def __init__(self, root: Path) -> None:
        self.root = root
        self._swapping = threading.Lock()
        with _disk_errors(f"open the store {str(root)!r}"):
            root.mkdir(parents=True, exist_ok=True)
            for staging in root.glob(_STAGING + "*"):
                # A newer staging folder may belong to another process that is still writing.
                with suppress(OSError):
                    if time.time() - staging.stat().st_mtime > _ABANDONED_AFTER_S:
                        shutil.rmtree(staging)

    def listing(self, task_id: str) -> Listing:
        with _disk_errors("read the store"):
            folder = f"{self.root}/{task_id}"
            stamps = {name: _stamp(f"{folder}/{name}/{MANIFEST}") for name in self._names(task_id)}
        # An activation appears whole and is never removed, so one with no file is damaged and still counts.
        return Listing(
            {n: stamp or ("lost" if n.startswith(ACTIVATIONS) else None) for n, stamp in stamps.items()}
        )

    def delete(self, task_id: str, listing: Listing | None = None) -> None:
        super().delete(task_id, listing)
        self.erase_unfinished(task_id)

    def erase_unfinished(self, task_id: str) -> None:
        for staging in self.root.glob(f"{_STAGING}{task_id}~*"):
            # It is moved first, so that its writer cannot publish a part of it.
            with _disk_errors("delete from the store"), suppress(FileNotFoundError):
                self._erase(staging.rename(self._staging(task_id)).name)

    def _create(self, path: str, files: Mapping[str, bytes]) -> bool:
        with _disk_errors("write to the store"):
            for _ in range(_PUT_ATTEMPTS - 1):
                with suppress(FileNotFoundError):  # Another process may have erased the staging folder.
                    return self._create_once(path, files)
            return self._create_once(path, files)

    def _create_once(self, path: str, files: Mapping[str, bytes]) -> bool:
        target = self.root / path
        staging = self._staging(path)
        try:
            staging.mkdir()
            for name, content in files.items():
                _write(staging / name, content)
            _sync(staging)
            for folder in self._make_folders(path)[1:]:
                _sync(folder)
            try:
                # The rename is atomic, and fails if another process has just taken the name.
                staging.rename(target)
            except OSError as error:
                if error.errno in _NOT_EMPTY or target.exists():
                    return False
                raise
            _sync(target.parent)
            return True
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def _put(self, path: str, content: bytes) -> None:
        with _disk_errors("write to the store"):
            for _ in range(_PUT_ATTEMPTS - 1):
                with suppress(FileNotFoundError):  # Another process may be erasing the folder.
                    return self._put_once(path, content)
            return self._put_once(path, content)

    def _put_once(self, path: str, content: bytes) -> None:
        target, folders = self.root / path, self._make_folders(path)
        if content:
            self._move_in(path, content)
        else:
            _write(target, content)  # A marker needs no staging, so a delete works on a full disk.
        for folder in folders:
            _sync(folder)

    def _move_in(self, path: str, content: bytes) -> None:
        """Write a file elsewhere and then rename it, so that nobody ever reads a part of it."""
        staging = self._staging(path)
        try:
            staging.mkdir()
            _write(staging / "file", content)
            (staging / "file").replace(self.root / path)
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def _put_new(self, path: str, content: bytes) -> bool:
        folder, _, name = path.rpartition("/")
        return self._create(folder, {name: content})

    def _swap(self, path: str, expected: bytes, content: bytes) -> bool:
        target, staging = self.root / path, self._staging(path)
        try:
            with _disk_errors("write to the store"), self._locked(), suppress(FileNotFoundError):
                # The open folder stays the one that was read, even if it is erased and made again meanwhile.
                with _opened(target.parent) as folder:
                    if target.read_bytes() != expected:
                        return False
                    staging.mkdir()
                    _write(staging / target.name, content)
                    name = target if folder is None else target.name
                    os.replace(staging / target.name, name, dst_dir_fd=folder)
                _sync(target.parent)
                return True
            return False
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Keep out other threads and, except on Windows, other processes."""
        with self._swapping, (self.root / _LOCK).open("ab") as file:
            if sys.platform != "win32":
                fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def _staging(self, path: str) -> Path:
        task_id = path.removeprefix(f"{JOBS}/").partition("/")[0].partition("~")[0]
        return self.root / f"{_STAGING}{task_id}~{uuid.uuid4().hex}"

    def _make_folders(self, path: str) -> list[Path]:
        """Make the folders above a path, and return them from the nearest up to the root."""
        folders = [self.root / parent for parent in Path(path).parents]
        for folder in reversed(folders[:-1]):
            folder.mkdir(exist_ok=True)
        return folders

    def _get(self, path: str) -> bytes | None:
        with _disk_errors("read the store"):
            try:
                return (self.root / path).read_bytes()
            except FileNotFoundError:
                return None

    def _names(self, folder: str) -> list[str]:
        with _disk_errors("read the store"):
            try:
                return [path.name for path in (self.root / folder).iterdir()]
            except (FileNotFoundError, NotADirectoryError):
                return []

    def _erase(self, path: str) -> None:
        target = self.root / path
        with _disk_errors("delete from the store"):
            while target.exists():
                try:
                    shutil.rmtree(target) if target.is_dir() else target.unlink()
                except OSError as error:
                    # Another process may be deleting it too, or still writing to it.
                    if error.errno not in (errno.ENOENT, *_NOT_EMPTY):
                        raise


@contextmanager
def _disk_errors(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = " Nothing stored is lost. Free some space, as quadcal prune does, and try again." * full
        detail = f"Could not {action}: {error.strerror or error}.{advice}"
        raise Unavailable("store_failed", detail) from error


def _stamp(path: str) -> str | None:
    """Return a string that changes whenever the file does, or None if it does not exist."""
    try:
        found = os.stat(path)  # noqa: PTH116 (every prediction comes through here)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return f"{found.st_ino}-{found.st_ctime_ns}-{found.st_size}"


def _write(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _sync(folder: Path) -> None:
    with _opened(folder) as descriptor:
        if descriptor is not None:
            os.fsync(descriptor)


@contextmanager
def _opened(folder: Path) -> Iterator[int | None]:
    """Yield a folder's descriptor, or None on Windows, which cannot open a folder."""
    descriptor = None if os.name == "nt" else os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        if descriptor is not None:
            os.close(descriptor)
