import pytest
from hypothesis import given
from hypothesis import strategies as st

from quadcal.errors import InvalidInput
from quadcal.task.prompt import Prompt, check_template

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
    assert message in raised.value.detail
