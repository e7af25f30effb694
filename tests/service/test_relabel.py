"""Refits that change a task's labels or add examples, checked against fresh fits."""

import numpy as np
import pytest

from quadcal.errors import InvalidInput
from quadcal.limits import Limits
from quadcal.schemas.requests import FeedbackRequest, PoolRequest
from quadcal.service import fit as fitting
from quadcal.service import tasks
from quadcal.service.examples import list_flat_rows
from quadcal.service.feedback import add_feedback, feedback_status, list_feedback
from quadcal.service.pool import add_inputs
from quadcal.service.service import Service
from quadcal.task.label_ids import map_label
from tests import data
from tests.calls import TEMPLATE, fit, predict, probabilities, refit, warnings
from tests.tiny import TICKETS

ROWS, TEXTS = data.rows([8, 8, 8]), TICKETS[:24]
LATER = {name: [row for row in data.rows([4, 4, 4], seed=1) if row["label"] == name] for name in "abc"}


def stored(service, task_id="t", version=None):
    history, version, calibrator = tasks.load(service, task_id, version)
    return calibrator.task, history.open(version).training_set()


def renamed(rows, names):
    """A dropped label keeps its name, out of scope."""
    return [row | {"label": names.get(row["label"]) or row["label"]} for row in rows]


def without(rows, label):
    return [row for row in rows if row["label"] != label]


def send(service, row, label):
    add_feedback(service, "t", FeedbackRequest(examples=[row | {"label": label}]))


def current(service):
    return [row.current_label for row in list_feedback(service, "t", None, 100).items]


def pending(service):
    return feedback_status(service, "t").pending


def assert_like_a_fresh_fit(service, examples, **body):
    """Fit the same rows, words and prompt from nothing, and compare what the language model gave."""
    task, training = stored(service)
    prompt = task.prompt.model_dump(include={"instruction", "template", "demonstrations"})
    body |= {"out_of_scope": task.out_of_scope}
    fit(service, task_id="fresh", examples=examples, labels=task.labels, prompt=prompt, method="bc", **body)
    fresh = stored(service, "fresh")[1]
    assert [(row.fields, row.label) for row in training.rows] == [
        (row.fields, row.label) for row in fresh.rows
    ]
    assert training.blocks.keys() == fresh.blocks.keys()
    for name in fresh.blocks.keys() - {"names"}:
        np.testing.assert_allclose(training.blocks[name], fresh.blocks[name], atol=5e-3, err_msg=name)
    return training.blocks, fresh.blocks


@pytest.fixture
def queries(scorer, monkeypatch):
    seen = []
    for name in ("score", "embed"):
        call = getattr(scorer, name)
        monkeypatch.setattr(scorer, name, lambda query, call=call: seen.append(query) or call(query))
    return seen


def scored(queries):
    return [(row["text"], len(q.words)) for q in queries if hasattr(q, "words") for row in q.inputs]


def embedded(queries):
    return {text for query in queries if not hasattr(query, "words") for text in query.inputs}


def test_a_rename_or_a_swap_calls_no_model_and_keeps_the_probabilities(service, counting):
    old = fit(service, examples=TICKETS[:48], method="auto")
    assert old.prompt.demonstrations
    before, counting.calls = probabilities(predict(service, TICKETS[50:54])), []
    names = {"billing": "shipping", "shipping": "billing", "account": "Logins"}
    new = refit(service, relabel=names)
    assert counting.calls == []
    assert new.labels == ["Logins", "shipping", "billing", "technical"]
    assert new.prompt.demonstrations == renamed(old.prompt.demonstrations, names)
    np.testing.assert_allclose(probabilities(predict(service, TICKETS[50:54])), before, atol=1e-6)


@pytest.mark.parametrize("scoring", ["sum", "mean", "first_token", "channel"])
def test_merged_and_dropped_columns_need_no_model(service, counting, scoring):
    prompt = {"template": "Team: {label}\nTicket: {text}"} if scoring == "channel" else TEMPLATE
    fit(service, examples=TEXTS, prompt=prompt, method="bc", scoring=scoring)
    names, counting.calls = {"account": "billing", "shipping": None}, []
    new = refit(service, relabel=names)
    assert counting.calls == []
    assert new.label_words == {"billing": ["billing", "account"], "technical": ["technical"]}
    ours, fresh = assert_like_a_fresh_fit(service, renamed(TEXTS, names), scoring=scoring)
    np.testing.assert_allclose(ours["names"], fresh["names"], atol=5e-3)


