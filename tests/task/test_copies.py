"""Copies and near-copies share a fold, and nothing else does."""

from itertools import combinations

import numpy as np
import pytest

from quadcal.evaluation.sampling import joined_by_text, row_groups
from quadcal.pipeline.resolve import resolve_fit
from quadcal.schemas.requests import FitRequest
from quadcal.task.features import learn_features
from quadcal.task.prompt import Prompt
from quadcal.task.rows import Row, read_rows
from quadcal.task.task import Task
from tests import data
from tests.calls import TEMPLATE, evaluate, fit, warnings
from tests.tiny import TICKETS

TICKET = "The kettle that I ordered last week arrived with a cracked lid, and I would like another one"
SIGNATURE = " This message is confidential and meant for its addressee alone." + "".join(
    f" Our {place} office is open on working days." for place in ("north", "south", "east", "west", "harbour")
)


def groups(texts, labels=None):
    rows = [Row("", {"text": text}, label) for text, label in zip(texts, labels or ["a"] * len(texts))]
    return row_groups(rows).tolist()


def made_up(count, length, seed=0):
    random = np.random.default_rng(seed)
    words = ["".join(random.choice(list("abcdefghijklmnop"), 5)) for _ in range(3000)]
    return [" ".join(words[index] for index in random.integers(3000, size=length)) for _ in range(count)]


@pytest.mark.parametrize(
    "pair",
    [
        (f"{TICKET} (ref 48213)", f"{TICKET} (ref 90177)"),
        (f"Hello, {TICKET}. Thanks, Ana", f"Dear team, {TICKET}. Regards"),
        (TICKET, TICKET.replace("cracked", "craked").upper()),
        (TICKET, f"Re: {TICKET}!! Sent from my phone"),
        ("Card lost, case INC-20a41", "card lost! Case INC-77f03."),
        ("Sign-in fails for ana@example.com", "Sign-in fails for bo@example.org"),
        ("Refund of 2026-03-01 missing", "Refund of 2026-11-17 missing"),
        ("我上周订购的水壶盖子是裂的请换一个新的", "你好我上周订购的水壶盖子是裂的请换一个新的"),
        ("订单20481还没到", "订单77310还没到"),
    ],
)
def test_near_copies_share_a_group(pair):
    assert groups([pair[0], "Something else entirely", pair[1]]) == [0, 1, 0]


@pytest.mark.parametrize(
    "pair",
    [
        ("card lost", "card stolen"),
        ("card lost (ref 48213)", "card stolen (ref 90177)"),
        ("What do I do if my card is stolen?", "What do I do if my phone is stolen?"),
        ("error 404", "error 500"),
        ("1 star", "5 stars"),
        ("20481", "77310"),
        ("👍", "👎"),
        ("from savings to checking", "from checking to savings"),
    ],
)
def test_short_texts_that_differ_stay_apart(pair):
    assert groups(pair) == [0, 1]


def test_a_difference_that_changes_the_label_is_a_real_one():
    assert groups([TICKET, TICKET.replace("another one", "my money")], ["exchange", "refund"]) == [0, 1]


@pytest.mark.parametrize("own_form", [False, True])
def test_a_long_signature_or_form_joins_no_texts_and_hides_no_copies(own_form):
    texts, labels = made_up(40, 12), ["a", "b"] * 20
    forms = dict(zip("ab", made_up(2, 80, seed=1))) if own_form else dict.fromkeys("ab", SIGNATURE)
    signed = [
        f"{text} #{number}000 {forms[label]}" for number in (1, 2) for text, label in zip(texts, labels)
    ]
    assert groups(signed, labels * 2) == [*range(40)] * 2


def test_a_label_whose_texts_all_have_one_form_can_still_be_measured():
    alerts = [f"Disk usage on host db-{number}00 is above the limit" for number in range(20)]
    assert len(set(groups(alerts + made_up(20, 8), ["alert"] * 20 + ["other"] * 20))) == 40


