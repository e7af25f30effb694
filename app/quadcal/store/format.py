"""The files of one version. Any change to what they hold raises FORMAT_VERSION and needs a migration."""

import hashlib
import io
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from pydantic import BaseModel, ConfigDict

from quadcal.calibrator import Calibrator, EstimateSet, Fit, Summary
from quadcal.errors import Conflict, QuadCalError
from quadcal.scoring.base import ModelIdentity
from quadcal.store import plain
from quadcal.store.base import MANIFEST
from quadcal.task.rows import Row

# A manifest of format 1 has no `lineage` and no `comparison`. Their defaults describe it.
FORMAT_VERSION = 2

_CALIBRATOR = "calibrator.joblib"
# These two can be erased without harming prediction.
_EXAMPLES = "examples.jsonl"
_SCORES = "scores.npz"


class Lineage(BaseModel):
    """A version's place in its task. It is in the manifest, so publishing and activating are one step."""

    model_config = ConfigDict(frozen=True)

    # How many times the active version had been set by hand when this one was asked for. It takes over
    # unless that has happened again. None: it does not take over.
    after_choices: int | None = 0
    same_as: int | None = None  # the version that this one repeats on another model
    job: str | None = None


def to_files(fit: Fit, lineage: Lineage) -> dict[str, bytes]:
    scores = io.BytesIO()
    np.savez(scores, allow_pickle=False, **fit.estimate_set.blocks)
    files = {
        _CALIBRATOR: plain.dumps({"format_version": FORMAT_VERSION, **fit.calibrator.state()}),
        _EXAMPLES: dump_rows(fit.estimate_set.rows),
        _SCORES: scores.getvalue(),
    }
    manifest = {
        "format_version": FORMAT_VERSION,
        "sha256": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
        "lineage": lineage.model_dump(),
        **fit.summary.model_dump(mode="json"),
    }
    return files | {MANIFEST: json.dumps(manifest).encode()}


def dump_rows(rows: Iterable[Row]) -> bytes:
    present = ({key: value for key, value in vars(row).items() if value is not None} for row in rows)
    return "".join(json.dumps(row) + "\n" for row in present).encode()


def load_rows(content: bytes) -> list[Row]:
    return [Row(**json.loads(line)) for line in content.splitlines()]


class StoredVersion:
    """Reads a version's files, each checked against the manifest."""

    def __init__(self, title: str, read: Callable[[str], bytes | None]) -> None:
        self._title = title
        self._read = read
        self.size = 0  # of the calibrator's file, once that is read
        with self._intact(MANIFEST):
            self._manifest = json.loads(read(MANIFEST) or b"")
            if (found := self._manifest["format_version"]) > FORMAT_VERSION:
                detail = f"{title} has format {found}; this release reads up to {FORMAT_VERSION}."
                raise Conflict("format_too_new", detail + " Upgrade QuadCal.")
            self.checksum: str = self._manifest["sha256"][_CALIBRATOR]
            self.lineage = Lineage.model_validate(self._manifest.get("lineage", {}))
            self.models = [
                own and ModelIdentity(**own) for own in map(self._manifest.get, ("model", "encoder"))
            ]

    def summary(self) -> Summary:
        with self._intact(MANIFEST):
            return Summary.model_validate(self._manifest)

    def calibrator(self) -> Calibrator:
        with self._intact(_CALIBRATOR):
            content = self._checked(_CALIBRATOR)
            self.size = len(content)
            return Calibrator.from_state(plain.loads(content))

    def estimate_set(self) -> EstimateSet:
        with self._intact(_EXAMPLES):
            rows = load_rows(self._checked(_EXAMPLES))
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
                "calibrator_damaged",
                detail + " Restore it, activate another version, or upload the examples again.",
            ) from error
