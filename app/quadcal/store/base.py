"""A store keeps immutable, numbered versions of each task. It does not read their files."""

from collections.abc import Mapping
from typing import Protocol

TASK_ID_PATTERN = r"^[a-z0-9][a-z0-9._-]{0,63}$"

MANIFEST = "manifest.json"


class Store(Protocol):
    def add(self, task_id: str, files: Mapping[str, bytes]) -> int:
        """Keep all of the files or none, under a version number that the task has never had."""

    def read(self, task_id: str, version: int, name: str) -> bytes | None:
        """None if there is no such file."""

    def versions(self, task_id: str) -> list[int]:
        """In rising order. A version without a manifest does not exist."""

    def task_ids(self) -> list[str]:
        """Sorted. Some may have no versions."""

    def delete(self, task_id: str) -> None: ...
