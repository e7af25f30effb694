"""The service: the pipeline joined to a store."""

import inspect
import secrets
import threading
from collections import OrderedDict
from contextlib import suppress
from functools import partial

from quadcal.calibrator import Calibrator, Fit
from quadcal.errors import Conflict, NotFound, Notice
from quadcal.methods.registry import METHODS
from quadcal.scoring.base import Scorer
from quadcal.service import pipeline
from quadcal.service.requests import EvaluateRequest, FitRequest, PredictRequest, RefitRequest
from quadcal.service.responses import (
    CalibratorInfo,
    CalibratorList,
    Evaluation,
    MethodInfo,
    MethodList,
    PredictResponse,
)
from quadcal.store.base import Store
from quadcal.store.format import StoredVersion, to_files

_MAX_LOADED = 256


class Service:
    """Every call blocks, and may be made from many threads at once."""

    def __init__(self, store: Store, scorer: Scorer | None) -> None:
        self.scorer = scorer
        self._store = store
        # By checksum, so a folder replaced under a running server is never answered from memory.
        self._loaded: OrderedDict[tuple[str, str], Calibrator] = OrderedDict()
        self._lock = threading.Lock()

    def fit(self, request: FitRequest) -> CalibratorInfo:
        return self._save(
            request.task_id or f"task-{secrets.token_hex(6)}", pipeline.fit(request, self.scorer)
        )

    def predict(self, request: PredictRequest) -> PredictResponse:
        version, calibrator = self._load(request.task_id, request.version)
        result = pipeline.predict(calibrator, request, self.scorer)
        return PredictResponse(
            task_id=request.task_id, version=version, method=calibrator.method.name, **dict(result)
        )

    def refit(self, task_id: str, request: RefitRequest) -> CalibratorInfo:
        _, stored = self._open(task_id, request.version)
        earlier = Fit(stored.calibrator(), stored.estimate_set(), stored.summary())
        return self._save(task_id, pipeline.refit(earlier, request, self.scorer))

    def evaluate(self, task_id: str, request: EvaluateRequest) -> Evaluation:
        version, stored = self._open(task_id, request.version)
        calibrator, fitted_on = stored.calibrator(), None
        # The examples may have been erased, which costs the report only its comparisons.
        with suppress(Conflict):
            fitted_on = stored.estimate_set()
        report, warnings = pipeline.evaluate(calibrator, fitted_on, request, self.scorer)
        method, labels = calibrator.method.name, list(calibrator.task.labels)
        return Evaluation(
            task_id=task_id, version=version, method=method, labels=labels, warnings=warnings, report=report
        )

    def describe(self, task_id: str) -> CalibratorInfo:
        version, stored = self._open(task_id)
        return CalibratorInfo(task_id=task_id, version=version, **dict(stored.summary()))

    def page(self, cursor: str, limit: int) -> CalibratorList:
        page = CalibratorList(items=[], next=None, warnings=[])
        for task_id in self._store.task_ids():
            if task_id <= cursor:
                continue
            try:
                info = self.describe(task_id)
            except NotFound:
                continue
            except Conflict as error:
                page.warnings.append(Notice(error.code, error.detail))
                continue
            if len(page.items) == limit:
                page.next = page.items[-1].task_id
                break
            page.items.append(info)
        return page

    def delete(self, task_id: str) -> None:
        existed = self._store.versions(task_id)
        # Even if it did not: this finishes a delete that was interrupted.
        self._store.delete(task_id)
        with self._lock:
            for key in [key for key in self._loaded if key[0] == task_id]:
                del self._loaded[key]
        if not existed:
            raise _unknown(task_id)

    def _save(self, task_id: str, fit: Fit) -> CalibratorInfo:
        version = self._store.add(task_id, to_files(fit))
        return CalibratorInfo(task_id=task_id, version=version, **dict(fit.summary))

    def _open(self, task_id: str, version: int | None = None) -> tuple[int, StoredVersion]:
        if not (versions := self._store.versions(task_id)):
            raise _unknown(task_id)
        if (version := version or versions[-1]) not in versions:
            raise NotFound(
                "unknown_version", f"{task_id!r} has no version {version}. Its latest is {versions[-1]}."
            )
        return version, StoredVersion(
            f"version {version} of {task_id!r}", partial(self._store.read, task_id, version)
        )

    def _load(self, task_id: str, version: int | None = None) -> tuple[int, Calibrator]:
        version, stored = self._open(task_id, version)
        key = task_id, stored.checksum
        calibrator = self._loaded.get(key) or stored.calibrator()
        with self._lock:
            self._loaded[key] = calibrator
            self._loaded.move_to_end(key)
            if len(self._loaded) > _MAX_LOADED:
                self._loaded.popitem(last=False)
        return version, calibrator


def list_methods() -> MethodList:
    items = [
        MethodInfo(
            name=name,
            description=inspect.cleandoc(method.__doc__ or "").partition("\n")[0],
            needs=method.needs,
            kinds=list(method.kinds),
            options=method.options_model().model_json_schema()["properties"],
        )
        for name, method in METHODS.items()
    ]
    return MethodList(items=items)


def _unknown(task_id: str) -> NotFound:
    return NotFound("unknown_task", f"There is no task {task_id!r}. GET /calibrators lists those that exist.")