def test_the_groups_are_those_of_comparing_every_pair():
    random, texts = np.random.default_rng(0), []
    for text in made_up(100, 30):
        words = text.split()
        texts += [text, *(" ".join(np.delete(words, random.integers(30, size=2))) for _ in range(2))]
    sets = [set(zip(["", *text.split()], [*text.split(), ""])) for text in texts]
    found = groups(texts, ["a", "a", "a", "b", "b", "b"] * 50)
    for first, second in combinations(range(len(texts)), 2):
        similarity = len(sets[first] & sets[second]) / len(sets[first] | sets[second])
        assert (found[first] == found[second]) == (similarity > 0.3)


def with_references(tickets, count, start=1000):
    return [
        row | {"text": f"{row['text']} (case {start + 37 * index + copy})"}
        for index, row in enumerate(tickets)
        for copy in range(count)
    ]


def test_near_copies_of_a_demonstration_are_not_measured():
    task, rows, *_ = resolve_fit(FitRequest(examples=with_references(TICKETS[:60], 3)))
    shown = {row.fields["text"].rpartition(" (")[0] for row in task.demonstrations}
    assert len(shown) == len(task.demonstrations) > 0
    assert len(rows) == 3 * (60 - len(shown))
    assert shown.isdisjoint(row.fields["text"].rpartition(" (")[0] for row in rows)


def test_the_report_holds_on_fresh_rows(service):
    # A model with random weights knows nothing of the labels, but can recognise a text that it has seen.
    examples = with_references(TICKETS[:32], 4)
    report = fit(service, method="auto", examples=examples, prompt=TEMPLATE).report
    fresh = evaluate(service, with_references(TICKETS[100:], 1))
    assert report.accuracy.low < fresh.report.accuracy.value < report.accuracy.high < 0.75
    assert "seen_examples" not in warnings(fresh)
    assert "seen_examples" in warnings(evaluate(service, with_references(TICKETS[:8], 1, start=9000)))


def test_a_text_stays_in_one_fold_whatever_its_features(service):
    # The labels are arbitrary, so only recognising a text from another fold could predict them.
    texts = made_up(30, 4)
    examples = [
        {"text": text, "amount": 7 * index + copy * 311, "label": "ab"[index % 2]}
        for index, text in enumerate(texts)
        for copy in range(4)
    ]
    report = fit(service, method="auto", examples=examples, features=["amount"], prompt=TEMPLATE).report
    assert report.accuracy.value < 0.75


def test_a_blank_or_common_text_does_not_join_rows_with_other_features():
    texts = [""] * 3 + ["No comment"] * 17 + made_up(10, 4) * 2
    rows = [Row("", {"text": text, "amount": str(index)}, "a") for index, text in enumerate(texts)]
    task = Task({"a": ["a"]}, Prompt(template="{text} {label}"), features=learn_features(["amount"], rows))
    assert joined_by_text(task, rows, row_groups(rows)).tolist() == [*range(30), *range(20, 30)]


def test_common_scores_are_copies_only_under_one_id():
    [scores] = (row["log_probs"] for row in data.rows([1, 0]))
    rows = [Row("", {}, "a", id, log_probs=scores) for id in (None, None, 1, 2, "1")]
    assert row_groups(rows).tolist() == [0, 1, 2, 3, 2]


def test_a_file_of_precise_scores_that_was_pasted_twice_has_copies():
    assert row_groups(read_rows(data.rows([10, 10]) * 2, [], "examples")).tolist() == [*range(20)] * 2


def test_a_footer_joins_no_texts_even_if_nearly_all_have_one_label():
    texts = [text + SIGNATURE * (number % 2) for number, text in enumerate(made_up(200, 5))]
    assert len(set(groups(texts, ["spam" if number % 9 == 0 else "ok" for number in range(200)]))) == 200


@pytest.mark.parametrize("label", [None, "a"])
def test_many_copies_of_each_text_are_still_found(label):
    names = made_up(12, 1, seed=1)
    texts = [f"{text} #{1000 + copy} {names[copy]}" for copy in range(12) for text in made_up(20, 15)]
    assert groups(texts, [label] * len(texts)) == [*range(20)] * 12
