"""JSON rows whose text or label is nested, or is part of a chat."""

import json

import pytest

from quadcal.errors import InvalidInput
from quadcal.files.reading import Tagging
from tests.files.saving import opened, read, table, texts
from tests.tiny import TICKETS

PAIRS = [(row["text"], row["label"]) for row in TICKETS[:12]]
TEXTS = [text for text, _ in PAIRS]


def jsonl(write):
    return "\n".join(json.dumps(write(*pair)) for pair in PAIRS)


def pairs(found):
    return [(row["text"], row["label"]) for row in found.examples()]


def chat(*turns):
    return [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 9, turns)]


@pytest.mark.parametrize("path", ["review.votes.0.team", "review.votes.-1.team", "review.final.team"])
def test_a_path_names_a_nested_value_then_and_later(path):
    def row(text, label):
        return {"mail": {"body": text}, "review": {"votes": [{"team": label}], "final.team": label}}

    found = opened(jsonl(row), text_columns=["mail.body"], label_column=path)
    assert pairs(found) == PAIRS
    assert pairs(opened(jsonl(row), fields=["text"], remembered=found.layout())) == PAIRS
    assert list(texts(jsonl(row), remembered=found.layout())) == TEXTS
    applied = found.layout().apply(row(*PAIRS[0]))
    assert (applied["text"], applied["label"]) == PAIRS[0]


def test_paths_are_suggested_but_never_guessed():
    found = opened(jsonl(lambda text, label: {"body": text, "user": {"description": text, "team": label}}))
    assert (found.info.text_columns, found.info.label_column) == (["body"], None)
    assert (found.label_candidates(), found.sample[0]["user.team"]) == (["user.team"], PAIRS[0][1])


@pytest.mark.parametrize(
    "write",
    [
        lambda text, label: {"messages": [{"role": "system", "content": "Route it."}, *chat(text, label)]},
        lambda text, label: {"messages": chat([{"type": "text", "text": text}], label)},
        lambda text, label: {"talk": [{"from": "human", "value": text}, {"from": "gpt", "value": label}]},
        lambda text, label: {"messages": chat(text), "label": label},
        lambda text, label: {"messages": chat(text, f"I passed it to {label}"), "category": label},
    ],
)
def test_a_chats_prompt_is_the_text(write):
    found = opened(jsonl(write))
    assert pairs(found) == PAIRS
    assert pairs(opened(jsonl(write), fields=["text"], remembered=found.layout())) == PAIRS
    assert list(texts(jsonl(write))) == list(texts(jsonl(write), remembered=found.layout())) == TEXTS
    assert opened(jsonl(write), tagging=Tagging()).examples()[0]["labels"] == [PAIRS[0][1]]


def test_earlier_turns_and_a_graded_reply_are_read():
    found = opened(jsonl(lambda text, label: {"messages": chat("Hi", "Hello", text, label)}))
    assert pairs(found)[0] == (f"user: Hi\nassistant: Hello\nuser: {TEXTS[0]}", PAIRS[0][1])
    graded = jsonl(lambda text, label: {"messages": chat(text, "Ask again"), "label": label == "billing"})
    found, whole = opened(graded), [f"user: {text}\nassistant: Ask again" for text in TEXTS]
    assert [text for text, _ in pairs(found)] == whole
    ungraded = jsonl(lambda text, _: {"messages": chat(text, "Ask again")})
    assert list(texts(ungraded, remembered=found.layout())) == whole


def test_a_taxonomy_is_its_path_in_a_cell_as_in_json():
    def cell(label):
        return [{"taxonomy": [["Desk", label]]}]

    in_cells = table([["text", "label"], *((text, json.dumps(cell(label))) for text, label in PAIRS)])
    for content in (in_cells, jsonl(lambda text, label: {"text": text, "label": cell(label)})):
        expected = [[f"Desk > {label}"] for _, label in PAIRS]
        assert [label for _, label in pairs(opened(content))] == expected
        assert [row["labels"] for row in opened(content, tagging=Tagging()).examples()] == expected


def test_a_missing_key_is_null_unless_the_text_has_another_name():
    content = '{"text": "a", "label": "x"}\n{"label": "y"}\n'
    assert read(content) == ([{"text": "a", "label": "x"}, {"text": None, "label": "y"}], ["keys_missing"])
    assert list(texts(content)) == ["a", None]
    with pytest.raises(InvalidInput, match="line 3 lacks 'text', but has 'body'"):
        read(content + '{"body": "b", "label": "y"}')
