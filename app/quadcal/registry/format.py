"""Writes and reads a version's files. A change to them needs a step in `migrations.py`."""

import hashlib
import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from pydantic.dataclasses import dataclass

from quadcal.calibrator import Calibrator, Fit, Summary, TrainingSet
from quadcal.errors import Conflict, QuadCalError
from quadcal.pipeline.sources import SOURCES
from quadcal.registry import plain
from quadcal.registry.migrations.calibrators import (
    FORMAT_VERSION,
    migrate_calibrator,
    migrate_fit,
    migrate_manifest,
)
from quadcal.registry.serializers import dump_calibrator, load_calibrator
from quadcal.registry.stored_task import dump_rows, load_rows
from quadcal.scoring.base import ModelIdentity
from quadcal.store.base import MANIFEST
from quadcal.student.network import Network
from quadcal.student.student import StudentFiles

_CALIBRATOR = "calibrator.joblib"
# These two can be erased without harming prediction.
_EXAMPLES = "examples.jsonl"
_SCORES = "scores.npz"
_STUDENT_FILES = "student.onnx", "student-tokenizer.json"
TRAINING_FILES = _EXAMPLES, _SCORES
FILE_NAMES = _CALIBRATOR, *TRAINING_FILES, *_STUDENT_FILES


@dataclass(frozen=True)
class Lineage:
    """Records how a version relates to the others. It is in the manifest, so one write also activates."""

    # This counts the manual activations before the version was requested. The version becomes active
    # unless there has been another since. With None, it does not become active.
    activation_count: int | None = 0
    same_as: int | None = None  # This version repeats that one on another model.
    job: str | None = None
    draft: bool = False  # The next draft removes this version, unless it has been activated.


def dump_lineage(lineage: Lineage) -> dict[str, int | str | None]:
    return {"after_choices": lineage.activation_count, "same_as": lineage.same_as, "job": lineage.job} | (
        {"draft": True} if lineage.draft else {}
    )


def to_files(fit: Fit, lineage: Lineage) -> dict[str, bytes]:
    scores = io.BytesIO()
    np.savez(scores, allow_pickle=False, **fit.training_set.blocks)
    files = {
        _CALIBRATOR: _calibrator_file(fit.calibrator),
        _EXAMPLES: dump_rows(fit.training_set.rows),
        _SCORES: scores.getvalue(),
        **dict(zip(_STUDENT_FILES, fit.student_files or ())),
    }
    manifest = {
        "format_version": FORMAT_VERSION,
        "sha256": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
        "lineage": dump_lineage(lineage),
        # The summary is stored as the HTTP API shows it, so its names never change either.
        **fit.summary.model_dump(mode="json"),
    }
    return files | {MANIFEST: json.dumps(manifest).encode()}


def with_calibrator(files: dict[str, bytes], calibrator: Calibrator) -> dict[str, bytes]:
    """Return a version's files with another calibrator, which must fit the same summary and examples."""
    content, manifest = _calibrator_file(calibrator), json.loads(files[MANIFEST])
    manifest["sha256"][_CALIBRATOR] = hashlib.sha256(content).hexdigest()
    manifest["format_version"] = FORMAT_VERSION
    return files | {_CALIBRATOR: content, MANIFEST: json.dumps(manifest).encode()}


def _calibrator_file(calibrator: Calibrator) -> bytes:
    return plain.dumps({"format_version": FORMAT_VERSION, **dump_calibrator(calibrator)})


class StoredVersion:
    """Reads a version's files, each checked against the manifest."""

    def __init__(self, title: str, read: Callable[[str], bytes | None]) -> None:
        self._title = title
        self._read = read
        self.size = 0  # This becomes the calibrator's size in memory once it is read.
        with self._intact(MANIFEST):
            self.manifest = migrate_manifest(json.loads(read(MANIFEST) or b""))
            if (found := self.manifest["format_version"]) > FORMAT_VERSION:
                detail = f"{title} has format {found}; this release reads up to {FORMAT_VERSION}."
                raise Conflict("format_too_new", detail + " Upgrade QuadCal.")
            self.checksum: str = self.manifest["sha256"][_CALIBRATOR]
            lineage = self.manifest["lineage"]
            self.lineage = Lineage(
                lineage["after_choices"], lineage["same_as"], lineage["job"], lineage.get("draft", False)
            )
            self.has_student = "student" in self.manifest
            shown = ((source.name, self.manifest.get(source.name)) for source in SOURCES)
            self.models = {name: ModelIdentity.model_validate(own) for name, own in shown if own}

    def summary(self) -> Summary:
        with self._intact(MANIFEST):
            return Summary.model_validate(self.manifest)

    def calibrator(self, with_student: bool = True) -> Calibrator:
        with self._intact(_STUDENT_FILES[0]):
            network = Network(*files) if with_student and (files := self.student_files()) else None
        with self._intact(_CALIBRATOR):
            content = self._checked(_CALIBRATOR)
            self.size = len(content) + (network.bytes if network else 0)
            return load_calibrator(migrate_calibrator(plain.loads(content)), network)

    def fit(self) -> Fit:
        """Return what a refit or a distillation starts from: the version and its examples, but no student."""
        return migrate_fit(Fit(self.calibrator(with_student=False), self.training_set(), self.summary()))

    def student_files(self) -> StudentFiles | None:
        return StudentFiles(*map(self.file, _STUDENT_FILES)) if self.has_student else None

    def has_examples(self) -> bool:
        return self._read(_EXAMPLES) is not None

    def file(self, name: str) -> bytes:
        with self._intact(name):
            return self._checked(name)

    def training_set(self) -> TrainingSet:
        if _EXAMPLES not in self.manifest["sha256"]:
            detail = f"This needs the examples of {self._title}, which was exported without them."
            raise Conflict("no_examples", detail + " Export it again with its examples, and import that.")
        with self._intact(_EXAMPLES):
            rows = load_rows(self._checked(_EXAMPLES))
        with self._intact(_SCORES), np.load(io.BytesIO(self._checked(_SCORES)), allow_pickle=False) as arrays:
            return TrainingSet(rows, dict(arrays))

    def _checked(self, name: str) -> bytes:
        if (content := self._read(name)) is None:
            raise ValueError("it is missing")
        if hashlib.sha256(content).hexdigest() != self.manifest["sha256"][name]:
            raise ValueError("it fails its checksum")
        return content

    @contextmanager
    def _intact(self, name: str) -> Iterator[None]:
        try:
            yield
        except QuadCalError:
            raise
        except Exception as error:  # A damaged file can fail in any way.
            detail = f"Cannot read {name} of {self._title}: {error}."
            raise Conflict(
                "calibrator_damaged",
                detail + " Restore it, activate another version, or upload the examples again.",
            ) from error
