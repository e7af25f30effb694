"""Replicas that remove rows of one batch of feedback at the same time, in a folder and on S3."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from quadcal.registry.feedback import handle, read_feedback, remove_feedback, write_feedback
from quadcal.store.opening import open_store
from quadcal.task.rows import Row
from tests.deploy.test_replicas import s3  # noqa: F401 (a fixture)


@pytest.fixture(params=["folder", "s3"])
def replicas(request, tmp_path):
    if request.param == "s3":
        request.getfixturevalue("s3")
    place = f"s3://bucket/{tmp_path.name}" if request.param == "s3" else str(tmp_path)
    stores = open_store(place), open_store(place)
    write_feedback(stores[0], "t", [Row("", {"text": f"text {n}"}, "a") for n in range(12)], "selected")
    return stores


def test_no_removed_row_comes_back(replicas):
    handles = list(map(handle, read_feedback(replicas[0], "t")))
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda n: remove_feedback(replicas[n % 2], "t", handles[n]), range(1, 12)))
    [name] = replicas[0].feedback_names("t")
    assert replicas[0].read_feedback("t", name).count(b"text ") == 1
    assert list(map(handle, read_feedback(replicas[1], "t"))) == handles[:1]
    assert remove_feedback(replicas[1], "t", handles[0])
    assert replicas[0].feedback_names("t") == []


@pytest.mark.parametrize("clears", [False, True])
def test_what_is_removed_between_a_read_and_a_write_stays_removed(replicas, clears):
    first, second = replicas
    [name], last = first.feedback_names("t"), handle(read_feedback(first, "t")[-1])

    def without_first_row(content):
        second.clear_feedback("t") if clears else remove_feedback(second, "t", last)
        return content.partition(b"\n")[2]

    assert first.shorten_feedback("t", name, without_first_row) != clears
    texts = [row.fields["text"] for row in read_feedback(second, "t")]
    assert texts == ([] if clears else [f"text {n}" for n in range(1, 11)])
