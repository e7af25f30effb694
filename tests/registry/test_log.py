"""The log of a task's rows, with writers that race, die or find it damaged."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest

from quadcal.errors import Busy, Conflict, InvalidInput, NotFound
from quadcal.limits import DEFAULT_LIMITS, Limits
from quadcal.pipeline.table import Chunk
from quadcal.registry import features, log, log_files, pool
from quadcal.registry.history import History
from quadcal.registry.rows import change_log, discard_damaged, save_features, tidy
from quadcal.store.folder import FolderStore
from quadcal.task.rows import Batch, Row
from tests.calls import copies, stored_rows

VERSION = {"manifest.json": b"{}"}


@pytest.fixture(autouse=True)
def small_parts_and_no_turns(monkeypatch):
    """Without the locks, the threads of one process race as replicas do."""
    monkeypatch.setattr(log, "_LOCKS", [nullcontext()])
    monkeypatch.setattr(log_files, "PART_ROWS", 4)
    monkeypatch.setattr("quadcal.store.base._PARALLEL", 1)
    monkeypatch.setattr("os.fsync", lambda _: None)


@pytest.fixture
def store(tmp_path):
    store = FolderStore(tmp_path)
    store.add("t", VERSION)
    return store


def secrets(start, stop):
    return [f"secret {number}" for number in range(start, stop)]


def add(store, texts, limits=DEFAULT_LIMITS):
    """Return how many texts were new, and the size of the pool."""
    rows = pool.as_addition([Row("", {"text": text}) for text in texts], batch := Batch.new_id())
    found = change_log(History(store, "t"), lambda found: pool.with_texts(found, rows, limits))
    return sum(len(run.entries) for run in found.runs("pool") if run.batch.id == batch), pool.pool_size(found)


def clear(store):
    tidy(History(store, "t"), lambda found: found.without(lambda _: True))


def texts(store):
    return [row.fields["text"] for row in stored_rows(store, "t", "pool")]


def stored(store):
    return copies(store.root, "secret")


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
    monkeypatch.setattr(log, "_ATTEMPTS", 2)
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
    add(store, secrets(0, 6))
    add(store, secrets(6, 8))
    interrupt(monkeypatch, store, method, clear)
    add(store, secrets(7, 13))
    assert (texts(store), stored(store)) == (secrets(7, 13), 6)


def test_a_reader_that_races_with_a_removal_gets_the_rows_that_are_left(store):
    add(store, secrets(0, 9))
    before = History(store, "t").log()
    tidy(History(store, "t"), lambda found: found.without(lambda record: record.entry.position == 1))
    assert [row.fields["text"] for row in before.rows(before.listed("pool"))] == [
        *secrets(0, 1),
        *secrets(2, 9),
    ]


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
    (store.root / "t/deleted-1").touch()
    assert (texts(store), stored(store)) == ([], 6)
    ending(store)
    assert (texts(store), stored(store)) == ([], 0)


def test_a_writer_that_dies_leaves_nothing_once_anything_is_removed(store, monkeypatch):
    def die(_):
        raise KeyboardInterrupt

    interrupt(monkeypatch, store, "_put_new", die)
    with pytest.raises(KeyboardInterrupt):
        add(store, secrets(0, 9))
    assert (texts(store), stored(store)) == ([], 8)
    tidy(History(store, "t"))
    assert stored(store) == 0


@pytest.mark.parametrize(("pattern", "left"), [("state-*/*", 8), ("*.rows", 5), ("*.inputs", 5)])
def test_a_damaged_file_is_named_and_only_its_own_rows_are_given_up(store, pattern, left):
    add(store, secrets(0, 9))
    path = min((store.root / "t/rows-0").glob(pattern))
    path.write_bytes(path.read_bytes()[:-3])
    log_files._parts.clear()
    with pytest.raises(Conflict, match=f"{path.relative_to(store.root)} .* DELETE") as raised:
        texts(store)
    assert discard_damaged(History(store, "t"), raised.value.params["id"])
    assert (len(texts(store)), stored(store)) == (left, left)
    assert not discard_damaged(History(store, "t"), raised.value.params["id"])


def computed(store, texts):
    table, digests = features.open_table(History(store, "t").log().folder), digests_of(texts)
    table.add(Chunk(digests, {"a" * 32: np.arange(len(texts))[:, None] + 1.0}))
    return table


def digests_of(texts):
    return [Row("", {"text": text}).digest for text in texts]


def looked_up(store, texts):
    found = features.open_table(History(store, "t").log().folder).get("a" * 32, digests_of(texts))
    return found and found[1][:, 0].tolist()


def test_features_are_stored_once_and_only_for_the_logs_own_inputs(store):
    add(store, ["a", "b"])
    for _ in range(2):
        save_features(History(store, "t"), computed(store, ["a", "other", "b"]))
    assert looked_up(store, ["b", "other", "a", "b"]) == [3, 0, 1, 3]
    assert len(list(store.root.rglob("*.npz"))) == 1


@pytest.mark.parametrize("pickled", [False, True])
def test_damaged_and_pickled_features_are_computed_again(store, pickled):
    add(store, ["a"])
    save_features(History(store, "t"), computed(store, ["a"]))
    [file] = store.root.rglob("*.npz")
    file.write_bytes(file.read_bytes()[:-40])
    if pickled:
        np.savez(file, digests=np.array(digests_of("a"), np.bytes_), **{"a" * 32: np.array([{}], object)})
    assert looked_up(store, ["a"]) is None
    save_features(History(store, "t"), computed(store, ["a"]))
    assert looked_up(store, ["a"]) == [1]


@pytest.mark.parametrize("ending", [lambda store: store.delete("t"), replace_task, clear])
def test_features_that_race_with_an_erasure_are_erased(store, monkeypatch, ending):
    add(store, ["a"])
    interrupt(monkeypatch, store, "_put", ending)
    save_features(History(store, "t"), computed(store, ["a"]))
    assert list(store.root.rglob("*.npz")) == []
