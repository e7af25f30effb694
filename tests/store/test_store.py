import errno
import hashlib
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest

from quadcal.errors import Conflict, NotFound, Unavailable
from quadcal.registry.history import History
from quadcal.registry.manifest import FORMAT_VERSION
from quadcal.registry.rows import read_log
from quadcal.service import catalogue, tasks
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from tests import data
from tests.calls import fit, predict, refit

ROWS = data.rows([10, 10])


@pytest.fixture
def service(tmp_path):
    service = Service(FolderStore(tmp_path), None)
    fit(service, examples=[row | {"email": "private"} for row in ROWS], method="bc")
    return service


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_version_is_plain_data_and_holds_no_stray_keys(service, tmp_path):
    def kinds(value):
        if isinstance(value, dict | list):
            return set().union(*map(kinds, value.values() if isinstance(value, dict) else value))
        return {type(value)}

    refit(service, method="auto")
    stored = joblib.load(tmp_path / "t/2/calibrator.joblib")
    assert stored["format_version"] == FORMAT_VERSION
    assert kinds(stored) <= {str, int, float, bool, type(None), np.ndarray}
    assert set(files(tmp_path / "t/2")) == {
        "calibrator.joblib",
        "manifest.json",
        "dataset.json",
    }
    assert not any(b"private" in content for content in files(tmp_path).values())


def test_a_version_number_is_never_used_twice(service, tmp_path):
    assert refit(service, method="none").version == 2
    tasks.delete(service, "t")
    assert files(tmp_path / "t") == {"deleted-2": b""}
    assert catalogue.list_tasks(service, "", 10).items == []
    for call in (catalogue.describe, tasks.delete):
        with pytest.raises(NotFound):
            call(service, "t")
    assert fit(service, examples=ROWS, method="bc").version == 3


def test_racing_writers_get_distinct_versions(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        versions = list(
            pool.map(lambda n: FolderStore(tmp_path).add("t", {"manifest.json": b"%d" % n}), range(40))
        )
    assert [FolderStore(tmp_path).read("t", version, "manifest.json") for version in versions] == [
        b"%d" % n for n in range(40)
    ]


def test_everything_is_on_disk_before_the_version_appears(tmp_path, monkeypatch):
    store, synced = FolderStore(tmp_path), {}
    monkeypatch.setattr(
        os, "fsync", lambda file: synced.setdefault(os.fstat(file).st_ino, store.versions("t"))
    )
    store.add("t", {"a": b"1", "manifest.json": b"2"})
    assert [
        synced[(tmp_path / name).stat().st_ino] for name in ("t/1/a", "t/1/manifest.json", "t/1", ".", "t")
    ] == [[], [], [], [], [1]]


@pytest.mark.parametrize("failing_call", range(5))
def test_a_full_disk_leaves_nothing_behind_and_the_old_version_serving(
    service, tmp_path, monkeypatch, failing_call
):
    read_log(service.registry.history("t"))
    calls = iter(range(99))

    def fsync(_):
        if next(calls) == failing_call:
            raise OSError(errno.ENOSPC, "No space left on device")

    before = files(tmp_path)
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(Unavailable, match="No space left"):
        fit(service, examples=ROWS, method="bc")
    assert files(tmp_path) == before
    assert predict(service, ROWS).version == 1


def test_a_folder_without_a_manifest_does_not_exist(service, tmp_path):
    (tmp_path / "t/2").mkdir()
    assert catalogue.describe(service, "t").version == 1
    assert fit(service, examples=ROWS, method="bc").version == 3


def test_copying_a_folder_deploys_it_and_the_examples_can_be_erased(service, tmp_path):
    shutil.copytree(tmp_path / "t", tmp_path / "copy", ignore=shutil.ignore_patterns("*.jsonl", "*.npz"))
    assert predict(service, ROWS, task_id="copy").predictions == predict(service, ROWS).predictions


@pytest.mark.parametrize("name", ["calibrator.joblib", "manifest.json"])
def test_a_damaged_file_is_a_conflict_and_other_tasks_keep_serving(service, tmp_path, name):
    fit(service, task_id="u", examples=ROWS, method="bc")
    path = tmp_path / "t/1" / name
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(Conflict, match=name):
        predict(service, ROWS)
    assert (
        catalogue.list_tasks(service, "", 10).items[-1].task_id == predict(service, ROWS, task_id="u").task_id
    )


def test_a_file_that_would_run_code_is_refused_unrun(service, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    path, manifest = tmp_path / "t/1/calibrator.joblib", tmp_path / "t/1/manifest.json"
    joblib.dump({"task": np.array([Trap()], dtype=object)}, path)
    content = json.loads(manifest.read_text())
    content["sha256"][path.name] = hashlib.sha256(path.read_bytes()).hexdigest()
    manifest.write_text(json.dumps(content))
    with pytest.raises(Conflict, match="not plain data"):
        predict(service, ROWS)
    assert not (tmp_path / "ran").exists()


def test_a_newer_format_asks_for_an_upgrade(service, tmp_path):
    (tmp_path / "t/1/manifest.json").write_text('{"format_version": 99}')
    with pytest.raises(Conflict, match="Upgrade"):
        predict(service, ROWS)


def test_pruning_does_not_list_the_folder_for_each_version_and_spares_a_version_that_is_rolled_back_to(
    service, monkeypatch
):
    def remove(task_id, version):
        remove_earlier(task_id, version)
        if version == rollback_after:
            History(FolderStore(service.store.root), "t").activate(15)

    for _ in range(19):
        fit(service, examples=ROWS[:4], method="none")
    listings, listing, remove_earlier = [], service.store.listing, service.store.remove_earlier
    monkeypatch.setattr(
        service.store, "listing", lambda task_id: listings.append(task_id) or listing(task_id)
    )
    monkeypatch.setattr(service.store, "remove_earlier", remove)
    rollback_after = None
    assert tasks.prune(service, "t", 10) == list(range(1, 11))
    assert len(listings) <= 5
    rollback_after = 12
    assert tasks.prune(service, "t", 1) == [11, 12, 13, 14, 16, 17, 18, 19]
