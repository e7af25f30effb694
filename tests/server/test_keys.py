"""Keys from a file, each of which has a name, a role and its tasks."""

import json
import logging
import re

import pytest

from quadcal.errors import InvalidInput
from quadcal.server.access import Access
from quadcal.server.keys import Keys
from quadcal.settings import ServerSettings
from tests import data
from tests.servers import ASYNC, bearer, ended, problem, running_api
from tests.tiny import TICKETS

ROLES = "admin", "label", "predict", "metrics"
KEYS = [{"name": f"billing {role}", "key": role, "role": role, "tasks": ["billing-*"]} for role in ROLES]
KEYS += [{"name": "other", "key": "other", "role": "label"}]
FIT = {"examples": data.rows([5, 5]), "method": "bc"}
PUBLIC = {"get /healthz", "get /readyz"}
# A route that is not listed here is for admins alone.
ALLOWED = {
    "label": {
        "get /key",
        "get /models/{task_id}",
        "post /calibrators/{task_id}/to-label",
        "post /calibrators/{task_id}/feedback",
        "delete /calibrators/{task_id}/feedback/rows/{row}",
    },
    "predict": {"post /predict", "get /models/{task_id}", "post /models/{task_id}"}
    | {"post /v1/systemone", "get /v1/models"},
    "metrics": {"get /metrics"},
}
# Each of these names no task in its path, so a test below shows that it hides the tasks of others.
CHECKED_BY_HAND = {
    *(
        "get /calibrators",
        "post /calibrators",
        "post /predict",
        "post /v1/systemone",
        "get /metrics",
        "get /key",
    ),
    *("get /jobs", "get /jobs/{job_id}", "delete /jobs/{job_id}"),
}
WITHOUT_TASKS = {"post /files", "post /score", "get /methods", "get /v1/models"}


@pytest.fixture(scope="module")
def api(tmp_path_factory, scorer):
    (file := tmp_path_factory.mktemp("keys") / "keys.json").write_text(json.dumps(KEYS))
    access = Access.from_settings(ServerSettings(), "root", None, file)
    with running_api(tmp_path_factory.mktemp("store"), scorer, access=access) as api:
        api.headers.update(bearer("root"))
        for task_id in ("billing-eu", "secret"):
            body = {"task_id": task_id, "examples": TICKETS[:12], "method": "bc"}
            api.post("/calibrators", json=body).raise_for_status()
            api.post("/predict", json={"task_id": task_id, "inputs": ["Hello"]}).raise_for_status()
        paths = api.get("/openapi.json").json()["paths"]
        api.routes = {f"{method} {path}" for path, methods in paths.items() for method in methods} - PUBLIC
        yield api


def call(api, route, key, task_id):
    method, path = route.split()
    path = re.sub(r"\{\w+\}", "1", path.replace("{task_id}", task_id))
    return api.request(method, path, headers=bearer(key))


@pytest.mark.parametrize("role", ROLES)
def test_each_role_has_only_its_own_routes(api, role):
    allowed = {route for route in api.routes if call(api, route, role, "billing-none").status_code != 403}
    assert allowed == ALLOWED.get(role, api.routes)


@pytest.mark.parametrize("role", ROLES)
def test_on_every_route_the_task_of_another_team_looks_like_none_at_all(api, role):
    of_task = {route for route in api.routes if "{task_id}" in route}
    assert api.routes - of_task == CHECKED_BY_HAND | WITHOUT_TASKS
    for route in of_task:
        hidden, missing = (call(api, route, role, task_id) for task_id in ("secret", "absent"))
        assert hidden.status_code == missing.status_code, route
        assert hidden.status_code in (403, 404), route
        said = [problem(own, own.status_code) for own in (hidden, missing)]
        assert said[0].replace("secret", "absent") == said[1]
    assert api.get("/calibrators/secret").json()["version"] == 1


def test_lists_and_metrics_leave_out_other_tasks(api):
    for path in ("/calibrators", "/jobs", "/key"):
        assert "secret" in api.get(path).text
        text = api.get(path, headers=bearer("admin")).text
        assert ("billing-eu" in text, "secret" in text) == (True, False), path
    assert api.get("/jobs?task_id=secret", headers=bearer("admin")).json()["items"] == []
    for key, tasks in (("metrics", {"billing-eu"}), ("root", {"billing-eu", "secret"})):
        text = api.get("/metrics", headers=bearer(key)).text
        assert set(re.findall('task="(billing-eu|secret)"', text)) == tasks
        assert "quadcal_requests_total" in text


