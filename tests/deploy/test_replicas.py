"""Two API replicas on a real PostgreSQL and a real S3 server."""

import os
import re
import signal
import subprocess
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import NullPool, create_engine

from quadcal.cli.launch import free_port, launch
from quadcal.database.connection import Database, open_database, upgrade
from quadcal.database.schema import METADATA
from quadcal.errors import InvalidInput, Unavailable
from quadcal.settings import StoreSettings
from quadcal.store.opening import open_store
from quadcal.worker.app import create_worker
from tests import data
from tests.calls import stored_rows
from tests.programs import ROOT, program, started
from tests.servers import ASYNC, Holding, ended, problem, serving, until

FIT = {"examples": data.rows([5, 5]), "method": "bc"}
HELD = {"examples": ["hold", "swordfish"], "labels": ["a", "b"], "method": "bc"}
# What docs/scaling.md promises.
BOUND_S = 1


@pytest.fixture(scope="module")
def postgres():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        # It will not run as root.
        folder, user, port = Path(name), {"user": "nobody"} if os.geteuid() == 0 else {}, free_port()
        folder.chmod(0o777)
        setup = [
            program("initdb"),
            "-D",
            folder / "data",
            "-U",
            "test",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        try:
            subprocess.run(setup, check=True, capture_output=True, cwd=folder, **user)
        except PermissionError:
            pytest.skip("PostgreSQL is installed where only root can read it")
        command = [program("postgres"), "-D", folder / "data", "-h", "127.0.0.1", "-p", port, "-k", ""]
        with started(command, port, folder / "log", cwd=folder, **user) as process:
            until(lambda: "ready to accept" in (folder / "log").read_text())
            yield f"postgresql://test@127.0.0.1:{port}/postgres"
            process.send_signal(signal.SIGQUIT)


def writable():
    """A new bucket takes some seconds to get a volume."""
    with suppress(Unavailable):
        return open_store("s3://bucket/first").add("t", {"manifest.json": b"0"})
    return False


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """The server's process. The AWS_* variables point at it meanwhile."""
    folder, port = tmp_path_factory.mktemp("s3"), free_port()
    command = [program("weed"), "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += [
        "-master.telemetry=false",
        "-master.raftHashicorp",
        "-master.volumeSizeLimitMB=16",
        "-volume.max=50",
    ]
    command += [
        "-volume.minFreeSpace=0",
        "-s3.port.iceberg=0",
        f"-s3.port={port}",
        f"-s3.port.grpc={free_port()}",
    ]
    command += [
        f"-{part}.port{kind}={free_port()}"
        for part in ("master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        # The server takes this key as its own. With one given, the client seeks none at a metadata address.
        own = {
            "ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "ACCESS_KEY_ID": "test",
            "SECRET_ACCESS_KEY": "test",
        }
        for name, value in own.items():
            patch.setenv(f"AWS_{name}", value)
        with started(command, port, folder / "log", cwd=folder) as process:
            filer = next(flag for flag in command if flag.startswith("-filer.port=")).partition("=")[2]
            httpx.post(f"http://127.0.0.1:{filer}/buckets/bucket/", trust_env=False).raise_for_status()
            until(writable)
            yield process


@pytest.fixture(scope="module")
def cluster(postgres, s3, scorer):
    model = Holding(scorer)
    with serving(create_worker(model)) as url:
        arguments = (
            "serve",
            "--store",
            "s3://bucket/ml/store",
            "--database-url",
            postgres,
            "--worker-url",
            url,
        )
        with launch(*arguments) as first, launch(*arguments) as second:
            yield first.client, second.client, model, arguments
        model.release.set()


@pytest.fixture
def task():
    return {"task_id": uuid.uuid4().hex}


def predict(client, task, **keys):
    return client.post("/predict", json=task | {"inputs": data.rows([1, 1])} | keys)


def test_s3_with_the_default_database_is_refused():
    with pytest.raises(InvalidInput, match="--database-url must be given"):
        open_database(StoreSettings("s3://bucket"))


def test_the_migrations_give_the_schema_when_replicas_start_together(postgres):
    with create_engine(postgres.replace("://", "+psycopg://"), poolclass=NullPool).begin() as connection:
        upgrade(connection, "1")

    def differences(_):
        with closing(Database(postgres)) as database, database.reading() as connection:
            context = MigrationContext.configure(connection, opts={"version_table": "quadcal_schema"})
            return compare_metadata(context, METADATA)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(differences, range(4))) == [[]] * 4


def test_the_most_replicas_fit_in_the_default_connection_limit(postgres):
    def server_process(_):
        with database.reading() as connection:
            return connection.exec_driver_sql("SELECT pg_backend_pid(), pg_sleep(0.05)").scalar()

    with closing(Database(postgres)) as database, ThreadPoolExecutor(20) as pool:
        per_replica = len(set(pool.map(server_process, range(20))))
        with database.reading() as connection:
            limit, reserved = (
                int(connection.exec_driver_sql(f"SHOW {name}").scalar())
                for name in ("max_connections", "superuser_reserved_connections")
            )
    manifest = (ROOT / "deploy/kubernetes/base/api.yaml").read_text()
    # A rolling update adds a quarter.
    replicas = 1.25 * int(re.search(r"maxReplicas: (\d+)", manifest)[1])
    assert per_replica * replicas <= limit - reserved


def test_racing_writers_get_distinct_versions(s3):
    store, other = (open_store("s3://bucket/race") for _ in range(2))
    with ThreadPoolExecutor(8) as pool:
        versions = list(
            pool.map(
                lambda n: (store, other)[n % 2].add("t", {"a": b"x", "manifest.json": b"%d" % n}), range(24)
            )
        )
    assert [store.read("t", version, "manifest.json") for version in versions] == [
        b"%d" % n for n in range(24)
    ]
    store.add("t2", {"manifest.json": b"0"})
    store.remove("t", 24)
    store.remove("t", 1)
    assert (store.task_ids(), store.versions("t")) == (["t", "t2"], list(range(2, 24)))
    store.delete("t")
    assert (store.versions("t"), store.versions("t2"), store.add("t", {"manifest.json": b"0"})) == (
        [],
        [1],
        25,
    )
    with pytest.raises(Unavailable, match="NoSuchBucket"):
        open_store("s3://missing")


def test_fits_promotions_and_deletions_reach_both(cluster, task):
    first, second, *_ = cluster
    path = f"/calibrators/{task['task_id']}"
    assert predict(second, task).status_code == 404
    first.post("/calibrators", json=FIT | task).raise_for_status()
    assert predict(second, task).json() == predict(first, task).json()
    first.post(f"{path}/refit", json={"method": "none", "activate": False})
    assert [predict(second, task, **keys).json()["version"] for keys in ({"version": 2}, {})] == [2, 1]
    first.put(f"{path}/active", json={"version": 2})
    time.sleep(BOUND_S)
    assert predict(second, task).json()["version"] == 2
    exported = first.get(f"{path}/export", params={"version": 1}).content
    assert second.post(f"{path}/import", files={"file": exported}).json()["version"] == 3
    original, imported = (predict(first, task, version=version).json() for version in (1, 3))
    assert imported["predictions"] == original["predictions"]
    assert second.delete(path).status_code == 204
    time.sleep(BOUND_S)
    assert [predict(each, task).status_code for each in (first, second)] == [404, 404]


def test_one_key_sent_to_both_makes_one_version(cluster, task):
    with ThreadPoolExecutor(6) as pool:
        key = {"Idempotency-Key": task["task_id"]}
        answers = pool.map(
            lambda n: cluster[n % 2].post("/calibrators", json=FIT | task, headers=key), range(6)
        )
        assert {answer.json()["version"] for answer in answers} == {1}


def test_a_student_that_one_trains_is_served_by_the_other(cluster, task):
    first, second, _, _ = cluster
    path = f"/calibrators/{task['task_id']}"
    first.post("/calibrators", json=task | {"labels": ["a", "b"], "method": "none"}).raise_for_status()
    second.post(f"{path}/pool", json={"inputs": [f"marlin {n}" for n in range(200)]}).raise_for_status()
    job = ended(second, first.post(f"{path}/distill", json={}, headers=ASYNC))
    assert (job["operation"], job["version"]) == ("distill", 2)
    body = task | {"inputs": ["marlin"], "defer": False, "version": 2}
    ours, theirs = (each.post("/predict", json=body).json()["predictions"] for each in (first, second))
    assert (ours, ours[0]["answered_by"]) == (theirs, "student")


def test_both_add_to_one_pool_which_goes_with_its_task(cluster, task):
    first, second, _, arguments = cluster
    store, name = open_store(arguments[2]), task["task_id"]
    path, fit = f"/calibrators/{name}/pool", task | {"labels": ["a", "b"], "method": "none"}
    first.post("/calibrators", json=fit).raise_for_status()
    texts = [f"marlin {number}" for number in range(3600)]

    def add(n):
        return cluster[n % 2].post(path, json={"inputs": texts[500 * n : 500 * n + 2100]}).json()["accepted"]

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(add, range(4))) == len(texts)
    rows = stored_rows(store, name, "pool")
    assert sorted(row.fields["text"] for row in rows) == sorted(texts)
    assert second.get(path, params={"cursor": 2500}).json()["items"][0]["fields"] == rows[2500].fields
    second.delete(path)
    assert (len(store._bucket.list(f"{name}/rows-0").collect()), add(0)) == (1, 2100)
    second.delete(f"/calibrators/{name}")
    assert [each["path"] for each in store._bucket.list(name).collect()] == [f"{name}/deleted-1"]
    second.post("/calibrators", json=fit).raise_for_status()
    assert first.get(path).json()["size"] == 0


def test_the_job_of_a_killed_replica_is_finished_by_another_once(cluster, task):
    first, second, model, arguments = cluster
    with launch(*arguments) as doomed:
        accepted = doomed.client.post("/calibrators", json=HELD | task, headers=ASYNC)
        until(lambda: model.callers)
        doomed.process.kill()
    model.release.set()
    job = ended(first, accepted)
    assert (job["status"], job["attempts"], len(model.callers)) == ("succeeded", 2, 2)
    path = f"/calibrators/{task['task_id']}"
    assert [item["version"] for item in second.get(f"{path}/versions").json()["items"]] == [1]
    second.delete(path)
    bucket = open_store(arguments[2])._bucket
    assert not any(
        b"swordfish" in bytes(bucket.get(each["path"]).bytes()) for each in bucket.list().collect()
    )


def test_loaded_calibrators_serve_while_the_store_is_down(cluster, s3, task):
    first, second, *_ = cluster
    first.post("/calibrators", json=FIT | task)
    expected = predict(second, task).json()
    s3.send_signal(signal.SIGSTOP)
    try:
        for _ in range(3):
            time.sleep(BOUND_S)
            assert predict(second, task).json() == expected
    finally:
        s3.send_signal(signal.SIGCONT)
    s3.kill()
    for _ in range(3):
        time.sleep(BOUND_S)
        assert predict(second, task).json() == expected
    assert second.get("/readyz").status_code == 200
    assert "store_failed" in problem(second.post("/calibrators", json=FIT | task), 503)
