"""An erased text is nowhere in the store, whatever was under way."""

import io
import shutil
import zipfile
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from quadcal.jobs import queue
from quadcal.registry.history import History
from quadcal.store.folder import FolderStore
from tests import data
from tests.calls import TEMPLATE, copies
from tests.servers import ASYNC, Holding, ended, problem, running_api, until
from tests.tiny import TICKETS

PATH = "/calibrators/t"
SECRET = {"text": "My name is Swordfish", "label": "billing", "id": "customer-7"}
FIT = {"task_id": "t", "examples": [*TICKETS[:23], SECRET], "prompt": TEMPLATE, "method": "bc"}


def post(api, path, **body):
    return api.post(path, json=body).raise_for_status().json()


def traces(folder):
    return copies(folder, "wordfish") + copies(folder, "customer-7")


def vectors(folder, version):
    landscape = History(FolderStore(folder), "t").open(version).calibrator().novelty.landscape
    return len(landscape.undamped), len(landscape.pool)


@pytest.mark.parametrize("request_body", [{"ids": ["customer-7"]}, {"texts": [" my name is  swordfish"]}])
def test_a_text_goes_from_every_version_with_its_features_and_its_copies(tmp_path, scorer, request_body):
    def stored_features():
        return {own for file in tmp_path.rglob("features/*.npz") for own in np.load(file)["digests"].tolist()}

    with running_api(tmp_path, scorer) as api:
        post(api, "/calibrators", **FIT | {"method": "auto"})
        post(api, f"{PATH}/pool", inputs=[SECRET["text"].lower(), "Another text"])
        post(api, f"{PATH}/feedback", examples=[SECRET | {"label": "account", "id": None}])
        post(api, f"{PATH}/refit", feedback=True)
        inputs = {"task_id": "t", "inputs": ["Why two charges?"]}
        before, features = post(api, "/predict", **inputs)["predictions"][0], stored_features()
        assert vectors(tmp_path, 1)[0] == 24

        result = post(api, f"{PATH}/erase", **request_body)
        assert result == {
            "task_id": "t",
            "rows": 3,
            "unknown_ids": 0,
            "removed_versions": [],
            "version": None,
        }
        assert (traces(tmp_path), len(features - stored_features())) == (0, 1)
        assert vectors(tmp_path, 1)[0] == vectors(tmp_path, 2)[0] == 23
        after = post(api, "/predict", **inputs, explain=20)["predictions"][0]
        assert after["probabilities"] == pytest.approx(before["probabilities"], abs=0.02)
        with zipfile.ZipFile(io.BytesIO(export := api.get(f"{PATH}/export").content)) as archive:
            assert not any(b"wordfish" in archive.read(name) for name in archive.namelist())
        api.post("/calibrators/copy/import", files={"file": export}).raise_for_status()
        assert [post(api, f"/calibrators/{name}/refit")["n_examples"] for name in ("t", "copy")] == [23, 23]
        assert post(api, f"{PATH}/erase", **request_body)["rows"] == 0
        assert api.get("/jobs?task_id=t").json()["items"][0]["result"]["rows"] == 0


def test_an_id_does_not_take_other_rows_that_have_the_same_scores(tmp_path):
    rows = [row | {"id": n} for n, row in enumerate(data.rows([6, 6]) * 2)]
    with running_api(tmp_path) as api:
        post(api, "/calibrators", task_id="t", examples=rows, method="bc")
        assert post(api, f"{PATH}/erase", ids=["0", 1, "unknown"])["rows"] == 2
        assert post(api, f"{PATH}/erase", texts=[{"log_probs": rows[2]["log_probs"]}])["rows"] == 2
        assert "give ids, texts or both" in problem(api.post(f"{PATH}/erase", json={}), 422)
        assert "blank" in problem(api.post(f"{PATH}/erase", json={"texts": [" "]}), 422)
        assert "unknown_task" in problem(api.post("/calibrators/none/erase", json={"ids": [1]}), 404)


@pytest.mark.parametrize("kind", ["classification", "generation"])
def test_a_version_that_shows_the_text_is_replaced_first(tmp_path, scorer, kind):
    prompt = TEMPLATE | {"demonstrations": [SECRET, TICKETS[30]]}
    body = FIT | {"examples": TICKETS[:16], "prompt": prompt, "kind": kind}
    with running_api(tmp_path, scorer) as api:
        for _ in range(2):
            post(
                api,
                "/calibrators",
                **body | ({"method": "none", "examples": []} if kind == "generation" else {}),
            )
        bare = api.get(f"{PATH}/export?examples=false").content
        result = post(api, f"{PATH}/erase", ids=["customer-7"])
        assert (result["removed_versions"], result["version"], traces(tmp_path)) == ([1, 2], 3, 0)
        assert len(api.get(PATH).json()["prompt"]["demonstrations"]) == 1
        assert post(api, "/predict", task_id="t", inputs=["Hi"])["version"] == 3

        api.post(f"{PATH}/import", files={"file": bare}).raise_for_status()
        assert "erase_blocked" in problem(api.post(f"{PATH}/erase", json={"texts": [SECRET["text"]]}), 409)
        assert post(api, "/predict", task_id="t", inputs=["Hi"])["version"] == 4