def test_a_task_or_a_job_that_a_body_or_an_id_names_is_hidden_too(api):
    [job] = api.get("/jobs?task_id=secret").json()["items"]
    for method in ("GET", "DELETE"):
        assert "unknown_job" in problem(
            api.request(method, f"/jobs/{job['id']}", headers=bearer("admin")), 404
        )
    asked = api.post("/predict", json={"task_id": "secret", "inputs": ["Hi"]}, headers=bearer("predict"))
    assert "unknown_task" in problem(asked, 404)
    labels = dict.fromkeys(api.get("/models/secret").json()["labels"])
    body = {
        "state": "Hi",
        "questions": {own: {"type": "choice", "criteria": labels} for own in ("secret", "billing-eu")},
    }
    answers = api.post("/v1/systemone", json=body, headers=bearer("predict")).json()["answers"]
    assert [own.get("source") == "task" for own in answers.values()] == [False, True]


def test_a_fit_stays_among_the_keys_own_names(api):
    for task_id in ("secret", "absent"):
        refused = api.post("/calibrators", json=FIT | {"task_id": task_id}, headers=bearer("admin"))
        assert "billing-*" in problem(refused, 403)
    made = api.post("/calibrators", json=FIT, headers=bearer("admin")).json()
    assert (made["task_id"][:8], made["by"]) == ("billing-", "billing admin")


def test_an_idempotency_key_belongs_to_one_key(api):
    jobs = [
        ended(api, api.post("/calibrators", json=FIT, headers=ASYNC | bearer(key) | {"Idempotency-Key": "1"}))
        for key in ("root", "admin", "admin")
    ]
    assert jobs[0]["id"] != jobs[1]["id"] == jobs[2]["id"]


def test_a_labeller_takes_back_only_their_own_labels(api, quadcal):
    path = "/calibrators/billing-eu"
    api.post(f"{path}/pool", json={"inputs": ["One", "Two", "Three"]})
    remote = "--url", api.base_url, "--api-key", "label"
    assert "saved" in quadcal("label", "billing-eu", *remote, given="1\n<\n1\n-\n.\n")
    rows = api.get(f"{path}/feedback/rows").json()["items"]
    assert [row["by"] for row in rows] == ["billing label"] * 2
    assert api.post(f"{path}/to-label", json={}, headers=bearer("label")).json()["n_left"] == 1
    statuses = [
        api.delete(f"{path}/feedback/rows/{rows[0]['row']}", headers=bearer(key))
        for key in ("other", "label")
    ]
    assert [own.status_code for own in statuses] == [404, 204]


BROKEN = [
    b"",
    b'[{"name": "a", "key": "hunter2", "role": "adm',
    b'{"hunter2": "admin"}',
    b'[{"hunter2": "admin"}]',
    b'[{"name": "a", "key": "hunter2", "role": "owner"}]',
    b'[{"name": "a", "key": "hunter2", "role": "admin", "task": ["x"]}]',
    b'[{"name": "a", "key": "hunter2", "role": "admin", "tasks": "x"}]',
    b'[{"name": "a", "key": "hunter2", "role": "admin", "tasks": null}]',
    b'[{"name": "a", "key": "hunter2", "role": "admin", "tasks": ["Billing-*"]}]',
    b'[{"name": "a", "key": "hunter2 x", "role": "admin"}]',
    b'[{"name": "a", "key": "hunter2", "role": "admin"}, {"name": "b", "key": "hunter2", "role": "label"}]',
    b"[" * 100_000,
    b" " * 2**20 + b"[]",
    None,
]


@pytest.mark.parametrize("content", BROKEN, ids=range(len(BROKEN)))
def test_a_broken_file_changes_nothing_and_is_logged_once_without_a_key(tmp_path, caplog, content):
    (file := tmp_path / "keys.json").write_text(json.dumps(KEYS))
    keys = Keys(file=file)
    file.unlink() if content is None else file.write_bytes(content)
    with caplog.at_level(logging.ERROR, "quadcal"):
        assert (keys.holder("label").role, keys.holder("hunter2")) == ("label", None)
    [record] = caplog.records
    assert "hunter2" not in record.fields["cause"]
    with pytest.raises(InvalidInput):
        Keys(file=file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_change_applies_at_once_and_an_empty_list_lets_nobody_in(tmp_path, encoding):
    (file := tmp_path / "keys.json").write_text(json.dumps(KEYS))
    with running_api(
        tmp_path / "store", access=Access.from_settings(ServerSettings(), None, None, file)
    ) as api:
        file.write_text(json.dumps([KEYS[0] | {"key": "newer"}]), encoding)
        assert [api.get("/key", headers=bearer(key)).status_code for key in ("admin", "newer")] == [401, 200]
        file.write_text("[]")
        assert [api.get("/key", headers=own).status_code for own in ({}, bearer("newer"))] == [401, 401]
