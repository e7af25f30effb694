"""Lists and describes stored tasks. It reads only their manifests."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from quadcal.errors import Conflict, NotFound, Notice
from quadcal.registry.history import History
from quadcal.schemas.versions import CalibratorInfo, CalibratorList
from quadcal.service.service import Service

Key = TypeVar("Key", str, int)


def describe(service: Service, task_id: str, version: int | None = None) -> CalibratorInfo:
    history = service.registry.history(task_id)
    shown = version or service.registry.serving_version(history).version
    return version_info(history, shown, active_version(service, history) if version else shown)


def list_tasks(service: Service, cursor: str, limit: int) -> CalibratorList:
    def describe_task(task_id: str) -> CalibratorInfo:
        history = service.registry.history(task_id)
        history.require()
        active = service.registry.serving_version(history).version if history.active else None
        return version_info(history, active or history.versions[-1], active)

    return _page((task_id for task_id in service.store.task_ids() if task_id > cursor), describe_task, limit)


def list_versions(service: Service, task_id: str, cursor: int, limit: int) -> CalibratorList:
    history = service.registry.history(task_id)
    history.require()
    active = active_version(service, history)
    return _page(
        (v for v in history.versions if v > cursor), lambda v: version_info(history, v, active), limit
    )


def active_version(service: Service, history: History) -> int | None:
    with suppress(Conflict):
        return service.registry.serving_version(history).version
    return None


def version_info(history: History, version: int, active: int | None) -> CalibratorInfo:
    stored = history.manifest(version)
    lineage = stored.lineage
    return CalibratorInfo(
        task_id=history.task_id,
        version=version,
        active=version == active,
        draft=lineage.draft and version in history.drafts(),
        **{key: getattr(lineage, key) for key in ("same_as", "parent", "by", "note", "changes")},
        **dict(stored.summary()),
    )


def _page(keys: Iterable[Key], describe_key: Callable[[Key], CalibratorInfo], limit: int) -> CalibratorList:
    """Return the first `limit` items that can be read, with a warning for each damaged one."""
    page, last = CalibratorList(items=[], next=None, warnings=[]), None
    for key in keys:
        try:
            info = describe_key(key)
        except NotFound:
            continue
        except Conflict as error:
            page.warnings.append(
                replace(
                    Notice.of(error), params=error.params | ({"task_id": key} if isinstance(key, str) else {})
                )
            )
            continue
        if len(page.items) == limit:
            page.next = last
            break
        page.items.append(info)
        last = str(key)
    return page