def test_dropping_a_word_that_begins_another_scores_again(service):
    """With it goes the terminator that every word had."""
    rows = renamed(TEXTS, {"account": "billing account"})
    fit(service, examples=rows, prompt=TEMPLATE, method="bc")
    refit(service, relabel={"billing account": None})
    assert_like_a_fresh_fit(service, renamed(rows, {"billing account": None}))


def test_a_changed_prompt_keeps_the_embeddings(service, queries):
    fit(service, examples=TICKETS[:48], method="bc")
    queries.clear()
    new = refit(service, relabel={"shipping": None})
    assert new.prompt.instruction.endswith("categories: account, billing, technical.\n\n")
    assert "shipping" not in {row["label"] for row in new.prompt.demonstrations}
    assert len(scored(queries)) == new.n_examples
    # Only the demonstration that has become an example is new to the encoder.
    assert len(embedded(queries).intersection(row["text"] for row in TICKETS)) == 1
    assert_like_a_fresh_fit(service, renamed(TICKETS[:48], {"shipping": None}))


@pytest.mark.parametrize(("name", "alone"), [("shipping", True), ("billing shipping", False)])
def test_a_new_label_is_scored_alone_unless_it_changes_the_others(service, queries, name, alone):
    old = without(TEXTS, "shipping")
    new = [row | {"label": name} for row in TEXTS if row["label"] == "shipping"]
    fit(service, examples=old, prompt=TEMPLATE, method="bc")
    queries.clear()
    assert name in warnings(refit(service, examples=new))["labels_added"]
    with_all_labels = {text for text, labels in scored(queries) if labels == 4}
    assert len(with_all_labels) == (4 + len(new) if alone else len(TEXTS))
    assert embedded(queries).isdisjoint(row["text"] for row in old)
    ours, fresh = assert_like_a_fresh_fit(service, old + new)
    np.testing.assert_allclose(ours["names"], fresh["names"], atol=5e-3)


def test_a_new_label_may_take_a_name_that_was_given_up(service):
    fit(service, examples=TEXTS, prompt=TEMPLATE, method="bc")
    send(service, TICKETS[30], "billing")
    extra = [row | {"label": "billing"} for row in TICKETS[40:42]]
    new = refit(service, relabel={"billing": "money"}, examples=extra)
    assert (new.label_words["money"], new.label_words["billing"]) == (["money"], ["billing"])
    assert_like_a_fresh_fit(service, renamed(TEXTS, {"billing": "money"}) + extra)
    send(service, TICKETS[31], "billing")
    assert current(service) == ["money", "billing"]
    tasks.activate(service, "t", 1)
    assert current(service) == ["billing", None]


@pytest.mark.parametrize("labels", [None, {"a": "yes", "b": "no", "c": "maybe"}])
@pytest.mark.parametrize("names", [{"a": "x"}, {"a": "b", "b": "a"}, {"a": "b", "b": "c", "c": "d"}])
def test_keys_of_log_probs_keep_their_meaning(service, counting, labels, names):
    fit(service, examples=ROWS, labels=labels)
    before = probabilities(predict(service, ROWS[:5]))
    assert refit(service, relabel=names).labels == [names.get(name, name) for name in "abc"]
    np.testing.assert_allclose(probabilities(predict(service, ROWS[:5])), before)
    assert counting.calls == []


def test_precomputed_labels_merge_drop_and_arrive_as_in_a_fresh_fit(service):
    rows, names = data.rows([8] * 5), {"a": "ab", "b": "ab", "c": None}
    priors = {"a": 0.1, "b": 0.2, "c": 0.4, "d": 0.3}
    fit(service, examples=without(rows, "e"), priors=priors)
    new = refit(service, relabel=names, examples=[row for row in rows if row["label"] == "e"])
    # The new label's rows are no sample of traffic, so it gets half of an equal share.
    assert new.priors == pytest.approx({"ab": 5 / 12, "d": 5 / 12, "e": 1 / 6})
    assert (new.out_of_scope, new.n_examples, new.report.n_rows) == (["c"], 40, 24)
    keys = {"labels": new.label_words, "priors": new.priors, "out_of_scope": ["c"], "method": "bc"}
    fit(service, task_id="fresh", examples=without(renamed(rows, names), "e"), **keys)
    added = FeedbackRequest(examples=[row for row in rows if row["label"] == "e"])
    add_feedback(service, "fresh", added)
    refit(service, "fresh", feedback=True, method="quadcal")
    np.testing.assert_allclose(*(probabilities(predict(service, rows, task_id=t)) for t in ("t", "fresh")))


