"""A task's pool of unlabelled texts, on a local store."""

import io
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest

from quadcal.errors import Busy, Conflict, InvalidInput, NotFound
from quadcal.limits import DEFAULT_LIMITS, Limits
from quadcal.registry import pool
from quadcal.schemas.requests import FeedbackRequest, PoolRequest, SuggestRequest
from quadcal.service import tasks
from quadcal.service.feedback import add_feedback
from quadcal.service.pool import add_inputs, clear_pool, list_pool
from quadcal.service.service import Service
from quadcal.service.suggest import suggest_inputs
from quadcal.store.folder import FolderStore
from quadcal.task.rows import Row
from tests import data
from tests.calls import TEMPLATE, fit, warnings

VERSION = {"manifest.json": b"{}"}
ANSWERS = {"aa": np.array([0.25, 0.75]), "bb": np.array([1.0, 0.0])}


@pytest.fixture(autouse=True)
def small_parts_and_no_turns(monkeypatch):
    """Without the locks, the threads of one process race as replicas do."""
    monkeypatch.setattr(pool, "_LOCKS", [nullcontext()])
    monkeypatch.setattr(pool, "_PART_ROWS", 4)
    monkeypatch.setattr("os.fsync", lambda _: None)


@pytest.fixture
def store(tmp_path):
    store = FolderStore(tmp_path)
    store.add("t", VERSION)
    return store


@pytest.fixture
def service(service):
    fit(service, labels=["billing", "shipping"], prompt=TEMPLATE, method="none")
    return service


def secrets(start, stop):
    return [f"secret {number}" for number in range(start, stop)]


def add(store, texts, limits=DEFAULT_LIMITS):
    return pool.add_to_pool(store, "t", [Row("", {"text": text}) for text in texts], limits)


def texts(store):
    return [row.fields["text"] for row in pool.read_pool(store, "t")]


def stored(store):
    """The number of times that the files of the store hold one of the texts, and their files of answers."""
    files = [path for path in store.root.rglob("*") if path.is_file()]
    return sum(path.read_bytes().count(b"secret") + (path.parent.name == "answers") for path in files)


def interrupt(monkeypatch, store, method, by):
    """Run `by` on another replica, just before the store's next call of the method."""

    def once(*arguments):
        monkeypatch.setattr(store, method, original)
        by(FolderStore(store.root))
        return original(*arguments)

    original = getattr(store, method)
    monkeypatch.setattr(store, method, once)


def replace_task(store):
    store.delete("t")
    store.add("t", VERSION)


def test_texts_are_kept_once_as_the_model_reads_them_and_without_labels(service):
    inputs = ["caf\u00e9\r\nbar", " cafe\u0301\nbar ", "CAF\u00c9\nbar", " "]
    inputs += [{"text": "x", "id": 7, "label": ["a", "b"], "email": "secret"}]
    receipt = add_inputs(service, "t", PoolRequest(inputs=inputs))
    assert (receipt.accepted, receipt.duplicates, receipt.size) == (3, 1, 3)
    assert "inputs[3]" in warnings(receipt)["blank_rows"]
    assert add_inputs(service, "t", PoolRequest(inputs=["x", "y"])).accepted == 1
    assert texts(service.store) == ["caf\u00e9\nbar", "CAF\u00c9\nbar", "x", "y"]
    assert (pool.read_pool(service.store, "t")[2].id, stored(service.store)) == (7, 0)


def test_rows_and_tasks_with_no_text_are_refused(service):
    with pytest.raises(InvalidInput, match=r"inputs\[1\] lacks 'text'"):
        add_inputs(service, "t", PoolRequest(inputs=["a", {"log_probs": {"billing": -1}}]))
    fit(service, task_id="scores", examples=data.rows([2, 2]), method="none")
    with pytest.raises(InvalidInput, match="has no pool"):
        add_inputs(service, "scores", PoolRequest(inputs=["a"]))
    assert pool.pool_size(service.store, "t") == 0


def test_pages_cover_the_pool_and_read_only_their_own_parts(service, monkeypatch):
    for start, stop in ((0, 3), (2, 30), (28, 32)):
        add(service.store, secrets(start, stop))
    seen, cursor = [], "0"
    while cursor:
        page = list_pool(service, "t", int(cursor), 5)
        seen, cursor = seen + [(row.index, row.fields["text"]) for row in page.items], page.next
    assert (seen, page.size, stored(service.store)) == (list(enumerate(secrets(0, 32))), 32, 32)
    paths, get = [], service.store._get
    monkeypatch.setattr(service.store, "_get", lambda path: paths.append(path) or get(path))
    assert (pool.pool_size(service.store, "t"), len(paths)) == (32, 1)
    assert (len(list_pool(service, "t", 8, 2).items), len(paths)) == (2, 3)
    assert list_pool(service, "t", 10**30, 5).items == []


