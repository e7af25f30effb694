"""A task's versions at one moment, and which of them is active."""

import json
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from quadcal.actor import unknown_task
from quadcal.errors import Conflict, NotFound
from quadcal.registry.log import Log
from quadcal.registry.logged import Logging, read_setting
from quadcal.registry.manifest import Lineage, Manifest
from quadcal.scoring.base import MAIN_MODEL, ModelIdentity
from quadcal.store.base import ACTIVATIONS, MANIFEST, VERSIONS, Listing, Store
from quadcal.task.dataset import Dataset
from quadcal.task.rows import Row

if TYPE_CHECKING:
    from quadcal.calibrator import TrainingSet
    from quadcal.registry.format import StoredVersion

_FATE = "fate/decision"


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
        self.store = store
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
            raise unknown_task(self.task_id)
        if version is not None and version not in self.versions:
            detail = f"{self.task_id!r} has no version {version}. Its latest is {self.versions[-1]}."
            raise NotFound("unknown_version", detail)

    def manifest(self, version: int) -> Manifest:
        self.require(version)
        return Manifest(self._title(version), partial(self._read, version))

    def open(self, version: int) -> "StoredVersion":
        # This imports the methods, which takes seconds. Listing the versions does not need them.
        from quadcal.registry.format import StoredVersion

        self.require(version)

        def absorbing_log() -> Log | None:
            return log if version in (log := self.log()).state.absorbed else None

        return StoredVersion(self._title(version), partial(self._read, version), absorbing_log)

    def log(self) -> Log:
        """Return the task's log as it is now. `registry/rows.py` first moves any new version's rows there."""
        return Log.read(self.store.rows_folder(self.task_id, self.listing))

    @cached_property
    def logging(self) -> Logging:
        return read_setting(self.listing)

    def refreshed(self) -> "History":
        """Return the task's history as the store has it now."""
        (history := History(self.store, self.task_id)).reuse_from(self)
        return history

    def info(self, version: int) -> VersionInfo:
        if version not in self._infos:
            stored = self.manifest(version)
            self._infos[version] = VersionInfo(
                version, stored.lineage, stored.checksum, stored.has_student, stored.models
            )
        return self._infos[version]

    def training_set_if_kept(self, version: int) -> "TrainingSet":
        """Return the version's stored examples, or an empty set if they were erased. Damage is an error."""
        from quadcal.calibrator import TrainingSet

        try:
            return self.open(version).training_set()
        except Conflict as error:
            if error.code != "no_examples":
                raise
        return TrainingSet([], {})

    def examples_if_kept(self, version: int) -> tuple[Dataset, list[Row]]:
        """Return the version's dataset and its examples, without their features."""
        try:
            return (contents := self.open(version).contents()).dataset, contents.examples()
        except Conflict as error:
            if error.code != "no_examples":
                raise
        return Dataset(), []

    @cached_property
    def active(self) -> list[VersionInfo]:
        """The active version, followed by its fits on other models, newest first. It may be empty."""
        activated, latest = self._activation = self._activation or self._activated(self.activation_count)
        newer = (self.info(version) for version in reversed(self.versions) if version > latest)
        first = next((info for info in newer if self._became_active(info)), None)
        if first is None and self.activation_count:
            first = self.info(activated) if activated in self.versions else self._active_before()
        if first is None:
            return []
        repeats = (info for info in self._readable(first.original) if info.original == first.original)
        return [first, *(info for info in repeats if info != first)]

    def active_original(self) -> int:
        """Return the active version, or the one that it repeats on another model, or else 0."""
        with suppress(Conflict):
            return self.active[0].original if self.active else 0
        return 0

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
        return any(self.store.read(self.task_id, number, MANIFEST, series) for number, series in following)

    def made_by(self, job: str, after: int) -> int | None:
        """Return the version that the job has published, looking only at those later than `after`."""
        return next((info.version for info in self._readable(after + 1) if info.lineage.job == job), None)

    def activate(self, version: int, expected: int | None = None) -> None:
        """Make a version active. With `expected`, refuse unless that is the active one until then."""
        self.open(version).calibrator()  # a damaged version must not become active
        history = self
        while True:
            history._require_active(expected)
            if self.info(version).lineage.draft and not self.claim_draft(version, b"kept"):
                raise NotFound("unknown_version", f"A newer draft has just replaced version {version}.")
            record = json.dumps({"version": version, "latest": history.versions[-1]}).encode()
            if self.store.add_next(self.task_id, {MANIFEST: record}, ACTIVATIONS, history.listing):
                return
            (history := history.refreshed()).require(version)

    def claim_draft(self, version: int, fate: bytes) -> bool:
        """Decide whether a draft is kept or removed, which only the first to ask can do."""
        folder = self.store.folder(self.task_id, version)
        is_decided = folder.put_new(_FATE, fate) or folder.read(_FATE) == fate
        if folder.read(MANIFEST) is None:
            folder.erase()
            return False
        return is_decided

    def _require_active(self, expected: int | None) -> None:
        if expected is not None and expected not in [info.version for info in self.active]:
            now = self.active[0].version if self.active else None
            raise Conflict(
                "active_changed",
                f"The active version of {self.task_id!r} is {now or 'none'}, not {expected}.",
                hint="Look at it before you replace it.",
                params={"active": now, "expected": expected},
            )

    def _became_active(self, info: VersionInfo) -> bool:
        """Return whether a version became active as it was published. Of two that raced, the first did."""
        if (count := info.lineage.activation_count) is None or count < self.activation_count:
            return False
        if (replaced := info.lineage.replaces) is None:
            return True
        rivals = (own for own in self._readable(replaced + 1, info.version) if own.original != replaced)
        return all(
            (own.lineage.activation_count, own.lineage.replaces) != (count, replaced) for own in rivals
        )

    def _active_before(self) -> VersionInfo | None:
        """Return the version that served before one that was removed just as it was activated."""
        earlier = {
            name: own
            for name, own in self.listing.stamps.items()
            if name != f"{ACTIVATIONS}{self.activation_count}"
        }
        latest = self._activated(self.activation_count)[1]
        earlier = {name: own for name, own in earlier.items() if not name.isdecimal() or int(name) <= latest}
        return next(iter(History(self.store, self.task_id, Listing(earlier)).active), None)

    def _activated(self, count: int) -> tuple[int, int]:
        """Return the version of that activation by hand, and the latest version at that time."""
        if not count:
            return 0, 0
        try:
            record = json.loads(self.store.read(self.task_id, count, MANIFEST, ACTIVATIONS) or b"")
            return int(record["version"]), int(record["latest"])
        except (ValueError, KeyError, TypeError):
            detail = (
                f"The stored file {self.task_id}/{ACTIVATIONS}{count}/{MANIFEST}, which names the active "
                f"version, is damaged."
            )
            hint = f"Set it again with PUT /calibrators/{self.task_id}/active."
            raise Conflict("calibrator_damaged", detail, hint=hint) from None

    def _readable(self, oldest: int, before: float = float("inf")) -> list[VersionInfo]:
        infos = []
        for version in reversed(self.versions):
            with suppress(Conflict, NotFound):
                infos += [self.info(version)] if oldest <= version < before else []
        return infos

    def _title(self, version: int) -> str:
        return f"version {version} of {self.task_id!r}"

    def _read(self, version: int, name: str) -> bytes | None:
        if (content := self.store.read(self.task_id, version, name)) is None:
            # A missing file is not damage if the version has just been deleted.
            History(self.store, self.task_id).require(version)
        return content