def test_more_examples_correct_stored_ones_and_have_names_of_their_own(service):
    old = fit(service, examples=ROWS)
    wrong = next(row for row in ROWS if row["label"] == "a")
    new = refit(service, relabel={"b": "x"}, examples=[wrong | {"label": " X"}, *LATER["a"]])
    assert (new.n_examples, new.report.n_rows, new.comparison.feedback.n_rows) == (28, 28, 5)
    assert new.comparison.overall.new_accuracy == new.report.accuracy
    assert abs(new.comparison.earlier.old_accuracy.value * 23 - old.report.accuracy.value * 24) <= 1 + 1e-9
    assert "labels_merged" in warnings(new)
    refit(service, examples=[*LATER["c"], {"log_probs": {"a": -1.234}}], skip_unlabelled=True)
    rows = stored(service)[1].rows
    assert len({row.where for row in rows}) == len(rows) == 32
    assert [row.label for row in rows if row.log_probs == wrong["log_probs"]] == ["x"]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"relabel": {"z": "a"}}, "unknown_label"),
        ({"relabel": {"a": " "}}, "invalid_labels"),
        ({"relabel": {"a": "B"}}, "invalid_labels"),
        ({"relabel": {"a": "x", "b": "X"}}, "invalid_labels"),
        ({"relabel": {"a": "c", "b": None}}, "too_few_labels"),
        ({"examples": [{"log_probs": {"a": -1}}]}, "missing_label"),
        ({"examples": [{"text": "hi", "label": "a"}]}, "scores_required"),
        ({"examples": LATER["a"] + LATER["b"]}, "over_limit"),
        ({"examples": [ROWS[0] | {"label": "d"}, ROWS[1] | {"label": "e"}]}, "invalid_labels"),
        ({"relabel": {"a": "x"}, "priors": {"a": 0.5}}, "invalid_priors"),
        ({"relabel": {"a": "x"}, "out_of_scope": ["a"]}, "invalid_labels"),
        ({"out_of_scope": ["a", "b"]}, "too_few_labels"),
    ],
)
def test_bad_changes_are_refused(service, body, code):
    fit(service, examples=ROWS, method="bc")
    with pytest.raises(InvalidInput) as raised:
        refit(Service(service.store, None, Limits(max_rows=30, max_labels=4)), **body)
    assert raised.value.code == code


def test_feedback_follows_labels_forwards_and_back(service):
    fit(service, examples=ROWS, method="bc")
    for name in "abc":
        send(service, LATER[name][0], name)
    refit(service, relabel={"a": "b", "b": "a"})
    send(service, LATER["a"][1], "b")
    assert current(service) == ["b", "a", "c", "b"]
    merged = refit(service, relabel={"b": "c"}, feedback=True)
    assert (merged.n_examples, merged.comparison.overall.n_rows, pending(service)) == (28, 24, 0)
    send(service, LATER["c"][1], "c")
    assert (current(service), pending(service)) == (["c", "a", "c", "c", "c"], 1)

    tasks.activate(service, "t", 1)
    assert (current(service), pending(service)) == (["a", "b", "c", "a", None], 4)
    assert "1 rows" in warnings(refit(service, feedback=True))["feedback_skipped"]
    assert [row.label for row in list_feedback(service, "t", None, 9).items] == list("abcbc")
    first, third = (stored(service, version=version)[0] for version in (1, 3))
    assert [map_label(name, first, third) for name in "abc"] == ["c", "a", "c"]
    assert [map_label(name, third, first) for name in "ac"] == ["b", None]


def test_a_dropped_label_does_not_come_back_through_feedback(service):
    fit(service, examples=ROWS, method="bc")
    send(service, LATER["a"][0], "c")
    send(service, LATER["a"][0], "a")
    refit(service, feedback=True)
    send(service, LATER["a"][1], "a")
    new = refit(service, relabel={"a": None, "b": "a"}, feedback=True)
    assert (new.labels, new.out_of_scope, pending(service)) == (["a", "c"], ["a (dropped)"], 0)
    assert current(service) == ["c", "a (dropped)", "a (dropped)"]
    new = refit(service, relabel={"a (dropped)": None}, feedback=True)
    assert (new.n_examples, pending(service), current(service)) == (16, 0, ["c", None, None])
    assert "feedback_skipped" not in warnings(new)
    send(service, LATER["b"][0], "a")
    refit(service, version=1, relabel={"b": None})
    assert current(service) == ["c", "a", "a", "b"]