def test_a_page_of_long_texts_ends_early(service):
    add(service.store, [letter * 400_000 for letter in "abc"])
    page = list_pool(Service(service.store, None, Limits(max_answer_mb=1)), "t", 0, 100)
    assert (len(page.items), page.next) == (2, "2")


@pytest.mark.parametrize(
    ("limits", "more", "flag"),
    [(Limits(max_pool_rows=6), secrets(5, 7), "rows"), (Limits(max_pool_mb=1), ["x" * 2**20], "mb")],
)
def test_a_request_over_a_limit_adds_nothing(store, limits, more, flag):
    add(store, secrets(0, 5), limits)
    with pytest.raises(InvalidInput, match=f"--max-pool-{flag}"):
        add(store, more, limits)
    assert add(store, secrets(0, 6), limits) == (1, 6)


@pytest.mark.parametrize("changes", [1, 3])
def test_a_slow_writer_loses_nothing_and_repeats_nothing(store, monkeypatch, changes):
    """After three changes the number that the writer wants has been erased, so it is free again."""
    add(store, secrets(0, 2))
    interrupt(
        monkeypatch, store, "_put_new", lambda other: [add(other, secrets(n, n + 3)) for n in range(changes)]
    )
    assert add(store, secrets(2, 12)) == (10 - changes, 12)
    assert (texts(store), stored(store)) == (secrets(0, 12), 12)


@pytest.mark.parametrize("stop", [4, 12])
def test_a_slow_writer_does_not_count_rows_that_others_added(store, monkeypatch, stop):
    add(store, secrets(0, 2))
    batches = [secrets(20, 21), secrets(2, stop), secrets(21, 22)]
    interrupt(monkeypatch, store, "_put_new", lambda other: [add(other, each) for each in batches])
    assert add(store, secrets(2, stop)) == (0, stop + 2)


def test_the_limit_holds_in_a_race(store, monkeypatch):
    interrupt(monkeypatch, store, "_put_new", lambda other: add(other, secrets(0, 5)))
    with pytest.raises(InvalidInput, match="would hold 10 rows"):
        add(store, secrets(5, 10), Limits(max_pool_rows=9))
    assert stored(store) == 5


def test_a_writer_that_always_loses_gives_up_and_leaves_nothing(store, monkeypatch):
    monkeypatch.setattr(pool, "_ATTEMPTS", 2)
    monkeypatch.setattr(store, "_put_new", lambda *_: False)
    with pytest.raises(Busy):
        add(store, secrets(0, 9))
    assert stored(store) == 0


def test_racing_replicas_add_each_text_once(store):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: add(FolderStore(store.root), secrets(3 * n, 3 * n + 6)), range(8)))
    assert (sorted(texts(store)), stored(store)) == (sorted(secrets(0, 27)), 27)


@pytest.mark.parametrize("method", ["_put", "_put_new"])
def test_an_addition_that_races_with_a_clearing_brings_back_nothing(store, monkeypatch, method):
    monkeypatch.setattr(pool, "PARALLEL", 1)
    add(store, secrets(0, 6))
    add(store, secrets(6, 8))
    interrupt(monkeypatch, store, method, lambda other: pool.clear_pool(other, "t"))
    add(store, secrets(7, 13))
    assert (texts(store), stored(store)) == (secrets(7, 13), 6)


def test_a_reader_that_races_with_a_clearing_starts_again(store):
    def choose(size):
        if size:
            pool.clear_pool(store, "t")
        return range(size)

    add(store, secrets(0, 6))
    assert pool.read_some(store, "t", choose, 1000) == (0, {})


@pytest.mark.parametrize("ending", [lambda store: store.delete("t"), replace_task])
def test_an_addition_that_races_with_a_delete_leaves_nothing(store, monkeypatch, ending):
    add(store, secrets(0, 2))
    interrupt(monkeypatch, store, "_put_new", ending)
    with pytest.raises(NotFound):
        add(store, secrets(2, 4))
    assert (texts(store), stored(store)) == ([], 0)


@pytest.mark.parametrize(
    "ending", [lambda store: store.finish_delete("t"), lambda store: store.add("t", VERSION)]
)
def test_an_interrupted_delete_hides_the_pool_and_is_finished_later(store, ending):
    add(store, secrets(0, 6))
    pool.write_answers(store, "t", "a1", ANSWERS)
    (store.root / "t/deleted-1").touch()
    assert (texts(store), pool.read_answers(store, "t", "a1"), stored(store)) == ([], {}, 7)
    ending(store)
    assert (texts(store), stored(store)) == ([], 0)


