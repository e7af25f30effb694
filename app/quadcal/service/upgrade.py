"""Prepares a task for a model that does not take traffic yet."""

from quadcal.pipeline.compatibility import works_on
from quadcal.schemas.requests import RefitRequest
from quadcal.schemas.versions import CalibratorInfo
from quadcal.service import catalogue
from quadcal.service.fit import refit
from quadcal.service.service import Service
from quadcal.service.versions import FitContext, publish, settle


def prepare_for_model(service: Service, task_id: str) -> str:
    """Refit the active version on the service's model if that is needed, and describe what happened."""
    assert service.scorer
    history = service.registry.history(task_id)
    if not history.active:
        return "no version is active, so there is nothing to refit"
    info = service.registry.serving_version(history, strict=True)
    if works_on(service.registry.calibrator(history, info), service.scorer):
        return f"version {info.version} already works on this model"
    # The refit must not become active, because a newer version may be fitted meanwhile.
    request = RefitRequest(version=info.version, activate=False)
    added = publish(service, task_id, refit(service, task_id, request, FitContext.of(history)))
    settle(service, task_id)
    old, new = (catalogue.describe(service, task_id, version) for version in (info.version, added))
    student = ". Its student could not be kept, so distil it again" if old.student and not new.student else ""
    return f"version {old.version}{_quality(old)} refitted as version {new.version}{_quality(new)}{student}"


def _quality(info: CalibratorInfo) -> str:
    if not (report := info.report):
        return ""
    name, estimate = ("micro-F1", report.micro_f1) if report.micro_f1 else ("accuracy", report.accuracy)
    return f" ({name} {estimate.value:.0%})"
