"""Decides whether a task's texts call for a multilingual encoder."""

import threading
from collections.abc import Mapping, Sequence

import regex
from cachetools import cached
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from quadcal.cleaning import clean

# English sets have up to 1% of texts, such as lists of names, that seem to be in another language.
_FOREIGN_SHARE = 0.05
_MOST_TEXTS, _MOST_CHARS = 2000, 1000
_LATIN = regex.compile(r"\p{Latin}")
_OTHER_SCRIPT = regex.compile(r"[\p{L}--\p{Latin}--\p{Common}]", regex.V1)
# The detector names some language for any text, and is often wrong on a few English words. With these two
# bounds it takes about one English text in 1,000 for foreign, and finds most foreign texts of four words.
_LEAST_PROBABILITY, _LEAST_ODDS_AGAINST_ENGLISH = 0.3, 30
_NO_LANGUAGE = "zxx"


def is_multilingual(inputs: Sequence[Mapping[str, str]]) -> bool:
    """Return whether at least one input in twenty is not in English."""
    sample = inputs[:: len(inputs) // _MOST_TEXTS + 1]
    foreign = sum(_is_foreign(" ".join(clean(text)[:_MOST_CHARS] for text in row.values())) for row in sample)
    return foreign > 0 and foreign >= _FOREIGN_SHARE * len(sample)


def _is_foreign(text: str) -> bool:
    # The script settles texts that are too short for the detector. Names in Latin letters are common in them.
    if 2 * len(_OTHER_SCRIPT.findall(text)) > len(_LATIN.findall(text)):
        return True
    ranked = _detector().rank(text)
    language, probability = ranked[0]
    least = max(_LEAST_PROBABILITY, _LEAST_ODDS_AGAINST_ENGLISH * dict(ranked)["en"])
    return language != _NO_LANGUAGE and probability > least


@cached({}, condition=threading.Condition())
def _detector() -> LanguageIdentifier:
    """Load the detector once, and only when it is needed, since it takes half a second and 75 MB."""
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
