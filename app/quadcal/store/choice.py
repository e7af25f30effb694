"""Which store the settings ask for."""

from collections.abc import Sequence
from pathlib import Path

from quadcal.errors import InvalidInput, NotFound, listed, quoted
from quadcal.store.base import Store
from quadcal.store.folder import FolderStore


def open_store(location: str) -> Store:
    if "://" in location:
        raise InvalidInput("invalid_settings", f"--store must be a folder, not the URL {location!r}.")
    return FolderStore(Path(location))


def stored_tasks(store: Store, named: Sequence[str] | None) -> list[str]:
    """Those named, or else all. An empty store is more likely a mistake than nothing to do."""
    found = [task_id for task_id in store.task_ids() if store.versions(task_id)]
    if missing := [name for name in named or [] if name not in found]:
        raise NotFound("unknown_task", f"The store has no task {listed(map(quoted, missing))}.")
    if not found:
        raise NotFound("unknown_task", "The store has no tasks. Is --store the right one?")
    return list(named or found)