def test_a_fresh_fit_inherits_where_labels_came_from(service):
    fit(service, examples=ROWS, method="bc")
    for name in "abc":
        send(service, LATER[name][0], name)
    refit(service, relabel={"a": "x", "b": "c"})
    fit(service, examples=renamed(ROWS, {"a": "x", "b": "c"}), method="bc")
    assert current(service) == ["x", "c", "c"]
    fit(service, examples=ROWS, method="bc")
    assert current(service) == ["a", "b", "c"]


def test_labels_go_out_of_scope_and_return(service):
    fit(service, examples=ROWS, priors={"a": 0.2, "b": 0.2, "c": 0.6})
    new = refit(service, out_of_scope=["C", "junk"])
    assert (new.labels, new.n_examples, new.priors) == (["a", "b"], 24, {"a": 0.5, "b": 0.5})
    send(service, LATER["c"][0], "junk")
    send(service, LATER["a"][0], "a")
    later = refit(service, relabel={"c": "other", "junk": "other"}, feedback=True)
    assert (later.comparison.feedback.n_rows, later.comparison.earlier.n_rows) == (1, 16)
    task, training = stored(service)
    assert (task.out_of_scope, sum(row.label == "other" for row in training.rows)) == (("other",), 9)
    assert refit(service, relabel={"other": "b"}, activate=False).report.n_rows == 24
    assert refit(service, relabel={"other": None}).n_examples == 17


def test_an_out_of_scope_label_has_no_demonstrations(service):
    shown = fit(service, examples=TICKETS[:48], method="bc").prompt.demonstrations
    moved = next(row for row in shown if row["label"] != "shipping")
    new = refit(service, out_of_scope=["shipping"], examples=[moved | {"label": "shipping"}])
    assert new.prompt.demonstrations == [row for row in shown if row["label"] != "shipping" and row != moved]
    assert moved | {"label": "shipping"} in list_flat_rows(service, "t", None, [], 0, None).items


def test_a_refit_can_be_given_the_pool(service, monkeypatch):
    fit(service, examples=TEXTS, prompt=TEMPLATE, method="bc")
    with pytest.raises(InvalidInput, match="The pool has no texts"):
        refit(service, pool=True)
    add_inputs(service, "t", PoolRequest(inputs=TICKETS[20:34]))
    plans, run = [], fitting.run_fit
    monkeypatch.setattr(fitting, "run_fit", lambda plan: plans.append(plan) or run(plan))
    monkeypatch.setattr(fitting, "MAX_REFERENCES", 8)
    refit(service, pool=True)
    texts = {row.fields["text"] for row in plans[0].pool}
    assert len(texts) == 8
    assert texts < {row["text"] for row in TICKETS[24:34]}


def test_tags_are_renamed_dropped_added_and_corrected(service, queries):
    rows = [
        {"text": row["text"], "labels": [row["label"], *["urgent"] * (n % 2)]} for n, row in enumerate(TEXTS)
    ]
    fit(service, kind="multilabel", examples=rows)
    before = probabilities(predict(service, ["hi"]))
    sent = [{"text": "one", "labels": ["billing", "shipping"]}, rows[0] | {"labels": []}]
    add_feedback(service, "t", FeedbackRequest(examples=sent))
    queries.clear()
    refit(service, relabel={"billing": "money"})
    assert (queries, pending(service)) == ([], 2)
    np.testing.assert_allclose(probabilities(predict(service, ["hi"])), before, atol=1e-6)

    queries.clear()
    added = [{"text": text, "labels": ["new", "money"]} for text in ("two", "three")]
    new = refit(service, relabel={"shipping": None, "account": "urgent"}, examples=added, feedback=True)
    assert (new.labels, new.n_examples, pending(service)) == (["urgent", "money", "technical", "new"], 27, 0)
    assert sorted(text for text, _ in scored(queries)) == ["one", "three", "two"]
    flat = list_flat_rows(service, "t", None, [], 0, None).items
    tags = {row["text"]: row["labels"] for row in flat}
    assert (tags["one"], tags["two"], tags[rows[0]["text"]]) == (["money"], ["money", "new"], [])
    assert list_feedback(service, "t", None, 1).items[0].current_labels == ["money"]
    assert fit(service, task_id="again", kind="multilabel", examples=flat).labels == sorted(new.labels)