@pytest.mark.parametrize("pattern", ["state-*/*", "rows-*/*.jsonl", "rows-*/*.digests"])
def test_a_damaged_pool_says_so_and_can_be_cleared(service, pattern):
    store = service.store
    add(store, secrets(0, 6))
    path = next((store.root / "t/pool-0").glob(pattern))
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(Conflict, match=f"{path.name} .* clear the pool"):
        add(store, ["a"]) if "digests" in pattern else texts(store)
    clear_pool(service, "t")
    assert (stored(store), add(store, secrets(0, 6))) == (0, (6, 6))
    tasks.delete(service, "t")
    assert [path.name for path in (store.root / "t").iterdir()] == ["deleted-1"]


def test_answers_accumulate_for_the_two_latest_teachers(store):
    add(store, ["a"])
    for teacher, key in (("a1", "aa"), ("b2", "aa"), ("a1", "bb"), ("c3", "bb")):
        pool.write_answers(store, "t", teacher, {key: ANSWERS[key]})
    np.testing.assert_equal(pool.read_answers(store, "t", "a1"), ANSWERS)
    assert [list(pool.read_answers(store, "t", teacher)) for teacher in ("b2", "c3")] == [[], ["bb"]]
    with pytest.raises(ValueError, match="checksum"):
        pool.write_answers(store, "t", "../x", ANSWERS)
    pool.clear_pool(store, "t")
    pool.write_answers(store, "t", "a1", ANSWERS)
    assert stored(store) == 0


def test_damaged_and_pickled_answers_are_skipped(store):
    add(store, ["a"])
    for key in ("aa", "cc", "dd"):
        pool.write_answers(store, "t", "a1", {key: ANSWERS["aa"]})
    _, cut, pickled = sorted(store.root.rglob("*.npz"))
    cut.write_bytes(cut.read_bytes()[:-40])
    np.savez(file := io.BytesIO(), digests=np.array([b"dd"]), answers=np.array([{}], dtype=object))
    pickled.write_bytes(file.getvalue())
    assert list(pool.read_answers(store, "t", "a1")) == ["aa"]


@pytest.mark.parametrize(
    "ending", [lambda store: store.delete("t"), replace_task, lambda store: pool.clear_pool(store, "t")]
)
def test_answers_that_race_with_an_erasure_are_erased(store, monkeypatch, ending):
    add(store, ["a"])
    interrupt(monkeypatch, store, "_put", ending)
    pool.write_answers(store, "t", "a1", ANSWERS)
    assert stored(store) == 0


def test_a_digest_depends_on_the_fields_alone():
    rows = [{"a": "x", "b": "y"}, {"b": "y", "a": "x"}, {"a": "y", "b": "x"}, {"a": "xy", "b": ""}]
    digests = [pool.row_digest(Row(str(n), fields, id=n)) for n, fields in enumerate(rows)]
    assert (digests[0] == digests[1], len(set(digests))) == (True, 3)


def test_suggestions_from_the_pool_reach_every_row_that_has_no_label(service):
    def suggest(**body):
        return suggest_inputs(service, "t", SuggestRequest(**body))

    with pytest.raises(InvalidInput, match="no unlabelled texts"):
        suggest()
    add(service.store, inputs := secrets(0, 9))
    add_feedback(service, "t", FeedbackRequest(examples=[{"text": "Secret 4", "label": "billing"}]))
    assert suggest(count=3).items == suggest(count=3, inputs=inputs).items
    pages = [suggest(cursor=cursor, limit=5) for cursor in (0, 5)]
    assert [(sorted(each.index for each in page.items), page.next) for page in pages] == [
        ([0, 1, 2, 3], "5"),
        ([5, 6, 7, 8], None),
    ]
    random.seed(0)
    samples = [[each.index for each in suggest(limit=4).items] for _ in range(8)]
    assert (max(map(len, samples)), set().union(*samples)) == (4, set(range(9)) - {4})
    for body, message in (({"limit": 20_001}, "--max-inputs"), ({"inputs": [], "cursor": 0}, "leave inputs")):
        with pytest.raises(InvalidInput, match=message):
            suggest(**body)
    fit(service, labels=["a", "b"], prompt={"template": "{subject}: {label}"}, method="none")
    with pytest.raises(InvalidInput, match="this version needs 'subject'"):
        suggest()
