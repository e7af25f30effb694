"""A label that the server has acknowledged keeps its meaning, and the latest word on it wins."""

import random
from collections import Counter

import pytest

from quadcal.registry import handouts
from quadcal.schemas.requests import FeedbackRequest, LabellingRequest, PoolRequest
from quadcal.service import tasks
from quadcal.service.examples import list_flat_rows
from quadcal.service.feedback import (
    add_feedback,
    clear_feedback,
    feedback_status,
    list_feedback,
    remove_feedback_row,
)
from quadcal.service.labelling import texts_to_label
from quadcal.service.pool import add_inputs
from quadcal.service.promotion import export_version, import_version
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from tests import data
from tests.calls import TEMPLATE, copies, evaluate, fit, predict, refit, warnings
from tests.servers import problem, running_api
from tests.tiny import TICKETS

ROWS, LATER = data.rows([12, 12], signal=5), data.rows([6, 6], seed=1, signal=5)
TEXTS = [{"text": row["text"], "label": row["label"]} for row in TICKETS[:24]]
SWAP = {"a": "b", "b": "a"}


def send(service, rows, task_id="t", **keys):
    return add_feedback(service, task_id, FeedbackRequest(examples=rows, **keys))


def labels_of(service, row, key="label"):
    items = list_flat_rows(service, "t", None, [], 0, None).items
    return [
        own[key] for own in items if all(own.get(name) == row.get(name) for name in ("text", "log_probs"))
    ]


def swapped(rows):
    return [row | {"label": SWAP[row["label"]]} for row in rows]


def current(service):
    return [row.current_label for row in list_feedback(service, "t", None, 100).items]


def promote(service, source="staging", target="t"):
    return import_version(service, target, export_version(service, source, None, True)[1], activate=True)


def test_feedback_keeps_its_meaning_when_an_unrelated_import_once_swapped_names(service):
    fit(service, examples=ROWS, method="bc")
    send(service, LATER)
    fit(service, task_id="staging", examples=swapped(data.rows([12, 12], seed=2)), labels=SWAP, method="bc")
    refit(service, "staging", relabel=SWAP)
    promote(service)
    assert current(service) == [row["label"] for row in LATER]
    assert refit(service, feedback=True).report.accuracy.value > 0.8
    # From here on the two are related, so a further swap in staging is followed.
    refit(service, "staging", relabel=SWAP)
    promote(service)
    assert current(service) == [row["label"] for row in swapped(LATER)]
    tasks.activate(service, "t", 1)
    assert current(service) == [row["label"] for row in LATER]


def test_a_file_changes_only_the_tags_that_it_speaks_of(tmp_path, scorer):
    rows = [
        {"text": f"Ticket {row['text'][:20]!r}".replace('"', ""), "labels": [row["label"]]} for row in TEXTS
    ]
    with running_api(tmp_path, scorer) as api:
        api.post(
            "/calibrators", json={"task_id": "t", "kind": "multilabel", "examples": rows}
        ).raise_for_status()
        api.post("/calibrators/t/feedback", json={"examples": [rows[0] | {"labels": ["billing", "account"]}]})
        for urgent in (2, 3):
            file = "text,urgent\n" + "".join(
                f'"{row["text"]}",{int(n % urgent == 0)}\n' for n, row in enumerate(rows)
            )
            api.post(
                "/calibrators/t/refit", files={"file": file}, data={"label_column": "urgent"}
            ).raise_for_status()
        api.post("/calibrators/t/refit", json={"feedback": True}).raise_for_status()
        found = {
            own["text"]: own["labels"] for own in api.get("/calibrators/t/examples?flat=true").json()["items"]
        }
    expected = {row["text"]: row["labels"] + ["urgent"] * (n % 3 == 0) for n, row in enumerate(rows)}
    assert found == expected | {rows[0]["text"]: ["account", "billing", "urgent"]}


def test_the_latest_word_wins_whichever_route_it_came_by(service):
    row = TEXTS[0] | {"label": "account"}
    fit(service, examples=[row, *TEXTS[1:]], prompt=TEMPLATE, method="bc")
    send(service, [row | {"label": "billing"}])
    refit(service, examples=[row | {"label": "shipping"}], feedback=True)
    assert labels_of(service, row) == ["shipping"]
    send(service, [row | {"label": "technical"}])
    # Uploading the same file again says nothing new, but a changed label does.
    for uploaded, expected in (("account", "technical"), ("billing", "billing")):
        fit(service, examples=[row | {"label": uploaded}, *TEXTS[1:]], prompt=TEMPLATE, method="bc")
        send(service, [TICKETS[30 + len(uploaded) + len(expected)]])
        refit(service, feedback=True)
        assert labels_of(service, row) == [expected]


def test_feedback_can_use_the_names_of_any_version_or_a_labels_former_name(service):
    fit(service, examples=ROWS, method="bc")
    refit(service, relabel=SWAP, activate=False)
    send(service, [LATER[0] | {"label": "a"}], version=2)
    refit(service, relabel={"a": "x"})
    assert "'A' as 'x'" in warnings(send(service, [LATER[1] | {"label": "A"}]))["labels_renamed"]
    assert current(service) == ["b", "x"]
    found = evaluate(service, LATER)
    assert (found.report.n_rows, "labels_renamed" in warnings(found)) == (12, True)


