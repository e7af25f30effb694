"""Replicas that add and remove rows of feedback at the same time, in a folder and on S3."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from quadcal.registry import events
from quadcal.schemas.live import LoggingRequest
from quadcal.schemas.requests import FeedbackRequest
from quadcal.service import tasks
from quadcal.service.capture import set_logging, write_pending
from quadcal.service.feedback import add_feedback, list_feedback, remove_feedback_row
from quadcal.service.live import live
from quadcal.service.service import Service
from quadcal.store.opening import open_store
from tests import data
from tests.calls import fit, predict, refit
from tests.deploy.test_replicas import s3  # noqa: F401 (a fixture)


@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_no_row_is_lost_and_no_removed_row_comes_back(request, tmp_path, monkeypatch, kind):
    def send(number):
        add_feedback(replicas[number % 2], "t", FeedbackRequest(examples=[rows[number] | {"id": number}]))

    def remove_or_send(number):
        remove_feedback_row(replicas[number % 2], "t", handles[number]) if number < 6 else send(number)

    if kind == "s3":
        request.getfixturevalue("s3")
    monkeypatch.setattr("quadcal.registry.log._LOCKS", [nullcontext()])
    place, rows = f"s3://bucket/{tmp_path.name}" if kind == "s3" else str(tmp_path), data.rows([6, 6], seed=1)
    replicas = [Service(open_store(place), None) for _ in range(2)]
    fit(replicas[0], examples=data.rows([5, 5]), method="bc")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(send, range(6)))
        handles = {row.id: row.row for row in list_feedback(replicas[0], "t", None, 99).items}
        list(pool.map(remove_or_send, [1, 6, 2, 7, 3, 8, 4, 9, 5, 10]))
    assert sorted(row.id for row in list_feedback(replicas[1], "t", None, 99).items) == [0, *range(6, 11)]
    assert refit(replicas[1], feedback=True).n_examples == 16


def test_replicas_on_s3_share_their_logged_rows_and_the_record_of_changes(s3, tmp_path, monkeypatch):  # noqa: F811
    def serve(number):
        predict(replica := replicas[number % 2], [rows[number] | {"id": number}])
        write_pending(replica, "t")

    monkeypatch.setattr("quadcal.registry.log._LOCKS", [nullcontext()])
    monkeypatch.setattr("quadcal.service.capture._WRITING", [nullcontext()])
    replicas, rows = (
        [Service(open_store(f"s3://bucket/{tmp_path.name}"), None) for _ in range(2)],
        data.rows([6, 6]),
    )
    fit(replicas[0], examples=rows, method="bc")
    set_logging(replicas[0], "t", LoggingRequest(share=0.5))
    set_logging(replicas[0], "t", LoggingRequest(share=1))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(serve, range(12)))
    truth = [{"id": number, "label": row["label"]} for number, row in enumerate(rows)]
    assert add_feedback(replicas[1], "t", FeedbackRequest(examples=truth)).accepted == 12
    assert (live(replicas[0], "t").n_rows, live(replicas[0], "t").labelled_share) == (12, 1)
    tasks.delete(replicas[1], "t")
    found = events.page(replicas[0].registry.history("t"), "", 9).items
    assert [own.action for own in found] == ["fit", "logging", "logging", "delete"]
