"""`make images`: the shipped images work behind the gateway and TLS, with keys, a prefix and no way out."""

import ssl
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from quadcal.datasets import SAMPLE
from quadcal.settings import DEFAULT_STUDENT_ENCODER, PINNED_REVISIONS
from tests.deploy.stack import nginx
from tests.images.buildah import Buildah
from tests.images.compose import Compose, has_engine
from tests.programs import program, started
from tests.servers import ASYNC, problem, until

VARIABLES = {
    "QUADCAL_API_KEY": "admin-s3cret",
    "QUADCAL_PREDICT_KEY": "predict-s3cret",
    "QUADCAL_WORKER_TOKEN": "worker-s3cret",
    "QUADCAL_ROOT_PATH": "/ml",
    "INCLUDE_MODELS": "1",
}
ADMIN, PREDICT = ({"Authorization": f"Bearer {key}-s3cret"} for key in ("admin", "predict"))
ORIGIN = "https://quadcal.test"
TEXTS = ["I was charged twice", "Where is my parcel?", "I cannot log in", "The app crashes when it starts"]
IMAGES = ("api", "worker")


class Figures(dict):
    @contextmanager
    def timing(self, step):
        print(f"\n{step} ...", end=" ", flush=True)
        start = time.monotonic()
        yield
        self[step] = f"{time.monotonic() - start:.0f} s"
        print(self[step], end=" ", flush=True)


@pytest.fixture(scope="module")
def figures():
    figures = Figures()
    with figures.timing("The whole check"):
        yield figures
    print("", "", *(f"| {name} | {value} |" for name, value in figures.items()), sep="\n")


@pytest.fixture(scope="module")
def folder():
    """Short, because it holds a socket."""
    with tempfile.TemporaryDirectory(prefix="images", dir="/tmp") as name:
        yield Path(name)


@pytest.fixture(scope="module")
def engine(figures, folder):
    with (Compose if has_engine() else Buildah)(VARIABLES, folder) as engine:
        figures["Engine"] = engine.description
        with figures.timing("Preparing"):
            engine.prepare()
        for name in IMAGES:
            with figures.timing(f"Building the {name} image"):
                engine.build(name)
        for name in IMAGES:
            with figures.timing(f"Starting the {name} until it is healthy"):
                start(engine, name)
        engine.start("gateway")
        yield engine


@pytest.fixture(scope="module")
def client(engine, folder):
    """A client of a proxy that ends TLS. It listens on a Unix socket, which crosses network namespaces."""
    key, certificate, socket = folder / "key.pem", folder / "certificate.pem", folder / "tls.sock"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate]
    names = ["-subj", "/CN=quadcal.test", "-addext", "subjectAltName=DNS:quadcal.test"]
    subprocess.run([program("openssl"), *request, *names], check=True, capture_output=True)
    server = f"""server {{
        listen unix:{socket} ssl; ssl_certificate {certificate}; ssl_certificate_key {key}; access_log off;
        location / {{
            proxy_pass http://{engine.gateway_address}; proxy_set_header Host $http_host;
            proxy_read_timeout 600s;
        }}
    }}"""
    trust = ssl.create_default_context(cafile=certificate)
    transport = httpx.HTTPTransport(uds=str(socket), verify=trust, retries=3)
    with (
        started([*engine.in_network, *nginx(server, folder)], None, folder / "tls.log"),
        httpx.Client(base_url=ORIGIN, transport=transport, headers=ADMIN, timeout=600) as client,
    ):
        until(lambda: socket.exists() and client.get("/ml/readyz").is_success)
        yield client


def is_healthy(engine, name):
    kind, *command = engine.health_check(name)
    assert kind == "CMD"
    # The proxy is a closed port on the container's own loopback, and the check must not use it.
    return engine.execute(name, "env", "http_proxy=http://127.0.0.1:9", *command).returncode == 0


def start(engine, name):
    engine.start(name)
    until(lambda: is_healthy(engine, name) or time.sleep(0.5), 300)


def megabytes(engine, name, path):
    return int(engine.execute(name, "du", "-sxm", path).stdout.split()[0])


