"""From the log-probabilities of tokens to those of labels."""

from collections.abc import Sequence

import numpy as np

from quadcal.arrays import Floats
from quadcal.errors import InvalidInput, quoted
from quadcal.scoring.tree import Encoded, Tokens
from quadcal.task.prompt import Scoring


def _word_tokens(encoded: Encoded) -> list[Tokens]:
    """For each word, tokens that equal another word's only if the model cannot tell the two apart."""
    if len(encoded.trees) > 1:
        return [(*tree.prefix, *tree.tokens) for tree in encoded.trees]
    return list(encoded.trees[0].continuations)


def check_distinct(encoded: Encoded, words: Sequence[Sequence[str]], scoring: Scoring) -> None:
    seen: dict[Tokens, tuple[int, str]] = {}
    owned = [(label, word) for label, own in enumerate(words) for word in own]
    for (label, word), tokens in zip(owned, _word_tokens(encoded)):
        other_label, other = seen.setdefault(tokens, (label, word))
        if other_label != label:
            same = "first token; use sum scoring or" if scoring == "first_token" else "tokens;"
            detail = f"{quoted(other)} and {quoted(word)} have the same {same} give one of them another word."
            raise InvalidInput("indistinct_labels", detail)


def label_scores(encoded: Encoded, sums: Floats, words: Sequence[Sequence[str]], scoring: Scoring) -> Floats:
    """Add up the probabilities of each label's words. `sums` has each word's log-probability."""
    if scoring == "mean":
        sums = sums / [len(tokens) for tokens in encoded.trees[0].continuations]
    scored = iter(zip(_word_tokens(encoded), sums))
    # The dictionary counts once two words of a label that came to the same tokens.
    return np.array([np.logaddexp.reduce(list(dict(next(scored) for _ in own).values())) for own in words])