def test_a_label_that_is_taken_back_is_forgotten_but_one_that_is_cleared_stays(service, tmp_path):
    fit(service, examples=TEXTS, prompt=TEMPLATE, method="bc")
    wrong = next(row for row in TEXTS if row["label"] != "billing")
    send(service, [{"text": name, "label": "billing"} for name in ("swordfish", wrong["text"], "marlin")])
    tasks.activate(service, "t", refit(service, feedback=True, draft=True).version)
    for row in list_feedback(service, "t", None, 2).items:
        remove_feedback_row(service, "t", row.row)
    assert "swordfish" not in str(predict(service, ["swordfish"], explain=20))
    assert (refit(service, feedback=True).n_examples, labels_of(service, wrong)) == (25, [wrong["label"]])
    send(service, [{"text": "tuna", "label": "billing"}])
    clear_feedback(service, "t")
    assert (refit(service).n_examples, current(service)) == (25, [])
    assert [copies(tmp_path, text) for text in ("swordfish", "marlin", "tuna")] == [0, 1, 0]


def test_feedback_with_an_idempotency_key_is_stored_once(tmp_path):
    def sent(rows, key="k"):
        return api.post("/calibrators/t/feedback", json={"examples": rows}, headers={"Idempotency-Key": key})

    with running_api(tmp_path) as api:
        api.post("/calibrators", json={"task_id": "t", "examples": ROWS, "method": "bc"})
        first, again = (sent(LATER[:2]).json() for _ in range(2))
        [row, _] = api.get("/calibrators/t/feedback/rows").json()["items"]
        assert (first, first["accepted"], first["first_row"]) == (again, 2, row["row"])
        assert "idempotency_key_reused" in problem(sent(LATER[:3]), 422)
        assert sent(LATER[:2], "another").status_code == 201
        assert api.get("/calibrators/t/feedback").json()["received"] == 4


def test_replicas_share_reservations_and_list_disagreements(service, tmp_path, scorer, monkeypatch):
    def handed(replica, count):
        return {
            own.fields["text"] for own in texts_to_label(replica, "t", LabellingRequest(count=count)).items
        }

    fit(service, examples=TEXTS, prompt=TEMPLATE, method="bc")
    add_inputs(service, "t", PoolRequest(inputs=(texts := [f"Text {n}" for n in range(12)])))
    first, second = handed(service, 6), handed(other := Service(FolderStore(tmp_path), scorer), 6)
    assert first | second == set(texts)
    send(other, [{"text": text, "label": "billing"} for text in second], sampling="random")
    monkeypatch.setattr(handouts, "RESERVED_S", 0)
    assert handed(service, 12) == first

    receipt = send(service, [{"text": min(second), "label": "account"}], sampling="random")
    assert receipt.warnings[0].params == {"earlier": {"examples[0]": ["billing"]}}
    assert [row.earlier_labels for row in list_feedback(service, "t", None, 9).items] == [None] * 6 + [
        ["billing"]
    ]
    assert refit(service, feedback=True).n_examples == 30
    assert labels_of(service, {"text": min(second)}) == ["account"]


def test_a_text_is_drawn_and_counted_as_often_as_it_occurs_in_the_pool(service):
    fit(service, examples=TEXTS, prompt=TEMPLATE, method="bc")
    add_inputs(service, "t", PoolRequest(inputs=["Thanks"] * 40 + [f"Text {n}" for n in range(60)]))
    while items := texts_to_label(service, "t", LabellingRequest(count=25)).items:
        send(service, [own.fields | {"label": "billing"} for own in items], sampling="random")
    assert refit(service, feedback=True).report.n_rows == 124
    assert len(labels_of(service, {"text": "Thanks"})) == 40


def test_an_added_label_is_learned_but_not_measured_until_it_is_sampled(service):
    rows, fresh = (data.rows([40, 40, 40], seed=seed, signal=4) for seed in (0, 1))
    old, new = ([row for row in rows if (row["label"] == "c") == flag] for flag in (False, True))
    fit(service, examples=old)
    info = refit(service, examples=new)
    assert (info.report.n_rows, info.priors, "examples_selected" in warnings(info)) == (80, None, True)
    answers = predict(service, [row for row in fresh if row["label"] == "c"], max_error=0.2).predictions
    assert sum(own.label == "c" for own in answers) >= 34
    assert all(own.abstain for own in answers if own.label == "c")
    send(service, fresh, sampling="random")
    assert refit(service, feedback=True).report.n_rows == 200
    # More rows that look like the sample count as part of it.
    assert refit(service, examples=data.rows([20, 20, 8], seed=2)).report.n_rows == 248


