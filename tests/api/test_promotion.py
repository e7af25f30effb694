"""A version moves between servers as a zip, and a bad zip stores nothing."""

import hashlib
import io
import json
import os
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np
import pytest

from quadcal.errors import Conflict, InvalidInput
from quadcal.limits import DEFAULT_LIMITS
from quadcal.registry.manifest import FORMAT_VERSION
from quadcal.schemas.requests import FeedbackRequest
from quadcal.service.feedback import add_feedback, feedback_status
from quadcal.service.promotion import export_version, import_version
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from tests import data, tiny
from tests.calls import evaluate, fit, predict, refit, warnings
from tests.registry.test_formats import assert_contains, observe
from tests.servers import problem, running_api
from tests.tiny import TICKETS

ROWS = data.rows([10, 10])


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    staging = Service(FolderStore(tmp_path_factory.mktemp("staging")), None)
    fit(staging, examples=ROWS, method="lda")
    return export_version(staging, "t", None, with_examples=True)[1]


def members(content):
    archive = zipfile.ZipFile(io.BytesIO(content))
    return {name: archive.read(name) for name in archive.namelist()}


def zipped(files, **manifest):
    if manifest:
        files = files | {"manifest.json": json.dumps(json.loads(files["manifest.json"]) | manifest)}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def with_calibrator(files, value):
    joblib.dump(value, buffer := io.BytesIO(), protocol=4)
    files = files | {"calibrator.joblib": buffer.getvalue()}
    sums = {name: hashlib.sha256(own).hexdigest() for name, own in files.items() if name != "manifest.json"}
    return zipped(files, sha256=sums)


def test_an_import_is_the_next_version_and_predicts_alike(tmp_path):
    def imported(content, **form):
        return production.post("/calibrators/live/import", files={"file": content}, data=form)

    def answers(client, task_id):
        return client.post("/predict", json={"task_id": task_id, "inputs": ROWS, "coverage": 0.8}).json()[
            "predictions"
        ]

    with running_api(tmp_path / "a") as staging, running_api(tmp_path / "b") as production:
        staging.post("/calibrators", json={"task_id": "t", "examples": ROWS, "method": "lda"})
        staging.post("/calibrators/t/refit", json={})
        production.post("/calibrators", json={"task_id": "live", "examples": ROWS, "method": "none"})
        production.put("/calibrators/live/active", json={"version": 1})
        whole, bare = (
            staging.get("/calibrators/t/export", params={"examples": flag}) for flag in (True, False)
        )
        assert whole.headers["content-disposition"] == 'attachment; filename="t-2.zip"'
        assert members(bare.content).keys() == {"manifest.json", "calibrator.joblib"}
        before = answers(production, "live")
        waiting = imported(whole.content, activate="false").json()
        assert (waiting["version"], waiting["active"], waiting["same_as"], answers(production, "live")) == (
            2,
            False,
            None,
            before,
        )
        assert imported(bare.content).headers["location"] == "/calibrators/live/versions/3"
        assert answers(production, "live") == answers(staging, "t") != before
        production.post("/calibrators/new/import", files={"file": bare.content}).raise_for_status()
        assert members(production.get("/calibrators/new/export").content) == members(bare.content)
        assert production.post("/calibrators/live/refit", json={"version": 2}).json()["version"] == 4
        assert "invalid_archive" in problem(imported(b"not a zip"), 422)
        assert "activate" in problem(imported(whole.content, activate="perhaps"), 422)


