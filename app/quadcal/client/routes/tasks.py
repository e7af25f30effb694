"""Defines the methods that show, move, activate and delete tasks and their versions."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from ...answers import (
    Calibrator,
    Event,
    TaskInterface,
)
from ...errors import Conflict
from .. import bodies, responses
from ..bodies import File, as_rows, json_body
from ..responses import about_version, having, nothing
from .base import PAGE_ROWS, RouteGroup, noted, segment, task_path


class TaskRoutes(RouteGroup):
    async def export_onnx(self, task_id: str, version: int | None = None) -> bytes:
        """Return a zip of a version's student, which runs with only ONNX Runtime and tokenizers."""
        return await self._get(task_path(task_id, "onnx"), responses.zip_file, version=version)

    async def export_version(
        self, task_id: str, version: int | None = None, *, examples: bool = True
    ) -> bytes:
        """Return one version as a zip that another server can import. A refit there needs the `examples`."""
        return await self._get(
            task_path(task_id, "export"), responses.zip_file, version=version, examples=examples
        )

    async def import_version(
        self, task_id: str, file: File | bytes, *, activate: bool = True, note: str | None = None
    ) -> Calibrator:
        """Store an exported version, given as its bytes or its file, as the task's next version."""
        path = noted(task_path(task_id, "import"), note, activate=str(activate).lower())
        content = file if isinstance(file, bytes) else await self._connection.run(partial(bodies.read, file))
        # A second copy would become another version.
        return await self._call(
            "POST", path, about_version(), repeatable=False, files={"file": ("upload", content)}
        )

    async def examples(
        self, task_id: str, version: int | None = None, *, flat: bool = False, rows: Iterable[str] = ()
    ) -> list[dict[str, Any]]:
        """Return the rows that a version was fitted on, or only the `rows` that its report names.

        With `flat`, they have the shape that `fit` takes, and include the demonstrations but no history.
        """
        # Every page comes from one version, even if another is activated meanwhile.
        version = (await self.interface(task_id))["version"] if version is None else version
        path, limit = task_path(task_id, "examples"), None if flat else PAGE_ROWS
        return await self._pages(path, version=version, flat=flat, row=as_rows(rows), limit=limit)

    async def plane(self, task_id: str, version: int | None = None) -> dict[str, Any]:
        """Return a version's classes and their boundary, for a plot."""
        return await self._get(task_path(task_id, "plane"), having(points=list), version=version)

    async def calibrators(self) -> list[Calibrator]:
        """Return the active version of each task, or its latest if none is active."""
        return await self._pages("/calibrators")

    async def get(self, task_id: str, version: int | None = None) -> Calibrator:
        """Return one version of a task's calibrator, by default the active one."""
        path = task_path(task_id, "" if version is None else f"versions/{version:d}")
        return await self._get(path, about_version())

    async def interface(self, task_id: str, version: int | None = None) -> TaskInterface:
        """Return a version's labels, fields and columns. Unlike `get`, it works with a predict key."""
        return await self._get(f"/models/{segment(task_id)}", about_version(), version=version)

    async def versions(self, task_id: str) -> list[Calibrator]:
        """Return the task's versions, oldest first."""
        return await self._pages(task_path(task_id, "versions"))

    async def activate(
        self, task_id: str, version: int, *, expected: int | None = None, note: str | None = None
    ) -> Calibrator:
        """Make a version the one that serves predictions.

        With `expected`, this raises `active_changed` if another version than that one is active.
        """
        body = json_body({"version": version} | ({} if expected is None else {"expected": expected}))
        try:
            return await self._call("PUT", noted(task_path(task_id, "active"), note), about_version(), **body)
        except Conflict as error:
            # A retry meets this error if the first attempt succeeded and its answer was lost.
            if error.code != "active_changed" or error.params["active"] != version:
                raise
        return await self.get(task_id, version)

    async def delete(self, task_id: str, *, note: str | None = None) -> None:
        """Delete a task, with every version and all of its texts."""
        await self._call("DELETE", noted(task_path(task_id), note), nothing)

    async def delete_version(self, task_id: str, version: int, *, note: str | None = None) -> None:
        """Delete one version, unless it is active."""
        await self._call("DELETE", noted(task_path(task_id, f"versions/{version:d}"), note), nothing)

    async def prune(self, task_id: str, keep: int, *, note: str | None = None) -> list[int]:
        """Delete all but the latest `keep` versions and the active one, and return the deleted numbers."""
        path = noted(task_path(task_id, "versions"), note, keep=keep)
        return (await self._call("DELETE", path, having(removed=list)))["removed"]

    async def events(self, task_id: str) -> list[Event]:
        """Return who changed the task and when, oldest first. This works after the task is deleted too."""
        return await self._pages(task_path(task_id, "events"), limit=PAGE_ROWS)
