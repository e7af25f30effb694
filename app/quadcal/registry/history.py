"""A task's versions at one moment, and which of them is active."""

import json
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

from quadcal.calibrator import TrainingSet
from quadcal.errors import Conflict, NotFound
from quadcal.registry.format import TRAINING_FILES, Lineage, StoredVersion
from quadcal.scoring.base import MAIN_MODEL, ModelIdentity
from quadcal.store.base import ACTIVATIONS, MANIFEST, VERSIONS, Listing, Store


class VersionInfo(NamedTuple):
    """The part of a manifest that choosing a version needs."""

    version: int
    lineage: Lineage
    checksum: str
    has_student: bool
    models: dict[str, ModelIdentity]  # This has the language model, and the helper models that are in use.

    @property
    def model(self) -> ModelIdentity | None:
        return self.models.get(MAIN_MODEL)

    @property
    def original(self) -> int:
        """The version that this one repeats on another model, or else its own."""
        return self.lineage.same_as or self.version


class History:
    def __init__(self, store: Store, task_id: str, listing: Listing | None = None) -> None:
        self.task_id = task_id
        self.listing = listing or store.listing(task_id)
        self.versions = self.listing.numbers()
        # How many times the active version has been set by hand.
        self.activation_count = max(self.listing.numbers(ACTIVATIONS), default=0)
        self.last_served: VersionInfo | None = None  # the registry's last choice among `active`
        self._store = store
        self._next_version = self.listing.highest() + 1
        self._activation: tuple[int, int] | None = None
        self._infos: dict[int, VersionInfo] = {}

    def reuse_from(self, earlier: "History") -> None:
        """Take over what an earlier history has read, where the files have not changed since."""
        stamps = earlier.listing.stamps
        unchanged = {name for name, stamp in self.listing.stamps.items() if stamp == stamps.get(name)}
        self._infos |= {n: info for n, info in list(earlier._infos.items()) if str(n) in unchanged}
        count = self.activation_count
        if count == earlier.activation_count and f"{ACTIVATIONS}{count}" in unchanged:
            self._activation = earlier._activation

    def require(self, version: int | None = None) -> None:
        """Raise `NotFound` unless the task exists, and the version too if one is given."""
        if not self.versions:
            detail = f"There is no task {self.task_id!r}. GET /calibrators lists those that exist."
            raise NotFound("unknown_task", detail)
        if version is not None and version not in self.versions:
            detail = f"{self.task_id!r} has no version {version}. Its latest is {self.versions[-1]}."
            raise NotFound("unknown_version", detail)

    def open(self, version: int) -> StoredVersion:
        self.require(version)
        return StoredVersion(f"version {version} of {self.task_id!r}", partial(self._read, version))

    def info(self, version: int) -> VersionInfo:
        if version not in self._infos:
            stored = self.open(version)
            self._infos[version] = VersionInfo(
                version, stored.lineage, stored.checksum, stored.has_student, stored.models
            )
        return self._infos[version]

    def training_set_if_kept(self, version: int) -> TrainingSet:
        """Return the version's stored examples, or an empty set if they were erased. Damage is an error."""
        try:
            return self.open(version).training_set()
        except Conflict:
            if all(self._read(version, name) for name in TRAINING_FILES):
                raise
        return TrainingSet([], {})

    @cached_property
    def active(self) -> list[VersionInfo]:
        """The active version, followed by its fits on other models, newest first. It may be empty."""
        activated, latest = self._activation = self._activation or self._activated(self.activation_count)
        newer = (self.info(version) for version in reversed(self.versions) if version > latest)
        first = next((info for info in newer if self._became_active(info)), None)
        if first is None and activated in self.versions:
            first = self.info(activated)
        if first is None:
            return []
        repeats = (info for info in self._readable(first.original) if info.original == first.original)
        return [first, *(info for info in repeats if info != first)]

    def needed(self) -> set[int]:
        """Return the versions that pruning keeps: the active one's first fit on each set of models."""
        fits = reversed(self.active)
        return set({repr(fit.models): fit.version for fit in fits}.values())

    def drafts(self) -> list[int]:
        """Return the drafts that have never been active, oldest first."""
        drafts = [info.version for info in reversed(self._readable(1)) if info.lineage.draft]
        activated, latest = set(), self._next_version
        for count in reversed(self.listing.numbers(ACTIVATIONS) if drafts else []):
            try:
                version, latest = self._activated(count)
                activated.add(version)
            except Conflict:  # A damaged record may have named any version that existed by the next one.
                activated.update(version for version in drafts if version <= latest)
        return [version for version in drafts if version not in activated]

    def has_successor(self) -> bool:
        """Return whether a version has been added or activated since, at the cost of two reads."""
        following = (self._next_version, VERSIONS), (self.activation_count + 1, ACTIVATIONS)
        return any(self._store.read(self.task_id, number, MANIFEST, series) for number, series in following)

    def made_by(self, job: str, after: int) -> int | None:
        """Return the version that the job has published, looking only at those later than `after`."""
        return next((info.version for info in self._readable(after + 1) if info.lineage.job == job), None)

    def activate(self, version: int) -> None:
        self.open(version).calibrator()  # a damaged version must not become active
        record = json.dumps({"version": version, "latest": self.versions[-1]}).encode()
        self._store.add(self.task_id, {MANIFEST: record}, ACTIVATIONS)

    def _became_active(self, info: VersionInfo) -> bool:
        count = info.lineage.activation_count
        return count is not None and count >= self.activation_count

    def _activated(self, count: int) -> tuple[int, int]:
        """Return the version of that activation by hand, and the latest version at that time."""
        if not count:
            return 0, 0
        try:
            record = json.loads(self._store.read(self.task_id, count, MANIFEST, ACTIVATIONS) or b"")
            return int(record["version"]), int(record["latest"])
        except (ValueError, KeyError, TypeError):
            detail = (
                f"The stored file {self.task_id}/{ACTIVATIONS}{count}/{MANIFEST}, which names the active "
                f"version, is damaged. Set it again with PUT /calibrators/{self.task_id}/active."
            )
            raise Conflict("calibrator_damaged", detail) from None

    def _readable(self, oldest: int) -> list[VersionInfo]:
        infos = []
        for version in reversed(self.versions):
            with suppress(Conflict, NotFound):
                infos += [self.info(version)] if version >= oldest else []
        return infos

    def _read(self, version: int, name: str) -> bytes | None:
        if (content := self._store.read(self.task_id, version, name)) is None:
            # A missing file is not damage if the version has just been deleted.
            History(self._store, self.task_id).require(version)
        return content