def finish(client, accepted):
    """The version that a job makes."""
    assert accepted.status_code == 202, accepted.text
    path = accepted.headers["Location"]
    until(lambda: client.get(path).json()["status"] not in ("queued", "running") or time.sleep(0.5), 1800)
    assert client.get(path).json()["status"] == "succeeded", client.get(path).text
    return client.get("/ml/calibrators/tickets").json()


def predict(client, **keys):
    body = {"task_id": "tickets", "inputs": TEXTS, **keys}
    return client.post("/ml/predict", json=body, headers=PREDICT).raise_for_status().json()


@pytest.mark.parametrize("name", IMAGES)
def test_an_image_runs_as_its_own_user(engine, figures, name):
    assert engine.execute(name, "id", "-u").stdout.strip() == "10001"
    assert engine.execute(name, "printenv", "ORT_DISABLE_TELEMETRY").stdout.strip() == "1"
    assert (engine.execute(name, "pip", "show", "torch").returncode == 0) == (name == "worker")
    whole, packages = megabytes(engine, name, "/"), megabytes(engine, name, "/usr/local")
    figures[f"Size of the {name} image"] = f"{whole:,} MB, with {packages:,} MB in /usr/local"
    if name == "worker":
        figures["Size of the models in it"] = f"{megabytes(engine, name, '/included_models'):,} MB"


def test_the_worker_has_no_route_out(engine):
    _, *routes = engine.execute("worker", "cat", "/proc/net/route").stdout.splitlines()
    assert [route for route in routes if route.split()[1] == "00000000"] == []


def test_keys_and_the_prefix_hold_behind_tls(client):
    assert "unauthorized" in problem(
        client.get("/ml/calibrators", headers={"Authorization": "Bearer x"}), 401
    )
    assert "forbidden" in problem(client.get("/ml/calibrators", headers=PREDICT), 403)
    assert "under /ml/" in problem(client.get("/calibrators"), 404)
    for path in ("/ml", "/ml/static/main.js", "/ml/docs", "/ml/calibrators/"):
        response = client.get(path, follow_redirects=True).raise_for_status()
        assert str(response.url).startswith(f"{ORIGIN}/ml/"), path


def test_a_task_is_fitted_and_distilled_and_outlives_the_api(engine, client, figures):
    header, *rows = SAMPLE.read_bytes().splitlines(keepends=True)
    with figures.timing("Fitting auto on 60 tickets"):
        upload = {"files": {"file": b"".join([header, *rows[:60]])}, "headers": ASYNC}
        form = {"task_id": "tickets", "method": "auto"}
        fitted = finish(client, client.post("/ml/calibrators", data=form, **upload))
    assert "encoder_not_loaded" not in str(fitted["warnings"])
    taught = predict(client)
    assert [each["label"] for each in taught["predictions"]] == [
        "billing",
        "shipping",
        "account",
        "technical",
    ]

    for pool in b"".join([header, *rows[60:120]]), SAMPLE.with_name("unlabelled.txt").read_bytes():
        name = "pool.csv" if pool.startswith(header) else "pool.txt"
        client.post("/ml/calibrators/tickets/pool", files={"file": (name, pool)}).raise_for_status()
    with figures.timing("Distilling from about 200 texts"):
        distilled = finish(client, client.post("/ml/calibrators/tickets/distill", json={}, headers=ASYNC))
    assert distilled["student"]["encoder"]["name"] == DEFAULT_STUDENT_ENCODER
    learnt = predict(client, defer=False)
    assert {each["answered_by"] for each in learnt["predictions"]} == {"student"}

    engine.stop("api")
    assert "api_unreachable" in problem(client.get("/ml/healthz"), 503)
    start(engine, "api")
    until(lambda: client.get("/ml/readyz").is_success)
    assert (predict(client, version=1), predict(client, defer=False)) == (taught, learnt)
    assert [name for name in (*IMAGES, "gateway") if "s3cret" in engine.log(name)] == []


def test_every_included_model_loads_with_no_network(engine):
    result = engine.execute("worker", "quadcal", "download")
    assert (result.returncode, result.stdout.count("Downloaded")) == (0, len(PINNED_REVISIONS)), result.stderr
    assert "Retrying" not in engine.log("worker") + result.stderr
