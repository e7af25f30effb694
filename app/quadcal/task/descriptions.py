"""Reads what each label means, and turns that into the texts that the models see."""

import re
from collections.abc import Mapping
from typing import TypeAlias

from quadcal.task.labels import Labels, refuse_unknown
from quadcal.task.prompt import Prompt
from quadcal.task.rows import fold

Descriptions: TypeAlias = Mapping[str, str]

MAX_DESCRIPTION_CHARS = 1000
# The descriptions are shown to the language model only while they leave it room for the input.
_MAX_GUIDE_LABELS, _MAX_GUIDE_BYTES = 30, 2000
_MAX_WORDS = 8
# A name that begins with such a word, in English or another common language, says what a text is not.
_NEGATION = re.compile(
    r"(not|non|no|nicht|keine?|pas|sin|sans|não|niet|geen|nie|inte|ikke|не)[\s_-]+\w|非|不是"
)
# These stand in for a batch of real texts. They show the model's bias far better than "N/A" does.
PLAIN_TEXTS = (
    "We went there last week and it was much as I had expected.",
    "What time does it start?",
    "The company said on Monday that it would look into the matter.",
    "I am not sure what to think about this one.",
    "Please let me know when you can.",
    "It is made of three parts, which are described below.",
)


def read_descriptions(given: Descriptions, labels: Labels) -> dict[str, str]:
    """Return each description under its label's own spelling, on one line. Blank ones are left out."""
    spellings = {fold(name): name for name in labels} | {name: name for name in labels}
    names = {name: spellings.get(name) or spellings.get(fold(name)) for name in given}
    refuse_unknown("descriptions", [name for name, own in names.items() if own is None], labels)
    return {str(names[name]): " ".join(text.split()) for name, text in given.items() if text.strip()}


def with_telling_words(labels: Labels, descriptions: Descriptions) -> Labels:
    """Have the model score the start of a label's description, where its only word is a code such as Q17."""
    found, taken = dict(labels), {fold(word) for words in labels.values() for word in words}
    for name, text in descriptions.items():
        word = " ".join(re.split(r"[.:;(]\s", text + " ")[0].split()[:_MAX_WORDS])[:100]
        if labels[name] == [name] and is_code(name) and word and fold(word) not in taken:
            found[name] = [word]
            taken.add(fold(word))
    return found


def is_code(name: str) -> bool:
    """Return whether a name is no word: it has no letters, or is short and has a digit or is all capitals."""
    letters = sum(map(str.isalpha, name))
    numbered = re.fullmatch(
        r"(?:label|class|queue|cat(?:egory)?|team|group|code)[\W_]*(?:\d+|[a-z])", name.lower()
    )
    is_short = name.isascii() and letters < (6 if re.search(r"\d", name) else 3 + name.isupper())
    return (
        bool(numbered) or not letters or (is_short and (not name.isalpha() or name.isupper() or letters < 2))
    )


def is_negation(name: str) -> bool:
    """Return whether a label's name is like "not spam", "non-toxic" or "NotUrgent"."""
    return bool(_NEGATION.match(fold(re.sub(r"^(No[tn])(?=[A-Z])", r"\1 ", name))))


def meaning(name: str, words: list[str], descriptions: Descriptions) -> str:
    """Return a sentence that stands for the texts of a label, for the sentence encoder."""
    described = descriptions.get(name)
    if described and is_code(name):
        return described
    topic = (words[0] if is_code(name) else name).replace("_", " ")
    return f"{topic}: {described}" if described else f"This text is about {topic}."


def with_guide(prompt: Prompt, labels: Labels, descriptions: Descriptions) -> Prompt:
    return prompt.model_copy(update={"instruction": prompt.instruction + guide(prompt, labels, descriptions)})


def guide(prompt: Prompt, labels: Labels, descriptions: Descriptions) -> str:
    """Return one demonstration for each label, whose text is its description, to end an instruction with.

    With no labelled example to show, these teach the model the form of an answer and the labels' words.
    """
    if len(prompt.template_fields) != 1 or len(labels) > _MAX_GUIDE_LABELS:
        return ""
    texts = {
        words[0]: descriptions.get(name) or f"This is about {words[0].replace('_', ' ').lower()}."
        for name, words in labels.items()
    }
    # Sorted, so that the order in which labels are declared does not move the scores.
    shown = "".join(
        prompt.demonstration({prompt.fields[0]: texts[word], "label": word}) for word in sorted(texts)
    )
    return shown if len(shown.encode()) <= _MAX_GUIDE_BYTES else ""
