"""Writes and reads a version's files. A change to them needs a step in `migrations.py`."""

import hashlib
import io
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from quadcal.calibrator import Calibrator, Fit, TrainingSet
from quadcal.errors import Conflict
from quadcal.methods.blocks import Blocks
from quadcal.pipeline.feature_keys import is_flag
from quadcal.registry import plain
from quadcal.registry.contents import FEATURES, INDEX, ROWS, Contents, Index
from quadcal.registry.features import open_table
from quadcal.registry.log import Log
from quadcal.registry.manifest import CALIBRATOR, FORMAT_VERSION, Lineage, Manifest, dump_lineage
from quadcal.registry.migrations.calibrators import (
    migrate_calibrator,
    migrate_fit,
)
from quadcal.registry.migrations.manifests import migrate_manifest
from quadcal.registry.migrations.rows import migrate_examples
from quadcal.registry.serializers import dump_calibrator, load_calibrator
from quadcal.store.base import MANIFEST, Folder
from quadcal.student.graph import read_graph
from quadcal.student.network import Network, estimate_bytes
from quadcal.student.student import StudentFiles
from quadcal.task.dataset import Dataset
from quadcal.task.rows import Row

_STUDENT_FILES = "student.onnx", "student-tokenizer.json"
TRAINING_FILES = INDEX, ROWS, FEATURES  # Predictions need none of these.
FILE_NAMES = CALIBRATOR, *TRAINING_FILES, *_STUDENT_FILES


def to_files(fit: Fit, lineage: Lineage, training_files: Mapping[str, bytes]) -> dict[str, bytes]:
    # The summary is stored as the HTTP API shows it, so its names never change either.
    manifest = {"lineage": dump_lineage(lineage), **fit.summary.model_dump(mode="json")}
    student = dict(zip(_STUDENT_FILES, fit.student_files or ()))
    return with_manifest({**calibrator_file(fit.calibrator), **training_files, **student}, manifest)


def with_manifest(files: Mapping[str, bytes], manifest: Mapping[str, Any]) -> dict[str, bytes]:
    """Return the files with this manifest, to which their checksums are added."""
    own = {name: content for name, content in files.items() if name != MANIFEST}
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in own.items()}
    rest = {key: value for key, value in manifest.items() if key not in ("format_version", "sha256", "paths")}
    return own | {
        MANIFEST: json.dumps({"format_version": FORMAT_VERSION, "sha256": checksums} | rest).encode()
    }


def calibrator_file(calibrator: Calibrator) -> dict[str, bytes]:
    return {CALIBRATOR: plain.dumps({"format_version": FORMAT_VERSION, **dump_calibrator(calibrator)})}


def amend(folder: Folder, calibrator: Calibrator | None, edit: Callable[[dict[str, Any]], None]) -> None:
    """Replace a stored version's calibrator and edit its manifest, in one write. Only an erasure may."""
    while (old := folder.read(MANIFEST)) is not None:
        edit(manifest := json.loads(old))
        if calibrator:
            content = calibrator_file(calibrator)[CALIBRATOR]
            checksum = manifest["sha256"][CALIBRATOR] = hashlib.sha256(content).hexdigest()
            manifest |= {
                "format_version": FORMAT_VERSION,
                "paths": {CALIBRATOR: f"calibrator-{checksum[:16]}.joblib"},
            }
            folder.put(manifest["paths"][CALIBRATOR], content)
        if manifest == json.loads(old) or folder.swap(MANIFEST, old, json.dumps(manifest).encode()):
            in_use = manifest.get("paths", {}).get(CALIBRATOR, CALIBRATOR)
            for name in folder.names():
                if name.endswith(".joblib") and name != in_use:
                    folder.erase(name)
            return
    folder.erase()  # The version was removed meanwhile.


