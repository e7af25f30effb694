"""The files of one version. Any change to what they hold raises FORMAT_VERSION and needs a migration."""

import hashlib
import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from quadcal.calibrator import Calibrator, EstimateSet, Fit, Summary
from quadcal.errors import Conflict, QuadCalError
from quadcal.store import plain
from quadcal.store.base import MANIFEST
from quadcal.task.rows import Row

FORMAT_VERSION = 1

_CALIBRATOR = "calibrator.joblib"
# These two can be erased without harming prediction.
_EXAMPLES = "examples.jsonl"
_SCORES = "scores.npz"


def to_files(fit: Fit) -> dict[str, bytes]:
    rows = (
        {key: value for key, value in vars(row).items() if value is not None} for row in fit.estimate_set.rows
    )
    scores = io.BytesIO()
    np.savez(scores, allow_pickle=False, **fit.estimate_set.blocks)
    files = {
        _CALIBRATOR: plain.dumps({"format_version": FORMAT_VERSION, **fit.calibrator.state()}),
        _EXAMPLES: "".join(json.dumps(row) + "\n" for row in rows).encode(),
        _SCORES: scores.getvalue(),
    }
    manifest = {
        "format_version": FORMAT_VERSION,
        "sha256": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
        **fit.summary.model_dump(mode="json"),
    }
    return files | {MANIFEST: json.dumps(manifest).encode()}


class StoredVersion:
    """Reads a version's files, each checked against the manifest."""

    def __init__(self, title: str, read: Callable[[str], bytes | None]) -> None:
        self._title = title
        self._read = read
        with self._intact(MANIFEST):
            self._manifest = json.loads(read(MANIFEST) or b"")
            if (found := self._manifest["format_version"]) > FORMAT_VERSION:
                detail = f"{title} has format {found}; this release reads up to {FORMAT_VERSION}."
                raise Conflict("format_too_new", detail + " Upgrade QuadCal.")
            self.checksum: str = self._manifest["sha256"][_CALIBRATOR]

    def summary(self) -> Summary:
        with self._intact(MANIFEST):
            return Summary.model_validate(self._manifest)

    def calibrator(self) -> Calibrator:
        with self._intact(_CALIBRATOR):
            return Calibrator.from_state(plain.loads(self._checked(_CALIBRATOR)))

    def estimate_set(self) -> EstimateSet:
        with self._intact(_EXAMPLES):
            rows = [Row(**json.loads(line)) for line in self._checked(_EXAMPLES).splitlines()]
        with self._intact(_SCORES), np.load(io.BytesIO(self._checked(_SCORES)), allow_pickle=False) as arrays:
            return EstimateSet(rows, dict(arrays))

    def _checked(self, name: str) -> bytes:
        if (content := self._read(name)) is None:
            raise ValueError("it is missing")
        if hashlib.sha256(content).hexdigest() != self._manifest["sha256"][name]:
            raise ValueError("it fails its checksum")
        return content

    @contextmanager
    def _intact(self, name: str) -> Iterator[None]:
        try:
            yield
        except QuadCalError:
            raise
        except Exception as error:  # a damaged file can fail in any way
            detail = f"Cannot read {name} of {self._title}: {error}."
            raise Conflict(
                "calibrator_damaged", detail + " Restore it, or upload the examples again."
            ) from error
