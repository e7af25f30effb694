"""Reads a version's manifest. It imports none of the methods, so that a command can start quickly."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, Literal

from pydantic.dataclasses import dataclass

from quadcal.errors import Conflict, QuadCalError
from quadcal.registry.migrations.manifests import migrate_manifest
from quadcal.scoring.base import ModelIdentity
from quadcal.store.base import MANIFEST
from quadcal.summary import Summary

FORMAT_VERSION = 6
CALIBRATOR = "calibrator.joblib"
Making = Literal["fit", "refit", "distill", "import"]
_MODEL_KEYS = [
    name for name, field in Summary.model_fields.items() if field.annotation == ModelIdentity | None
]


@dataclass(frozen=True)
class Lineage:
    """Records how a version relates to the others. It is in the manifest, so one write also activates."""

    # This counts the manual activations before the version was requested. The version becomes active
    # unless there has been another since. With None, it does not become active.
    activation_count: int | None = 0
    same_as: int | None = None  # This version repeats that one on another model.
    job: str | None = None
    draft: bool = False  # The next draft removes this version, unless it has been activated.
    replaces: int | None = None  # This was the active version when this one was requested, or 0.
    # Versions of formats before 6 have none of the following.
    action: Making | None = None
    parent: int | None = None  # A refit or a distillation started from this version.
    by: str | None = None
    note: str | None = None
    event: str | None = None  # This is the ID of the event that records the version.
    changes: tuple[str, ...] = ()


def dump_lineage(lineage: Lineage) -> dict[str, Any]:
    others = asdict(lineage)
    return {"after_choices": others.pop("activation_count")} | others


class Manifest:
    """Holds what a version says about itself."""

    def __init__(self, title: str, read: Callable[[str], bytes | None]) -> None:
        self._title = title
        with self._intact(MANIFEST):
            self.manifest = migrate_manifest(json.loads(read(MANIFEST) or b""))
            if (found := self.manifest["format_version"]) > FORMAT_VERSION:
                detail = f"{title} has format {found}; this release reads up to {FORMAT_VERSION}."
                raise Conflict("format_too_new", detail, hint="Upgrade QuadCal.")
            self.checksum: str = self.manifest["sha256"][CALIBRATOR]
            lineage = self.manifest["lineage"]
            self.lineage = Lineage(
                lineage["after_choices"],
                **{key: own for key, own in lineage.items() if key != "after_choices"},
            )
            self.has_student = "student" in self.manifest
            shown = ((name, self.manifest.get(name)) for name in _MODEL_KEYS)
            self.models = {name: ModelIdentity.model_validate(own) for name, own in shown if own}

    def summary(self) -> Summary:
        with self._intact(MANIFEST):
            return Summary.model_validate(self.manifest)

    @contextmanager
    def _intact(self, name: str) -> Iterator[None]:
        try:
            yield
        except QuadCalError:
            raise
        except Exception as error:  # A damaged file can fail in any way.
            raise Conflict(
                "calibrator_damaged",
                f"Cannot read {name} of {self._title}: {error}.",
                hint="Restore it, activate another version, or upload the examples again.",
                params={"file": name},
            ) from error
