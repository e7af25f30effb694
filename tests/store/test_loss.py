"""Damage to what is stored is an error with a way out, and a deleted task leaves nothing behind."""

import re
from itertools import count
from types import SimpleNamespace

import pytest

from quadcal.errors import Conflict, Unavailable
from quadcal.jobs.uploads import read_upload
from quadcal.limits import DEFAULT_LIMITS
from quadcal.registry import pool
from quadcal.registry.feedback import read_feedback, write_feedback
from quadcal.service import tasks
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from quadcal.task.rows import Row
from tests import data
from tests.calls import evaluate, fit, refit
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


def test_damaged_feedback_names_its_file_and_the_request_that_discards_it(tmp_path):
    damage = [
        lambda content: b"",
        lambda content: content[:-9],
        lambda content: content[:-1],
        lambda content: bytes(len(content)),
        lambda content: b"[]\n",
        lambda content: content.replace(b'"label"', b'"lobel"'),
        lambda content: content.replace(b"feedback", b"feedbock"),
    ]
    with running_api(tmp_path) as api:
        api.post("/calibrators", json=FIT)
        api.post("/calibrators/t/feedback", json={"examples": ROWS[:2]})
        [sound] = (folder := tmp_path / "t/feedback").iterdir()
        (folder / ".DS_Store").write_bytes(b"\0")
        for change in damage:
            api.post("/calibrators/t/feedback", json={"examples": ROWS[2:5], "sampling": "random"})
            [file] = folder.glob("*.random.jsonl")
            file.write_bytes(change(file.read_bytes()))
            for response in (
                api.get("/calibrators/t/feedback"),
                api.get("/calibrators/t/feedback/rows"),
                api.post("/calibrators/t/refit", json={"feedback": True}),
                api.delete(f"/calibrators/t/feedback/rows/{file.name[:20]}-0"),
            ):
                assert f"t/feedback/{file.name}" in (message := problem(response, 409))
            assert api.delete(re.search(r"DELETE (\S+)\.$", message)[1]).status_code == 204
            assert api.get("/calibrators/t/feedback").json()["received"] == 2
        assert "unknown_row" in problem(api.delete(f"/calibrators/t/feedback/rows/{sound.stem}"), 404)


def test_feedback_is_never_seen_half_written(service, monkeypatch):
    def half(path, content):
        path.write_bytes(content[:9])
        assert read_feedback(service.store, "t") == []
        raise KeyboardInterrupt

    monkeypatch.setattr("quadcal.store.folder._write", half)
    with pytest.raises(KeyboardInterrupt):
        write_feedback(service.store, "t", SECRET, "random")
    assert read_feedback(service.store, "t") == []


@pytest.mark.parametrize("pattern", ["state-*/pool.jsonl", "rows-*/*.jsonl", "rows-*/*.digests"])
def test_a_damaged_file_of_the_pool_is_named(service, tmp_path, monkeypatch, pattern):
    monkeypatch.setattr(pool, "_PART_ROWS", 2)
    rows = [Row("", {"text": str(n)}) for n in range(4)]
    pool.add_to_pool(service.store, "t", rows[:3], DEFAULT_LIMITS)
    file = min((tmp_path / "t/pool-0").glob(pattern))
    file.write_bytes(bytes(1) + file.read_bytes()[1:])
    with pytest.raises(Conflict, match=f"{file.relative_to(tmp_path)} .* DELETE /calibrators/t/pool"):
        pool.add_to_pool(service.store, "t", rows[len(pool.read_pool(service.store, "t")) :], DEFAULT_LIMITS)
    pool.clear_pool(service.store, "t")
    assert pool.add_to_pool(service.store, "t", rows, DEFAULT_LIMITS) == (4, 4)


@pytest.mark.parametrize("lost", [True, False])
def test_a_damaged_rollback_is_not_undone_and_setting_it_again_mends_it(service, tmp_path, lost):
    refit(service, method="lda")
    refit(service, draft=True)
    tasks.activate(service, "t", 1)
    record = tmp_path / "t/active-1/manifest.json"
    record.unlink() if lost else record.write_text("{")
    with pytest.raises(Conflict, match=r"t/active-1/manifest\.json.* PUT /calibrators/t/active"):
        tasks.describe(service, "t")
    tasks.activate(service, "t", 1)
    assert [each.active for each in tasks.list_versions(service, "t", 0, 9).items] == [True, False, False]


def test_damaged_examples_are_not_taken_for_erased_ones(service, tmp_path):
    (file := tmp_path / "t/1/examples.jsonl").write_bytes(file.read_bytes()[:-9])
    with pytest.raises(Conflict, match=r"examples\.jsonl of version 1"):
        evaluate(service, ROWS)
    file.unlink()
    assert evaluate(service, ROWS).report.n_rows == len(ROWS)


@pytest.mark.parametrize("content", [b"", b'{"request": {"exa', b"[]", b"{}"])
def test_a_damaged_upload_is_to_be_sent_again(service, content):
    service.store.put_upload("t", "1", content)
    with pytest.raises(Unavailable, match=r"_jobs/t~1, was damaged.* Send it again"):
        read_upload(service.store, SimpleNamespace(task_id="t", id="1", operation="fit"))


def fill(store, task_id, versions):
    for _ in range(versions):
        store.add(task_id, {"manifest.json": b"{}", "examples.jsonl": b"private"})
    write_feedback(store, task_id, SECRET, "random")
    pool.add_to_pool(store, task_id, SECRET, DEFAULT_LIMITS)


def test_deleting_the_last_version_deletes_the_task(tmp_path):
    with running_api(tmp_path) as api:
        for _ in range(2):
            api.post("/calibrators", json=FIT | {"activate": False})
        fill(store := FolderStore(tmp_path), "t", 0)
        store.put_upload("t", "1", b"private")
        assert api.delete("/calibrators/t/versions/1").status_code == 204
        assert (len(read_feedback(store, "t")), pool.pool_size(store, "t")) == (1, 1)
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
        assert (len(read_feedback(store, task)), pool.pool_size(store, task)) == (whole, whole)
    assert writes > 5


def test_texts_whose_versions_were_all_removed_one_by_one_are_erased(tmp_path):
    fill(store := FolderStore(tmp_path), "t", 1)
    (tmp_path / "t/dropped-1").touch()
    store.remove_earlier("t", 1)
    assert store.finish_delete("t")
    assert everything(tmp_path) == {"t/dropped-1", "t/deleted-1"}
