"""The record of who changed a task, and what each version says of its origin."""

import shutil

import pytest

from quadcal.client import Client
from quadcal.errors import InvalidInput, NotFound, Unavailable
from quadcal.server.access import Access
from quadcal.settings import ServerSettings
from quadcal.store.folder import FolderStore
from tests import data
from tests.calls import TEMPLATE, copies
from tests.servers import running_api
from tests.tiny import TICKETS

SECRET = {"text": "My name is Swordfish", "label": "billing", "id": "customer-7"}


@pytest.fixture
def api(tmp_path, scorer):
    (file := tmp_path / "keys.json").write_text('[{"name": "release", "key": "k", "role": "admin"}]')
    with running_api(
        tmp_path / "store", scorer, access=Access.from_settings(ServerSettings(), "root", None, file)
    ) as api:
        yield api


@pytest.fixture
def client(api):
    with Client(str(api.base_url), "k") as client:
        yield client


def test_every_change_is_recorded_without_texts_and_outlives_the_task(api, client, tmp_path):
    note = "Why? a&b=c #1 ü"
    client.fit([*TICKETS[:23], SECRET], task_id="t", prompt=TEMPLATE, method="bc", note=note)
    client.refit("t", method="cc", activate=False)
    with Client(str(api.base_url), "root") as other:
        other.activate("t", 2)
    client.import_version("t", client.export_version("t", 1))
    client.set_logging("t", 0, 7)
    client.erase("t", ids="customer-7", texts=SECRET["text"], note="A request")
    client.prune("t", 2)
    client.delete("t")
    events = client.events("t")
    assert [(own["action"], own["by"], own["version"], own["note"], own["details"]) for own in events] == [
        ("fit", "release", 1, note, {"parent": None, "active": True, "draft": False}),
        ("refit", "release", 2, None, {"parent": 1, "active": False, "draft": False}),
        ("activate", "admin", 2, None, {"previous": 1}),
        ("import", "release", 3, None, {"parent": None, "active": True, "draft": False}),
        ("logging", "release", None, None, {"share": 0, "days": 7}),
        ("erase", "release", None, "A request", {"rows": 1, "removed_versions": []}),
        ("delete_version", "release", None, None, {"versions": [1]}),
        ("delete", "release", None, None, {"versions": [2, 3]}),
    ]
    assert sorted(own["at"] for own in events) == [own["at"] for own in events]
    assert [copies(tmp_path / "store/_events", own) for own in ("wordfish", "customer-7", "billing")] == [
        0
    ] * 3
    headers = {"Authorization": "Bearer k"}
    first = api.get("/calibrators/t/events?limit=5", headers=headers).json()
    rest = api.get(f"/calibrators/t/events?cursor={first['next']}", headers=headers).json()
    assert (first["items"] + rest["items"], rest["next"]) == (events, None)


def test_a_version_says_what_changed(client):
    first = client.fit(data.rows([8, 8, 8, 8]), task_id="t", method="quadcal")
    assert (first["by"], first["parent"], first["changes"]) == ("release", None, [])
    second = client.refit("t", relabel={"a": "x", "b": "x", "c": "y"}, method="lda")
    assert (second["parent"], second["changes"]) == (
        1,
        [
            "Merged the labels 'a', 'b' into 'x'.",
            "Renamed the label 'c' to 'y'.",
            "Its method is lda instead of quadcal.",
        ],
    )
    third = client.fit(data.rows([8, 8], names="dz"), task_id="t", method="lda")
    assert third["changes"] == [
        "Added the label 'z'.",
        "Removed the labels 'x', 'y'.",
        "It has 16 examples instead of 32.",
    ]


def test_what_fails_is_not_recorded(client):
    with pytest.raises(NotFound):
        client.events("t")
    with pytest.raises(NotFound):
        client.delete("t")
    client.fit(data.rows([5, 5]), task_id="t", method="bc")
    with pytest.raises(NotFound):
        client.activate("t", 7)
    with pytest.raises(InvalidInput, match="500"):
        client.delete("t", note="x" * 501)
    assert [own["action"] for own in client.events("t")] == ["fit"]


def test_a_version_stands_in_for_its_lost_event_and_a_full_disk_can_still_be_cleared(
    client, tmp_path, monkeypatch, caplog
):
    def refuse(*_):
        raise Unavailable("store_failed", "The disk is full.")

    client.fit(data.rows([5, 5]), task_id="t", method="bc")
    events = client.events("t")
    shutil.rmtree(tmp_path / "store/_events")
    assert client.events("t") == events
    monkeypatch.setattr(FolderStore, "_move_in", refuse)
    client.delete("t")
    [logged] = (own.fields for own in caplog.records if own.message == "A change was not recorded")
    assert (client.calibrators(), logged["by"], logged["action"]) == ([], "release", "delete")
