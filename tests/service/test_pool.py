"""A task's pool of unlabelled texts."""

import random

import pytest

from quadcal.errors import InvalidInput
from quadcal.limits import Limits
from quadcal.registry import log_files
from quadcal.schemas.requests import FeedbackRequest, PoolRequest, SuggestRequest
from quadcal.service.examples import list_training_rows
from quadcal.service.feedback import add_feedback
from quadcal.service.labelling import suggest_inputs
from quadcal.service.pool import add_inputs, clear_pool, list_pool
from quadcal.service.service import Service
from tests import data
from tests.calls import TEMPLATE, copies, fit, stored_rows, warnings


@pytest.fixture
def service(service, monkeypatch):
    monkeypatch.setattr(log_files, "PART_ROWS", 4)
    fit(service, labels=["billing", "shipping"], prompt=TEMPLATE, method="none")
    return service


def secrets(start, stop):
    return [f"secret {number}" for number in range(start, stop)]


def add(service, texts):
    receipt = add_inputs(service, "t", PoolRequest(inputs=texts))
    return receipt.accepted, receipt.size


def texts(service, route="pool"):
    return [row.fields["text"] for row in stored_rows(service.store, "t", route)]


def test_texts_are_kept_once_as_the_model_reads_them_and_without_labels(service):
    inputs = ["caf\u00e9\r\nbar", " cafe\u0301\nbar ", "CAF\u00c9\nbar", " "]
    inputs += [{"text": "x", "id": 7, "label": ["a", "b"], "email": "secret"}]
    receipt = add_inputs(service, "t", PoolRequest(inputs=inputs))
    assert (receipt.accepted, receipt.duplicates, receipt.size) == (3, 1, 3)
    assert "inputs[3]" in warnings(receipt)["blank_rows"]
    assert add_inputs(service, "t", PoolRequest(inputs=["x", "y"])).accepted == 1
    assert texts(service) == ["caf\u00e9\nbar", "CAF\u00c9\nbar", "x", "y"]
    assert (list_pool(service, "t", 2, 1).items[0].id, copies(service.store.root, "secret")) == (7, 0)


def test_rows_and_tasks_with_no_text_are_refused(service):
    with pytest.raises(InvalidInput, match=r"inputs\[1\] lacks 'text'"):
        add_inputs(service, "t", PoolRequest(inputs=["a", {"log_probs": {"billing": -1}}]))
    fit(service, task_id="scores", examples=data.rows([2, 2]), method="none")
    with pytest.raises(InvalidInput, match="has no pool"):
        add_inputs(service, "scores", PoolRequest(inputs=["a"]))
    assert texts(service) == []


def test_pages_cover_the_pool_and_read_only_their_own_parts(service, monkeypatch):
    for start, stop in ((0, 3), (2, 30), (28, 32)):
        add(service, secrets(start, stop))
    seen, cursor = [], "0"
    while cursor:
        page = list_pool(service, "t", int(cursor), 5)
        seen, cursor = seen + [(row.index, row.fields["text"]) for row in page.items], page.next
    assert (seen, page.size, copies(service.store.root, "secret")) == (
        list(enumerate(secrets(0, 32))),
        32,
        32,
    )
    paths, get = [], service.store._get
    monkeypatch.setattr(service.store, "_get", lambda path: paths.append(path) or get(path))
    assert len(list_pool(service, "t", 8, 2).items) == 2
    assert [path.rpartition(".")[2] for path in paths] == ["jsonl", "inputs"]
    assert list_pool(service, "t", 10**30, 5).items == []


def test_a_page_of_long_texts_ends_early(service):
    add(service, [letter * 400_000 for letter in "abc"])
    page = list_pool(Service(service.store, None, Limits(max_answer_mb=1)), "t", 0, 100)
    assert (len(page.items), page.next) == (2, "2")


@pytest.mark.parametrize(
    ("limits", "more", "flag"),
    [(Limits(max_pool_rows=6), secrets(5, 7), "rows"), (Limits(max_pool_mb=1), ["x" * 2**20], "mb")],
)
def test_a_request_over_a_limit_adds_nothing(service, limits, more, flag):
    add(limited := Service(service.store, None, limits), secrets(0, 5))
    with pytest.raises(InvalidInput, match=f"--max-pool-{flag}"):
        add(limited, more)
    assert add(limited, secrets(0, 6)) == (1, 6)


def test_each_further_occurrence_of_a_text_is_noted_unless_the_request_is_only_sent_again(service):
    for inputs in (["a", "a", "b"], ["a", "a", "b"], ["a"], ["b", "c"], *[[{"text": "c", "id": 7}]] * 2):
        add(service, inputs)
    assert (texts(service), texts(service, "repeat")) == (["a", "b", "c"], ["a", "a", "b", "c"])


def test_clearing_the_pool_takes_its_texts_out_of_a_version_that_began_with_them(service):
    examples = [*secrets(0, 8), {"text": "Kept", "label": "billing"}]
    fit(service, examples=examples, descriptions={"billing": "Charges", "shipping": "Parcels"})
    assert (texts(service), copies(service.store.root, "secret")) == (secrets(0, 8), 8)
    clear_pool(service, "t")
    assert copies(service.store.root, "secret") == 0
    assert [row.fields for row in list_training_rows(service, "t", None, [], 0, 9).items] == [
        {"text": "Kept"}
    ]


def test_clearing_the_pool_leaves_unlabelled_examples_that_were_never_in_it(service):
    fit(service, examples=secrets(0, 4), labels=["billing", "shipping"], prompt=TEMPLATE, method="bc")
    add(service, ["other"])
    clear_pool(service, "t")
    assert len(list_training_rows(service, "t", None, [], 0, 9).items) == 4


def test_suggestions_from_the_pool_reach_every_row_that_has_no_label(service):
    def suggest(**body):
        return suggest_inputs(service, "t", SuggestRequest(**body))

    with pytest.raises(InvalidInput, match="no unlabelled texts"):
        suggest()
    add(service, inputs := secrets(0, 9))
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