@pytest.mark.parametrize("renamed_in", ["staging", "production"])
def test_an_import_continues_the_labels_of_its_target(tmp_path, renamed_in):
    staging, production = (Service(FolderStore(tmp_path / name), None) for name in "ab")
    renamed = data.rows([10, 10], names=["c", "b"])
    fit(production, examples=ROWS, method="lda")
    add_feedback(production, "t", FeedbackRequest(examples=data.rows([3, 0], seed=1)))
    if renamed_in == "staging":
        fit(staging, examples=ROWS, method="lda")
        refit(staging, relabel={"a": "c"})
    else:
        refit(production, relabel={"a": "c"})
        fit(staging, examples=renamed, method="lda")
    import_version(production, "t", export_version(staging, "t", None, with_examples=False)[1], True)
    assert predict(production, renamed).predictions == predict(staging, renamed).predictions
    assert feedback_status(production, "t").pending == 3
    both = [own | {"log_probs": own["log_probs"] | old["log_probs"]} for own, old in zip(renamed, ROWS)]
    assert evaluate(production, both, baseline=1).comparison.gain.value == 0
    with pytest.raises(Conflict, match="left out of its export"):
        refit(production, feedback=True)

    fit(production, examples=data.rows([10, 10], names=["d", "b"]), method="lda")
    rows = [own | {"log_probs": own["log_probs"] | {"d": -1}} for own in ROWS if own["label"] == "b"]
    assert "the baseline's 'a'" in warnings(evaluate(production, rows, baseline=1))["baseline_labels_differ"]


class Marker:
    def __reduce__(self):
        return os.mkdir, ("ran",)


DAMAGE = {
    "not a sound export": lambda files: zipped(files)[:-30],
    "examples.jsonl of the archive: it fails its checksum": lambda files: zipped(
        files | {"examples.jsonl": b"\n"}
    ),
    "differs from its manifest in 'scores.npz'": lambda files: zipped(
        {k: v for k, v in files.items() if k != "scores.npz"}
    ),
    "it has no manifest.json": lambda files: zipped({"scores.npz": b""}),
    "Cannot read manifest.json": lambda files: zipped(files | {"manifest.json": b"[]"}),
    "it holds '../other'": lambda files: zipped(files | {"../other": b""}),
    "describes another calibrator": lambda files: zipped(files, labels=["x", "y"]),
    "Upgrade QuadCal": lambda files: zipped(files | {"new.bin": b""}, format_version=FORMAT_VERSION + 1),
    "unpacks to 3 MB": lambda files: zipped(files | {"examples.jsonl": bytes(2**21)}),
    "mkdir, which is not plain data": lambda files: with_calibrator(files, Marker()),
    "an array of objects": lambda files: with_calibrator(files, np.array([Marker()])),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_archive_stores_and_runs_nothing(tmp_path, monkeypatch, exported, message):
    monkeypatch.chdir(tmp_path)
    service = Service(FolderStore(tmp_path), None, replace(DEFAULT_LIMITS, max_import_mb=1))
    with pytest.raises(InvalidInput, match=message):
        import_version(service, "t", DAMAGE[message](members(exported)), activate=True)
    assert not list(tmp_path.iterdir())


def test_a_version_for_another_model_says_how_to_refit_and_replaces_nothing(tmp_path, scorer):
    staging, production = (
        Service(FolderStore(tmp_path / "a"), scorer),
        Service(FolderStore(tmp_path / "b"), tiny.scorer()),
    )
    fit(staging, examples=TICKETS[:20], method="lda")
    whole, bare = (export_version(staging, "t", 1, flag)[1] for flag in (True, False))
    assert "model_mismatch" not in warnings(import_version(production, "t", whole, activate=True))
    production = Service(production.store, tiny.scorer(revision="other"))
    info = import_version(production, "t", whole, activate=True)
    assert (info.active, 'refit with {"version": 2}' in warnings(info)["model_mismatch"]) == (False, True)
    assert (
        "again with its examples" in warnings(import_version(production, "t", bare, True))["model_mismatch"]
    )
    assert (
        predict(production, ["Why two charges?"], version=refit(production, version=2).version).version == 4
    )


@pytest.mark.parametrize(("version", "task_id"), [(1, "scores"), (2, "auto"), (4, "student"), (5, "tags")])
def test_every_format_and_a_student_can_be_moved(tmp_path, version, task_id):
    shutil.unpack_archive(Path(__file__).parents[1] / f"registry/format-{version}.zip", tmp_path / "a")
    staging, production = (Service(FolderStore(tmp_path / name), None) for name in "ab")
    import_version(production, task_id, export_version(staging, task_id, None, True)[1], activate=True)
    before, after = (observe(tmp_path / name, task_id) for name in "ab")
    for seen in (before, after):
        del seen["active"], seen["pool"], seen["events"]
        for key in seen.keys() & {"response", "student"}:
            del seen[key]["version"]
    assert_contains(after, before)
