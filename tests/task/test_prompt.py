from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quadcal.errors import InvalidInput
from quadcal.task.prompt import Prompt, check_template
from quadcal.task.slots import slots

braces = st.lists(
    st.sampled_from(["{text}", "{label}", "{b}", "{0.__class__}", "{", "}", "\\1", "%s", " "])
).map("".join)


@given(a=braces, b=braces)
def test_users_text_stays_text(a, b):
    prompt = Prompt(
        instruction=b,
        template='{"tier": 2} {text}|{b}: {label}',
        demonstrations=[{"text": b, "b": a, "label": a}],
    )
    assert prompt.context({"text": a, "b": b}) == f'{b}{{"tier": 2}} {b}|{a}: {a}\n\n{{"tier": 2}} {a}|{b}:'
    assert prompt.continuation({}, a) == f" {a}"


@given(template=st.lists(braces | st.text(max_size=3)).map("".join), text=st.text(), chat=st.booleans())
@settings(max_examples=500)
def test_any_template_is_refused_or_filled_within_its_size(template, text, chat):
    for scoring in ("sum", "channel"):
        with suppress(InvalidInput):
            check_template(template, scoring)
            row = dict.fromkeys(slots(template), text)
            prompt = Prompt(template=template, demonstrations=[row | {"label": "word"}], chat=chat)
            written = prompt.context(dict.fromkeys(prompt.fields, ""), "word")
            whole = "".join(turn["content"] for turn in written) if chat else written
            assert len(whole) <= prompt.size
            assert text.strip() in whole
            assert "word" in whole + prompt.continuation(row, "word")


def test_demonstrations_show_the_first_word_of_their_label():
    prompt = Prompt(
        template="{text} -> {label}!", separator=";", demonstrations=[{"text": "x", "label": "tech"}]
    )
    assert prompt.showing({"tech": ["Technical", "Bug"]}).context({"text": "y"}) == "x -> Technical!;y ->"


@pytest.mark.parametrize(
    ("template", "scoring", "message"),
    [
        ("{text}", "sum", "holds it 0 times"),
        ("{text} {label} {label}", "sum", "holds it 2 times"),
        ("{label} {text}", "sum", "before {label}"),
        ("{text} {label}", "channel", "{label} first"),
        ("{id} {text} {label}", "sum", "reserved name 'id'"),
    ],
)
def test_unusable_templates(template, scoring, message):
    with pytest.raises(InvalidInput) as raised:
        check_template(template, scoring)
    assert message in str(raised.value)
