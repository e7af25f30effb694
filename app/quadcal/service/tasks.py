"""Looking at, promoting, pruning and deleting what is stored."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from quadcal.calibrator import Calibrator, EstimateSet
from quadcal.errors import Conflict, NotFound, Notice, QuadCalError
from quadcal.scoring.base import Scorer
from quadcal.service.pipeline import only_for_classification
from quadcal.service.responses import CalibratorInfo, CalibratorList
from quadcal.service.upgrade import is_current
from quadcal.store.base import Store
from quadcal.store.catalog import Catalog
from quadcal.store.history import Head, History

Key = TypeVar("Key", str, int)


class Tasks:
    def __init__(self, store: Store, catalog: Catalog, scorer: Scorer | None) -> None:
        self._store = store
        self._catalog = catalog
        self._scorer = scorer

    def serving(self, history: History, version: int | None = None) -> Head:
        """That version, or else the fit of the active one that was made on this server's model."""
        heads = history.candidates(version)
        for head in heads if len(heads) > 1 else []:
            with suppress(QuadCalError):
                if self._scorer and is_current(self._catalog.calibrator(history, head), self._scorer):
                    return head
        return heads[0]

    def describe(self, task_id: str, version: int | None = None) -> CalibratorInfo:
        history = self._catalog.history(task_id)
        active = self._active(history) if version else self.serving(history).version
        return _info(history, version or active or 0, active)

    def fields(self, task_id: str, version: int | None) -> list[str]:
        """Those that its inputs need."""
        history = self._catalog.history(task_id)
        return self._catalog.calibrator(history, history.candidates(version)[0]).task.fields

    def classifier(self, task_id: str, version: int | None, purpose: str) -> tuple[Head, Calibrator]:
        history = self._catalog.history(task_id)
        head = self.serving(history, version)
        calibrator = self._catalog.calibrator(history, head)
        only_for_classification(calibrator.task, [purpose])
        return head, calibrator

    def examples(self, task_id: str, version: int | None) -> EstimateSet:
        history = self._catalog.history(task_id)
        return history.open(self.serving(history, version).version).estimate_set()

    def examples_if_kept(self, task_id: str, version: int) -> EstimateSet:
        """They may have been erased."""
        with suppress(Conflict):
            return self.examples(task_id, version)
        return EstimateSet([], {})

    def page(self, cursor: str, limit: int) -> CalibratorList:
        def describe(task_id: str) -> CalibratorInfo:
            history = self._catalog.history(task_id)
            history.require()
            active = self.serving(history).version if history.active else None
            return _info(history, active or history.versions[-1], active)

        return _page((task_id for task_id in self._store.task_ids() if task_id > cursor), describe, limit)

    def versions(self, task_id: str, cursor: int, limit: int) -> CalibratorList:
        history = self._catalog.history(task_id)
        history.require()
        active = self._active(history)
        return _page((v for v in history.versions if v > cursor), lambda v: _info(history, v, active), limit)

    def activate(self, task_id: str, version: int) -> CalibratorInfo:
        self._catalog.history(task_id).choose(version)
        history = self._catalog.history(task_id)
        info = _info(history, self.serving(history).version, self._active(history))
        with suppress(QuadCalError):
            calibrator = self._catalog.calibrator(history, history.head(info.version))
            if self._scorer and not is_current(calibrator, self._scorer):
                detail = "It was fitted on another model, so this server answers 409 until it is refitted."
                info.warnings.append(Notice("model_mismatch", detail))
        return info

    def remove(self, task_id: str, version: int) -> None:
        history = self._catalog.history(task_id)
        history.require(version)
        if history.is_active(version):
            detail = f"Version {version} of {task_id!r} is the active one, or its fit on another model."
            raise Conflict("version_active", detail + " Activate another first, or delete the task.")
        self._store.remove(task_id, version)

    def prune(self, task_id: str, keep: int) -> list[int]:
        """Remove all but the latest `keep` versions and the active one."""
        history = self._catalog.history(task_id)
        history.require()
        removed = []
        for version in history.versions[:-keep]:
            with suppress(NotFound):
                if not self._catalog.history(task_id).is_active(version):
                    self._store.remove(task_id, version)
                    removed.append(version)
        return removed

    def delete(self, task_id: str) -> None:
        before = self._catalog.history(task_id)
        # Even if there is no version: this finishes a delete that was interrupted.
        self._store.delete(task_id)
        self._catalog.history(task_id)  # which drops it from memory
        before.require()

    def _active(self, history: History) -> int | None:
        with suppress(Conflict):
            return self.serving(history).version
        return None


def _info(history: History, version: int, active: int | None) -> CalibratorInfo:
    stored = history.open(version)
    place = {"task_id": history.task_id, "version": version, "same_as": stored.lineage.same_as}
    return CalibratorInfo(**place, active=version == active, **dict(stored.summary()))


def _page(keys: Iterable[Key], describe: Callable[[Key], CalibratorInfo], limit: int) -> CalibratorList:
    page, last = CalibratorList(items=[], next=None, warnings=[]), None
    for key in keys:
        try:
            info = describe(key)
        except NotFound:
            continue
        except Conflict as error:
            page.warnings.append(Notice(error.code, error.detail))
            continue
        if len(page.items) == limit:
            page.next = last
            break
        page.items.append(info)
        last = str(key)
    return page
