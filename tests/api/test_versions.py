"""Versions and a change of model, against real servers."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from quadcal.backends.remote import RemoteScorer
from quadcal.failures import WorkerUnreachable
from quadcal.settings import WorkerSettings
from quadcal.worker.app import create_worker
from tests import data, tiny
from tests.servers import ASYNC, Holding, ended, problem, running_api, serving, until
from tests.tiny import TICKETS

FIT = {"task_id": "t", "examples": data.rows([5, 5]), "method": "bc"}
TEXT_FIT = {"task_id": "t", "examples": TICKETS[:24], "method": "lda"}


@pytest.fixture
def client(tmp_path):
    with running_api(tmp_path) as client:
        yield client


def answering(client, inputs=(), **keys):
    return (
        client.post("/predict", json={"task_id": "t", "inputs": list(inputs)} | keys)
        .raise_for_status()
        .json()["version"]
    )


def listed(client):
    return {item["version"]: item["active"] for item in client.get("/calibrators/t/versions").json()["items"]}


def test_pin_promote_and_roll_back(client):
    client.post("/calibrators", json=FIT)
    created = client.post("/calibrators", json=FIT | {"activate": False})
    assert client.get(created.headers["Location"]).json() == created.json()
    assert (listed(client), answering(client), answering(client, version=2)) == ({1: True, 2: False}, 1, 2)
    for version in (2, 1):
        assert client.put("/calibrators/t/active", json={"version": version}).json()["active"]
        assert answering(client) == client.get("/calibrators/t").json()["version"] == version
        assert client.get("/calibrators").json()["items"][0]["version"] == version
    assert "unknown_version" in problem(client.put("/calibrators/t/active", json={"version": 9}), 404)
    assert (
        client.post("/calibrators/t/refit", json={"method": "none"}).json()["version"]
        == answering(client)
        == 3
    )
    first = client.get("/calibrators/t/versions?limit=2").json()
    assert [
        item["version"]
        for item in client.get(f"/calibrators/t/versions?cursor={first['next']}").json()["items"]
    ] == [3]


def test_a_task_may_have_no_active_version(client):
    for _ in range(2):  # also when an earlier task of that name had one chosen
        version = client.post("/calibrators", json=FIT | {"activate": False}).json()["version"]
        assert "no_active_version" in problem(
            client.post("/predict", json={"task_id": "t", "inputs": []}), 409
        )
        assert [item["active"] for item in client.get("/calibrators").json()["items"]] == [False]
        client.put("/calibrators/t/active", json={"version": version})
        assert answering(client) == version
        client.delete("/calibrators/t")
    assert client.post("/calibrators", json=FIT).json()["version"] == answering(client) == 3


def test_a_choice_made_during_a_fit_stands(tmp_path, scorer):
    model = Holding(scorer)
    with running_api(tmp_path, model) as client:
        client.post("/calibrators", json=FIT)
        slow = client.post(
            "/calibrators", json=FIT | {"examples": ["hold", "y"], "labels": ["a", "b"]}, headers=ASYNC
        )
        until(lambda: model.callers)
        client.put("/calibrators/t/active", json={"version": 1})
        model.release.set()
        assert ended(client, slow)["result"]["active"] is False
        assert listed(client) == {1: True, 2: False}


def test_racing_fits_on_two_servers_get_distinct_versions(client, tmp_path):
    with running_api(tmp_path) as other, ThreadPoolExecutor(12) as pool:
        fits = list(
            pool.map(
                lambda n: (client, other)[n % 2].post("/calibrators", json=FIT | {"seed": n}).json(),
                range(12),
            )
        )
        assert sorted(fit["version"] for fit in fits) == list(range(1, 13))
        assert [
            client.get(f"/calibrators/t/versions/{fit['version']}").json()["seed"] for fit in fits
        ] == list(range(12))
        # A fit replaces only the version that was active when it was sent.
        kept_back = {
            fit["version"] for fit in fits if "not_activated" in [own["code"] for own in fit["warnings"]]
        }
        assert answering(client) == answering(other) not in kept_back


def test_pruning_spares_the_active_version_and_frees_no_number(client, tmp_path, quadcal):
    for _ in range(6):
        client.post("/calibrators", json=FIT)
    client.put("/calibrators/t/active", json={"version": 2})
    assert "version_active" in problem(client.delete("/calibrators/t/versions/2"), 409)
    assert client.delete("/calibrators/t/versions/6").status_code == 204
    assert client.delete("/calibrators/t/versions?keep=2").json() == {"removed": [1, 3]}
    assert "keep" in problem(client.delete("/calibrators/t/versions"), 422)
    printed = quadcal("prune", "--store", tmp_path, "--keep", 1, "--keep-jobs-days", 0)
    assert printed == "t: removed versions 4\nForgot 6 finished jobs.\n"
    assert (listed(client), client.get("/jobs").json()["items"]) == ({2: True, 5: False}, [])
    assert client.post("/calibrators", json=FIT).json()["version"] == 7


def test_a_damaged_version_can_be_rolled_back_from_but_not_to(client, tmp_path):
    for _ in range(2):
        client.post("/calibrators", json=FIT)
    (tmp_path / "t/2/manifest.json").write_text("{")
    assert "calibrator_damaged" in problem(client.post("/predict", json={"task_id": "t", "inputs": []}), 409)
    assert "calibrator_damaged" in problem(client.put("/calibrators/t/active", json={"version": 2}), 409)
    client.put("/calibrators/t/active", json={"version": 1}).raise_for_status()
    assert answering(client) == 1
    client.post("/calibrators", json=FIT | {"activate": False})
    (tmp_path / "t/3/manifest.json").write_text("{")
    assert [client.delete(f"/calibrators/t/versions/{version}").status_code for version in (3, 2)] == [
        204,
        204,
    ]
    assert answering(client) == 1


@pytest.fixture(scope="module")
def upgraded(encoder_folder):
    return tiny.scorer(tiny.model(seed=1), revision="1", encoder=encoder_folder)


def test_one_call_refits_on_a_new_model(tmp_path, scorer, upgraded):
    with running_api(tmp_path, scorer) as old, running_api(tmp_path, upgraded) as new:
        old.post("/calibrators", json=TEXT_FIT)
        assert "POST /calibrators/t/refit" in problem(
            new.post("/predict", json={"task_id": "t", "inputs": ["hi"]}), 409
        )
        refitted = new.post("/calibrators/t/refit", json={}).json()
        direct = new.post("/calibrators", json=TEXT_FIT | {"task_id": "direct"}).json()
        assert (refitted["same_as"], refitted["model"], refitted["report"]) == (
            1,
            direct["model"],
            direct["report"],
        )
        assert (answering(old, ["hi"]), answering(new, ["hi"])) == (1, 2)


def test_a_roll_out_has_no_outage(tmp_path, scorer, upgraded, quadcal, monkeypatch):
    with (
        running_api(tmp_path, scorer) as old,
        running_api(tmp_path, upgraded) as new,
        serving(create_worker(upgraded)) as url,
        closing(RemoteScorer(WorkerSettings(url))) as remote,
    ):
        # The command leaves its connections for the end of its process to close, so it borrows these.
        monkeypatch.setattr("quadcal.backends.registry.open_scorer", lambda *_: remote)
        old.post("/calibrators", json=TEXT_FIT)
        old.post("/calibrators", json=TEXT_FIT | {"activate": False})
        old.post("/calibrators", json=FIT | {"task_id": "scores"})
        command = "refit", "--store", tmp_path, "--worker-url", url
        assert "refitted as version 3" in quadcal(*command)
        assert "t: version 3 already works" in quadcal(*command)
        assert (answering(old, ["hi"]), answering(new, ["hi"]), answering(new, ["hi"])) == (1, 3, 3)
        assert (listed(old), listed(new)) == ({1: True, 2: False, 3: False}, {1: False, 2: False, 3: True})
        assert new.post("/calibrators/t/evaluate", json={"examples": TICKETS[30:40]}).json()["version"] == 3
        assert "model_mismatch" in problem(
            new.post("/predict", json={"task_id": "t", "inputs": ["hi"], "version": 1}), 409
        )
        assert new.delete("/calibrators/t/versions?keep=1").json() == {"removed": [2]}

        # A newer fit on the old model is not answered for by the refit of an older one.
        old.post("/calibrators", json=TEXT_FIT)
        assert "model_mismatch" in problem(new.post("/predict", json={"task_id": "t", "inputs": ["hi"]}), 409)
        assert (
            new.put("/calibrators/t/active", json={"version": 4}).json()["warnings"][-1]["code"]
            == "model_mismatch"
        )
        (tmp_path / "t/4/dataset.json").unlink()
        quadcal(*command, status=1)
        assert "t: FAILED" in quadcal.output


def test_after_an_upgrade_the_retired_fit_is_never_picked(tmp_path, scorer, upgraded, monkeypatch):
    def away():
        asked.append(1)
        raise WorkerUnreachable("Away.")

    asked = []
    with running_api(tmp_path, scorer) as old, running_api(tmp_path, upgraded) as new:
        for task_id in "tuv":
            old.post("/calibrators", json=TEXT_FIT | {"task_id": task_id})
            new.post(f"/calibrators/{task_id}/refit", json={"activate": False})
        assert answering(new, [{"log_probs": {"billing": -1}}]) == 2
        with monkeypatch.context() as patch:
            patch.setattr(upgraded, "identity", away)
            assert [item["version"] for item in new.get("/calibrators").json()["items"]] == [2] * 3
            assert len(asked) < 3  # not once for each task, though measuring drift may ask too
            assert "worker_unreachable" in problem(
                new.post("/calibrators/t/refit", json={"method": "bc"}), 503
            )
        for _ in range(2):
            new.post("/calibrators/t/refit", json={})
        assert new.delete("/calibrators/t/versions?keep=1").json() == {"removed": [2, 3]}
        assert new.delete("/calibrators/t/versions/1").status_code == 204


def test_a_new_encoder_is_an_upgrade_too(tmp_path, scorer):
    other = tiny.scorer(encoder=tiny.save_encoder(tmp_path / "_encoder", seed=1))
    with running_api(tmp_path, scorer) as old, running_api(tmp_path, other) as new:
        old.post(
            "/calibrators", json=TEXT_FIT | {"method": "probe", "options": {"features": "encoder"}}
        ).raise_for_status()
        assert "model_mismatch" in problem(new.post("/predict", json={"task_id": "t", "inputs": ["hi"]}), 409)
        new.post("/calibrators/t/refit", json={"activate": False}).raise_for_status()
        assert (answering(old, ["hi"]), answering(new, ["hi"])) == (1, 2)
