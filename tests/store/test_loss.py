"""Damage to what is stored is an error with a way out, and a deleted task leaves nothing behind."""

import re
import shutil
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

from quadcal.errors import Conflict, Unavailable
from quadcal.jobs.uploads import parse_upload
from quadcal.limits import DEFAULT_LIMITS
from quadcal.registry import pool
from quadcal.registry.history import History
from quadcal.registry.log import NewRow
from quadcal.registry.rows import change_log
from quadcal.service import catalogue, tasks
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from quadcal.task.rows import Batch, Row, in_batch
from tests import data
from tests.calls import evaluate, fit, refit, stored_rows
from tests.servers import problem, running_api

ROWS = data.rows([8, 8])
FIT = {"task_id": "t", "examples": ROWS, "method": "bc"}
SECRET = [Row("", {"text": "private"}, "a")]


@pytest.fixture
def service(tmp_path):
    fit(service := Service(FolderStore(tmp_path), None), **FIT)
    return service


def everything(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_damaged_feedback_of_an_earlier_format_names_its_file_and_the_request_that_discards_it(tmp_path):
    damage = [
        lambda content: b"",
        lambda content: content[:-9],
        lambda content: content[:-1],
        lambda content: bytes(len(content)),
        lambda content: b"[]\n",
        lambda content: content.replace(b'"label"', b'"lobel"'),
        lambda content: content.replace(b"feedback", b"feedbock"),
    ]
    for number, change in enumerate(damage):
        shutil.unpack_archive(
            Path(__file__).parents[1] / "registry/format-5.zip", root := tmp_path / str(number)
        )
        [file] = (folder := root / "chosen/feedback").glob("*.random.jsonl")
        (folder / ".DS_Store").write_bytes(b"\0")
        file.write_bytes(change(file.read_bytes()))
        with running_api(root) as api:
            for response in (
                api.get("/calibrators/chosen/feedback"),
                api.get("/calibrators/chosen/feedback/rows"),
                api.post("/calibrators/chosen/refit", json={"feedback": True}),
                api.delete(f"/calibrators/chosen/feedback/rows/{file.name[:20]}-0"),
            ):
                assert f"chosen/feedback/{file.name}" in (message := problem(response, 409))
            assert api.delete(path := re.search(r"DELETE (\S+)\.$", message)[1]).status_code == 204
            assert api.get("/calibrators/chosen/feedback").json()["received"] == 4
            assert "unknown_row" in problem(api.delete(path), 404)


def test_feedback_is_never_seen_half_written(service, monkeypatch):
    def half(path, content):
        path.write_bytes(content[:9])
        assert History(service.store, "t").log().listed("feedback") == []
        raise KeyboardInterrupt

    assert stored_rows(service.store, "t", "feedback") == []
    monkeypatch.setattr("quadcal.store.folder._write", half)
    with pytest.raises(KeyboardInterrupt):
        fill(service.store, "t", 0)
    assert stored_rows(service.store, "t", "feedback") == []


@pytest.mark.parametrize("lost", [True, False])
def test_a_damaged_rollback_is_not_undone_and_setting_it_again_mends_it(service, tmp_path, lost):
    refit(service, method="lda")
    refit(service, draft=True)
    tasks.activate(service, "t", 1)
    record = tmp_path / "t/active-1/manifest.json"
    record.unlink() if lost else record.write_text("{")
    with pytest.raises(Conflict, match=r"t/active-1/manifest\.json.* PUT /calibrators/t/active"):
        catalogue.describe(service, "t")
    tasks.activate(service, "t", 1)
    assert [each.active for each in catalogue.list_versions(service, "t", 0, 9).items] == [True, False, False]


def test_damaged_examples_are_not_taken_for_erased_ones(service, tmp_path):
    (file := tmp_path / "t/1/examples.jsonl").write_bytes(file.read_bytes()[:-9])
    with pytest.raises(Conflict, match=r"examples\.jsonl of version 1"):
        evaluate(service, ROWS)
    file.unlink()
    assert evaluate(service, ROWS).report.n_rows == len(ROWS)


@pytest.mark.parametrize("content", [b"", b'{"request": {"exa', b"[]", b"{}"])
def test_a_damaged_upload_is_to_be_sent_again(content):
    with pytest.raises(Unavailable, match=r"_jobs/t~1, was damaged.* Send it again"):
        parse_upload(content, SimpleNamespace(task_id="t", id="1", operation="fit"))


def fill(store, task_id, versions):
    for _ in range(versions):
        store.add(task_id, {"manifest.json": b"{}", "examples.jsonl": b"private"})
    feedback = in_batch(SECRET, Batch(Batch.new_id(), "feedback", {"a": ("a",)}, listed=True))
    texts, rows = pool.as_addition(SECRET, Batch.new_id()), list(map(NewRow.of, feedback))
    change_log(History(store, task_id), lambda log: pool.with_texts(log.plus(rows), texts, DEFAULT_LIMITS))


def sizes(store, task_id):
    return tuple(len(stored_rows(store, task_id, route)) for route in ("feedback", "pool"))


def test_deleting_the_last_version_deletes_the_task(tmp_path):
    with running_api(tmp_path) as api:
        for _ in range(2):
            api.post("/calibrators", json=FIT | {"activate": False})
        fill(store := FolderStore(tmp_path), "t", 0)
        store.put_upload("t", "1", b"private")
        assert api.delete("/calibrators/t/versions/1").status_code == 204
        assert sizes(store, "t") == (1, 1)
        assert api.delete("/calibrators/t/versions/2").status_code == 204
        assert (everything(tmp_path / "t"), store.uploads()) == ({"dropped-1", "deleted-2"}, [])
        assert api.post("/calibrators", json=FIT).json()["version"] == 3
        assert api.get("/calibrators/t/feedback").json()["received"] == 0
        assert api.get("/calibrators/t/pool").json()["size"] == 0


@pytest.mark.parametrize("cleaned", [True, False])
def test_a_kill_at_any_write_leaves_the_task_whole_or_nothing_to_inherit(tmp_path, cleaned):
    def dying(writes):
        killed, left = FolderStore(tmp_path), iter(range(writes))
        killed._put = lambda *given: (next(left), store._put(*given))
        killed._erase = lambda *given: (next(left), store._erase(*given))
        return killed

    store = FolderStore(tmp_path)
    for writes in count():
        fill(store, task := f"t{writes}", 2)
        try:
            (killed := dying(writes)).remove(task, 2)
            killed.remove(task, 1)
            break
        except StopIteration:
            pass
        if cleaned:
            store.finish_delete(task)
            kept = [n for n in (1, 2) if store.read(task, n, "examples.jsonl")]
            assert kept == store.versions(task)
        whole = bool(store.versions(task))
        store.add(task, {"manifest.json": b"{}"})
        assert sizes(store, task) == (whole, whole)
    assert writes > 5


def test_texts_whose_versions_were_all_removed_one_by_one_are_erased(tmp_path):
    fill(store := FolderStore(tmp_path), "t", 1)
    (tmp_path / "t/dropped-1").touch()
    store.remove_earlier("t", 1)
    assert store.finish_delete("t")
    assert everything(tmp_path) == {"t/dropped-1", "t/deleted-1"}