@pytest.mark.parametrize("first_fit", [True, False])
def test_a_job_that_is_under_way_starts_again_without_the_text(tmp_path, scorer, first_fit):
    held = {"text": "hold", "label": "billing"}
    with running_api(tmp_path, model := Holding(scorer)) as api:
        if first_fit:
            job = api.post("/calibrators", json=FIT | {"examples": [*FIT["examples"], held]}, headers=ASYNC)
        else:
            post(api, "/calibrators", **FIT)
            job = api.post(f"{PATH}/refit", json={"examples": [held]}, headers=ASYNC)
        until(lambda: model.callers)
        assert (post(api, f"{PATH}/erase", ids=["customer-7"])["rows"], traces(tmp_path)) == (1, 0)
        model.release.set()
        result = ended(api, job)["result"]
        assert (result["n_examples"], result["active"], traces(tmp_path)) == (24, True, 0)


def test_an_erasure_that_dies_at_any_write_is_finished_by_the_next_server(tmp_path, scorer, monkeypatch):
    def dying(call, left):
        def write(store, *given):
            if not given[0].startswith("_jobs") or left[0] < writes:
                left[0] -= 1
            if left[0] < 0:
                raise SystemExit  # It ends the job's thread, and nothing is cleaned up.
            return call(store, *given)

        return write

    with running_api(first := tmp_path / "first", scorer) as api:
        post(api, "/calibrators", **FIT)
        post(api, "/calibrators", **FIT | {"prompt": TEMPLATE | {"demonstrations": [SECRET]}})
    monkeypatch.setattr(queue, "LEASE_S", 0.5)
    monkeypatch.setattr("threading.excepthook", lambda _: None)
    for writes in count(1, 3):
        shutil.copytree(first, root := tmp_path / str(writes))
        with monkeypatch.context() as patched, running_api(root, scorer) as api:
            left = [writes]
            for name in ("_put", "_create", "_swap", "_erase"):
                patched.setattr(FolderStore, name, dying(getattr(FolderStore, name), left))
            job = api.post(f"{PATH}/erase", json={"ids": ["customer-7"]}, headers=ASYNC)
            until(lambda left=left, job=job: left[0] < 0 or api.get(job.headers["Location"]).json()["result"])
        with running_api(root, scorer) as api:
            assert post(api, "/predict", task_id="t", inputs=["Hi"])["version"] in (2, 3)
            result = ended(api, job)["result"]
            assert (result["rows"], result["removed_versions"], traces(root)) == (3, [2], 0)
            assert api.get(PATH).json()["n_examples"] == 23
        if left[0] >= 0:
            break
    assert writes > 12


def test_a_text_goes_from_a_store_of_the_last_release(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "registry/format-5.zip", tmp_path)
    with running_api(tmp_path) as api:
        [text] = api.get("/calibrators/student/examples?limit=1").json()["items"][0]["fields"].values()
        inputs = {"task_id": "student", "inputs": ["Hi"], "defer": False}
        before = post(api, "/predict", **inputs)["predictions"][0]
        assert post(api, "/calibrators/student/erase", texts=[text, "Ticket 177"])["rows"] == 2
        assert (copies(tmp_path / "student", text[:25]), copies(tmp_path / "student", "Ticket 177")) == (0, 0)
        assert post(api, "/predict", **inputs)["predictions"][0]["probabilities"] == before["probabilities"]


def test_a_row_that_was_deleted_earlier_still_loses_its_vectors(tmp_path, scorer):
    with running_api(tmp_path, scorer) as api:
        post(api, "/calibrators", **FIT | {"method": "auto", "examples": TICKETS[:23]})
        row = post(api, f"{PATH}/feedback", examples=[SECRET], sampling="random")["first_row"]
        post(api, f"{PATH}/refit", feedback=True)
        api.delete(f"{PATH}/feedback/rows/{row}").raise_for_status()
        assert vectors(tmp_path, 2)[0] == 24
        result = post(api, f"{PATH}/erase", ids=[SECRET["id"]], texts=[SECRET["text"]])
        assert (result["rows"], result["unknown_ids"], vectors(tmp_path, 2)[0]) == (0, 1, 23)
        assert traces(tmp_path) == 0


@pytest.mark.parametrize("kind", ["choice", "generation"])
def test_a_choice_or_an_answer_is_a_text_too(tmp_path, scorer, kind):
    rows = [{"text": f"Who is number {n}?", "label": f"S{n}wordfish"} for n in range(20)]
    rows = [row | {"choices": [row["label"], "nobody"]} if kind == "choice" else row for row in rows]
    with running_api(tmp_path, scorer) as api:
        shown = post(api, "/calibrators", task_id="t", kind=kind, examples=rows)["prompt"]["demonstrations"]
        names = sorted({"S3wordfish", *(row["label"] for row in shown[:1])})
        assert post(api, f"{PATH}/erase", texts=names)["rows"] == len(names)
        assert [copies(tmp_path, name) for name in names] == [0] * len(names)
