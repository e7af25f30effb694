"""Keys, and what a keyless server lets a browser do."""

import re

import pytest
from starlette.datastructures import Headers

from quadcal.errors import Forbidden, InvalidInput
from quadcal.server.access import Access
from quadcal.settings import ServerSettings
from tests import data
from tests.servers import bearer, problem, running_api

FIT = {"task_id": "t", "examples": data.rows([5, 5]), "method": "bc"}
PREDICT = {"task_id": "t", "inputs": data.rows([1, 1])}


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    access = Access.from_settings(ServerSettings(metrics_key="watch"), "old, new", "app")
    with running_api(tmp_path_factory.mktemp("store"), access=access) as client:
        client.post("/calibrators", json=FIT, headers=bearer("old")).raise_for_status()
        yield client


def test_every_route_but_the_probes_needs_the_right_key(locked):
    document = locked.get("/openapi.json").json()
    assert document["security"] == [{"key": []}]
    for template, operations in document["paths"].items():
        for method in operations:
            path = re.sub(r"\{\w+\}", "1", template)
            if path in ("/healthz", "/readyz"):
                assert locked.get(path).status_code == 200
                continue
            refused = locked.request(method, path)
            assert ("needs a key" in problem(refused, 401), refused.headers["WWW-Authenticate"]) == (
                True,
                "Bearer",
            )
            for key, own in (("app", ("/predict", "/models/", "/v1/")), ("watch", "/metrics")):
                forbidden = locked.request(method, path, headers=bearer(key)).status_code == 403
                assert forbidden == (not path.startswith(own)), (key, path)
            assert locked.request(method, path, headers=bearer("new")).status_code not in (401, 403)


@pytest.mark.parametrize(
    "value", [b"Bearer", b"Bearer ol", b"Bearer old, new", b"Basic old", b"old", b"Bearer \xff"]
)
def test_a_wrong_key_is_a_401(locked, value):
    assert "unauthorized" in problem(
        locked.post("/predict", json=PREDICT, headers={"Authorization": value}), 401
    )


def test_with_a_key_any_host_and_origin_will_do(locked):
    headers = {"Authorization": "bearer app", "Host": "ml.example.com", "Origin": "https://app.example.com"}
    assert locked.post("/predict", json=PREDICT, headers=headers).status_code == 200
    assert locked.get("/docs").status_code == 200


@pytest.mark.parametrize(
    "keys", [(" ", None), ("a,", None), ("two words", None), ("é", None), ("same", "same")]
)
def test_a_key_that_could_never_work_is_refused_at_the_start(keys):
    with pytest.raises(InvalidInput):
        Access.from_settings(ServerSettings(), *keys)


def test_a_metrics_key_alone_is_refused():
    with pytest.raises(InvalidInput, match="alone"):
        Access.from_settings(ServerSettings(metrics_key="watch"), None)


def test_another_sites_page_cannot_drive_a_keyless_server(tmp_path):
    with running_api(tmp_path) as client:
        form = {"files": {"file": b"text,label\na,x\nb,y\n"}}
        for headers in (
            {"Origin": "https://other.example"},
            {"Origin": "null"},
            {"Origin": "http://127.0.0.1:1"},
            {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": "navigate"},
        ):
            assert "cross_site_request" in problem(client.post("/calibrators", headers=headers, **form), 403)
        assert "--allowed-hosts" in problem(
            client.get("/calibrators", headers={"Host": "other.example"}), 403
        )
        asked = client.options(
            "/predict", headers={"Origin": "https://other.example", "Access-Control-Request-Method": "POST"}
        )
        assert "Access-Control-Allow-Origin" not in asked.headers
        assert client.get("/calibrators").json()["items"] == []
        for headers in (
            {},
            {"Origin": str(client.base_url).rstrip("/")},
            {"Host": "localhost:80"},
            {"Host": "[::1]"},
        ):
            assert client.post("/calibrators", json=FIT, headers=headers).status_code == 201


@pytest.mark.parametrize(
    ("settings", "browser", "allowed"),
    [
        ({}, False, False),
        ({"host": "0.0.0.0"}, False, True),
        ({"host": "0.0.0.0"}, True, False),
        ({"host": "0.0.0.0", "allowed_hosts": "localhost"}, False, False),
        ({"allowed_hosts": "a.example, ML.example.com"}, True, True),
        ({"allowed_hosts": "*"}, True, True),
    ],
)
def test_which_public_names_a_keyless_server_answers_to(settings, browser, allowed):
    headers = Headers({"host": "ml.example.com:8000", "user-agent": "Mozilla/5.0" if browser else "curl"})
    try:
        Access.from_settings(ServerSettings(**settings), None).check("GET", "/calibrators", headers)
    except Forbidden:
        assert not allowed
    else:
        assert allowed


def test_no_request_can_name_a_model_a_path_or_a_url(api):
    for key in ("model", "revision", "store", "path", "url", "worker_url"):
        assert "unknown key" in problem(api.post("/calibrators", json=FIT | {key: "x"}), 422)
        assert "unknown key" in problem(
            api.post("/calibrators", json=FIT | {"method": "auto", "options": {key: "x"}}), 422
        )
    for path in ("/calibrators/%2e%2e/evaluate", "/calibrators/_jobs/evaluate"):
        assert "task_id" in problem(api.post(path, files={"file": b"text,label\na,b\n"}), 422)
