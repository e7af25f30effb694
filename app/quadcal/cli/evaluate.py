"""Implements `quadcal evaluate`, whose checks can fail a CI job."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import typer

from quadcal.answers import Estimate, Evaluation
from quadcal.cli.connecting import RemoteSettings, connect
from quadcal.cli.options import (
    AsJson,
    LabelledFileSettings,
    OutOfScope,
    TaskId,
    Version,
    file_source,
    flag,
    given,
    on_command_line,
)
from quadcal.errors import InvalidInput
from quadcal.settings import ModelSettings, StoreSettings, WorkerSettings, setting

CHECK_FAILED = 3

# A value that equals its limit may differ from it by the rounding of floating-point numbers.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class CheckSettings:
    """Checks, which exit with status 3 if they fail"""

    min_accuracy: float | None = setting(None, "The lowest accuracy that passes, such as 0.8.")
    min_f1: float | None = setting(
        None, "The lowest macro-F1 that passes, or micro-F1 for a multilabel task."
    )
    max_drop: float | None = setting(
        None, "How far accuracy, or a multilabel task's micro-F1, may be below --baseline's, such as 0.02."
    )


class _Check(NamedTuple):
    finding: str
    limit: str
    excess: float  # This is how far the measured value is on the wrong side of the limit.

    @property
    def failed(self) -> bool:
        return self.excess > _ROUNDING

    def __str__(self) -> str:
        if self.failed:
            return f"Check failed: {self.finding}, which misses {self.limit} by {self.excess:.4g}."
        return f"Check passed: {self.finding}, which meets {self.limit}."


def evaluate(
    context: typer.Context,
    task_id: TaskId,
    checks: CheckSettings,
    reading: LabelledFileSettings,
    remote: RemoteSettings,
    storage: StoreSettings,
    model: ModelSettings,
    worker: WorkerSettings,
    file: Annotated[
        str | None,
        typer.Argument(help="Labelled rows; - for standard input. Default: the task's logged rows."),
    ] = None,
    version: Version = None,
    baseline: Annotated[
        int | None, flag("baseline", "Compare with this version, on the same rows.", min=1)
    ] = None,
    by: Annotated[
        str | None, flag("by", "Measure each value of this column, such as a channel.", metavar="COLUMN")
    ] = None,
    out_of_scope: OutOfScope = None,
    max_error: Annotated[
        float | None, flag("max-error", "Show what abstain does at this rate. It is not a check.")
    ] = None,
    limit: Annotated[int | None, flag("limit", "Use this many of the latest logged rows.", min=1)] = None,
    json: AsJson = False,
) -> None:
    """Check a version before its release: on new labelled rows, or with no file on the logged traffic."""
    from quadcal.cli import printing, reports
    from quadcal.cli.progress import progress_bar

    _validate(checks, baseline)
    with connect(remote, storage, model, worker, (task_id, version)) as client:
        info = client.interface(task_id, version)
        if checks.min_f1 is not None and not info["labels"]:
            detail = f"A {info['kind']} task has no F1."
            raise InvalidInput("invalid_settings", detail, hint="Check it with --min-accuracy.")
        # A variable that was set for predictions must not fail the evaluation of a task that cannot abstain.
        if info["kind"] != "classification" and not on_command_line(context, "max_error"):
            max_error = None
        settings = given(version=version, baseline=baseline, by=by, out_of_scope=out_of_scope)
        settings |= given(max_error=max_error, **(vars(reading) if file else {"limit": limit}))
        with progress_bar("Evaluating"):
            result = client.evaluate(task_id, file_source(file) if file else None, **settings)
    printing.show(result, json, reports.evaluation)
    sys.stdout.flush()
    if baseline == result["version"]:
        print(
            f"Warning: Version {baseline} was compared with itself. Name another with --version.",
            file=sys.stderr,
        )
    outcomes = list(_judged(result, checks))
    for outcome in outcomes:
        print(outcome, file=sys.stderr)
    if any(outcome.failed for outcome in outcomes):
        raise typer.Exit(CHECK_FAILED)


def _validate(checks: CheckSettings, baseline: int | None) -> None:
    for name, limit in given(**vars(checks)).items():
        if not 0 <= limit <= 1:
            detail = f"--{name.replace('_', '-')} must be a share from 0 to 1, not {limit:g}."
            raise InvalidInput("invalid_settings", detail)
    if checks.max_drop is not None and baseline is None:
        raise InvalidInput("invalid_settings", "--max-drop needs --baseline, the version to compare with.")


def _judged(result: Evaluation, checks: CheckSettings) -> Iterator[_Check]:
    if not (report := result["report"]):
        if given(**vars(checks)):
            detail = "No logged row has a label that this version can be checked on."
            raise InvalidInput("missing_label", detail, hint="Give a file of labelled rows.")
        return
    tagged = "micro_f1" in report
    if checks.min_accuracy is not None:
        name = "the share of rows with every label right" if tagged else "accuracy"
        yield _at_least(name, report["accuracy"], "--min-accuracy", checks.min_accuracy)
    if checks.min_f1 is not None:
        name, f1 = ("micro-F1", report["micro_f1"]) if tagged else ("macro-F1", report["macro_f1"])
        assert f1  # Every task with fixed labels has one.
        yield _at_least(name, f1, "--min-f1", checks.min_f1)
    if checks.max_drop is not None:
        comparison = result["comparison"]
        name, gain = ("micro-F1", comparison["micro_f1_gain"]) if tagged else ("accuracy", comparison["gain"])
        side = "below" if gain["value"] < -_ROUNDING else "above"
        finding = f"{name} is {abs(gain['value']):.4f} {side} that of version {comparison['baseline']}"
        yield _Check(finding, f"--max-drop {checks.max_drop:g}", -gain["value"] - checks.max_drop)


def _at_least(name: str, measured: Estimate, option: str, limit: float) -> _Check:
    return _Check(f"{name} is {measured['value']:.4f}", f"{option} {limit:g}", limit - measured["value"])