class StoredVersion(Manifest):
    """Reads a version's files, each checked against the manifest.

    `log` returns the task's log if the version's rows have moved there, and otherwise None.
    """

    def __init__(
        self, title: str, read: Callable[[str], bytes | None], log: Callable[[], Log | None] = lambda: None
    ) -> None:
        super().__init__(title, read)
        self._read, self._log = read, log
        self.size = 0  # This becomes the calibrator's size in memory once it is read.

    def calibrator(self, with_student: bool = True) -> Calibrator:
        with self._intact(_STUDENT_FILES[0]):
            network = Network(*files) if with_student and (files := self.student_files()) else None
        with self._intact(CALIBRATOR):
            content = self._checked(CALIBRATOR)
            self.size = len(content) + (network.bytes if network else 0)
            data = migrate_calibrator(plain.loads(content))
            data["task"]["history"].setdefault("family", self.checksum[:16])
            calibrator = load_calibrator(data, network)
            if tuned := calibrator.tuned:
                self.size += estimate_bytes(read_graph(tuned.files.onnx), tuned.files.tokenizer)
            return calibrator

    def fit(self, is_erased: Callable[[Row], bool] | None = None) -> tuple[Fit, Contents]:
        """Return what a refit or a distillation starts from: the version and its examples, but no student."""
        contents, blocks = self.with_features()
        rows, present = contents.examples(with_removed=True), {row.key for row in contents.examples()}
        blocks = {name: own for name, own in blocks.items() if present and not is_flag(name)}
        if len(present) < len(rows):
            places = np.cumsum([row.key in present for row in rows]) - 1
            blocks = {name: own[places[places < len(own)]] for name, own in blocks.items()}
        if is_erased:
            kept = [row for row in contents.dataset.rows if not is_erased(row)]
            contents = replace(contents, dataset=replace(contents.dataset, rows=kept))
            present = {row.key for row in contents.examples()}
        whole = migrate_fit(
            Fit(self.calibrator(with_student=False), TrainingSet(rows, blocks), self.summary())
        )
        removed = {row.key for row in rows} - present
        return whole.without(removed) if removed else whole, contents

    def student_files(self) -> StudentFiles | None:
        return StudentFiles(*map(self.file, _STUDENT_FILES)) if self.has_student else None

    def file(self, name: str) -> bytes:
        with self._intact(name):
            return self._checked(name)

    def training_set(self) -> TrainingSet:
        contents, blocks = self.with_features()
        return TrainingSet(
            contents.examples(), {name: own for name, own in blocks.items() if not is_flag(name)}
        )

    def contents(self) -> Contents:
        return self._from_files_or_log(with_features=False)[0]

    def with_features(self) -> tuple[Contents, Blocks]:
        """Return its contents, and each block of features that is still stored for all of its examples."""
        return self._from_files_or_log(with_features=True)

    def index(self) -> Index:
        """Return the index of a version whose rows have moved into the log."""
        with self._intact(INDEX):
            return Index.model_validate_json(self._training_file(INDEX))

    def _from_files_or_log(self, with_features: bool) -> tuple[Contents, Blocks]:
        if (log := self._log()) is None:
            try:
                return self.from_own_files(with_features)
            except Conflict:
                if (log := self._log()) is None:  # Otherwise they have just moved.
                    raise
        index = self.index()
        records = log.records(index.rows)
        rows = log.rows([records[key] for key in index.rows if key in records])
        contents, table, blocks = Contents(index, Dataset(rows, index.draws)), open_table(log.folder), {}
        digests = [row.digest for row in contents.examples()] if with_features else []
        for name, key in index.features.items() if digests else ():
            if (found := table.get(key, digests)) and (found[0].all() or is_flag(name)):
                blocks[name] = found[1]
            elif found and found[0][0] and name in index.partial:
                blocks[name] = found[1][: found[0].argmin()]
        return contents, blocks

    def from_own_files(self, with_features: bool = True) -> tuple[Contents, Blocks]:
        with self._intact(ROWS):
            content = self._training_file(ROWS)
        with self._intact(FEATURES):
            features = self._read(FEATURES) if with_features else None
            blocks = dict(np.load(io.BytesIO(self._verified(FEATURES, features)))) if features else {}
        with self._intact(ROWS):
            if INDEX in self.manifest["sha256"]:
                return Contents.from_files(self.index(), content), blocks
            return migrate_examples(content, self.calibrator(with_student=False), blocks), blocks

    def _training_file(self, name: str) -> bytes:
        content = self._read(name)
        if content is not None:
            # A migration adds the index to a version whose manifest has no checksum for it.
            return self._verified(name, content) if name in self.manifest["sha256"] else content
        raise Conflict(
            "no_examples",
            f"This needs the examples of {self._title}, which were erased, or left out of its export.",
            hint="Make a new fit, or import an export that has its examples.",
        )

    def _checked(self, name: str) -> bytes:
        # An erasure stores a file again under another name, and then removes the old one.
        if (content := self._read(self.manifest.get("paths", {}).get(name, name))) is None:
            if (now := migrate_manifest(json.loads(self._read(MANIFEST) or b""))) == self.manifest:
                raise ValueError("it is missing")
            self.manifest = now
            return self._checked(name)
        return self._verified(name, content)

    def _verified(self, name: str, content: bytes) -> bytes:
        if hashlib.sha256(content).hexdigest() != self.manifest["sha256"][name]:
            raise ValueError("it fails its checksum")
        return content