@pytest.mark.parametrize("restored", [False, True])
def test_a_dropped_labels_rows_stay_out_of_scope_and_its_name_can_be_used_again(service, restored):
    rows = data.rows([8, 8, 8])
    fit(service, examples=rows, method="bc")
    assert refit(service, relabel={"c": None}).out_of_scope == ["c"]
    more = data.rows([0, 0, 6], seed=1)
    info = refit(service, examples=more, out_of_scope=[] if restored else ["c"])
    expected = (["a", "b", "c"], ["c (dropped)"]) if restored else (["a", "b"], ["c"])
    assert (info.labels, info.out_of_scope, info.n_examples) == (*expected, 30)
    assert labels_of(service, more[0]) == ["c"]


@pytest.mark.parametrize("is_pruned", [False, True])
def test_a_swap_in_staging_carries_over_after_production_was_fitted_anew(service, is_pruned):
    fit(service, examples=ROWS, method="bc")
    promote(service, "t", "staging")
    send(service, LATER)
    fit(service, examples=data.rows([12, 12], seed=3, signal=5), method="bc")
    if is_pruned:
        tasks.delete_version(service, "t", 1)
    refit(service, "staging", relabel=SWAP)
    promote(service)
    assert current(service) == [row["label"] for row in swapped(LATER)]


def test_shared_examples_show_that_an_import_is_related(service):
    for task_id in ("t", "staging"):
        fit(service, task_id=task_id, examples=ROWS, method="bc")
    send(service, LATER)
    refit(service, "staging", relabel=SWAP)
    promote(service)
    assert current(service) == [row["label"] for row in swapped(LATER)]


@pytest.mark.parametrize("size", [1, 2, 5, 40])
def test_a_frequent_input_keeps_its_mix_of_labels_in_requests_of_any_size(service, size):
    fit(service, examples=TEXTS, prompt=TEMPLATE, method="bc")
    draw = random.Random(size)
    texts = ["Help" if draw.random() < 0.4 else f"Text {draw.randrange(30)}" for _ in range(120)]
    rows = [
        {"text": own, "label": draw.choice(["billing", "account"][: 1 + (own == "Help")])} for own in texts
    ]
    # While an input has only one occurrence, another label corrects it.
    rows[:0] = [{"text": "Help", "label": "billing"}] * 2
    for start in range(0, len(rows), size):
        send(service, rows[start : start + size], sampling="random")
    refit(service, examples=[{"text": "Help", "label": "shipping"}], feedback=True)
    sent = Counter(row["label"] for row in rows if row["text"] == "Help")
    found = Counter(labels_of(service, {"text": "Help"}))
    assert found == sent + Counter(shipping=1)


def test_a_sample_that_is_sent_again_or_uploaded_counts_once(service):
    fit(service, examples=TEXTS, prompt=TEMPLATE, method="bc")
    rows = [{"text": f"Text {n % 25}", "label": "billing"} for n in range(30)]
    for count in (10, 20, 30):
        send(service, rows[:count], sampling="random")
    send(service, [rows[9] | {"label": "account"}, {"text": "New", "label": "billing"}], sampling="random")
    assert (refit(service, feedback=True).report.n_rows, labels_of(service, rows[9])) == (55, ["account"])
    fit(service, examples=list_flat_rows(service, "t", None, [], 0, None).items, prompt=TEMPLATE, method="bc")
    assert feedback_status(service, "t").pending == 0


def test_a_label_that_meant_none_of_these_follows_a_merge(service):
    fit(service, examples=ROWS, method="bc")
    send(service, [row | {"label": "other"} for row in LATER[:4]], out_of_scope=["other"])
    refit(service, feedback=True)
    refit(service, relabel={"other": "b"})
    send(service, [LATER[4] | {"label": "other"}])
    assert (current(service), refit(service, feedback=True).out_of_scope) == (["b"] * 5, [])


@pytest.mark.parametrize(("route", "column"), [("refit", "Very_Hot"), ("feedback", "urgent")])
def test_a_column_speaks_only_of_its_tag_under_any_spelling_or_former_name(tmp_path, scorer, route, column):
    def tags():
        return {own["text"]: own["labels"] for own in api.get(f"{path}/examples?flat=true").json()["items"]}

    path = "/calibrators/t"
    rows = [{"text": f"Text {n}", "labels": ["ab"[n % 2], *["urgent"] * (n < 6)]} for n in range(24)]
    with running_api(tmp_path, scorer) as api:
        api.post("/calibrators", json={"task_id": "t", "kind": "multilabel", "examples": rows})
        api.post(f"{path}/refit", json={"relabel": {"urgent": "very hot"}}).raise_for_status()
        before, file = tags(), f"text,{column}\nText 0,0\nText 7,1\n"
        api.post(f"{path}/{route}", files={"file": file}).raise_for_status()
        api.post(f"{path}/refit", json={"feedback": route == "feedback"}).raise_for_status()
        assert tags() == before | {"Text 0": ["a"], "Text 7": ["b", "very hot"]}
        lists = [row | {"labels": ["very hot"]} for row in rows[:12]]
        assert "ambiguous_labels" in problem(api.post(f"{path}/refit", json={"examples": lists}), 422)
