"""Combines the log-probabilities of tokens into those of labels."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from quadcal.arrays import Floats
from quadcal.errors import InvalidInput, quoted
from quadcal.scoring.tree import Encoded, Tokens
from quadcal.task.prompt import Scoring


def _word_tokens(encoded: Encoded) -> list[Tokens]:
    """Return tokens for each word, which equal another word's only if the model cannot tell them apart."""
    if len(encoded.trees) > 1:
        return [(*tree.prefix, *tree.tokens) for tree in encoded.trees]
    return list(encoded.trees[0].continuations)


def first_clash(words: Sequence[Sequence[str]], keys: Iterable[Hashable]) -> str | None:
    """Name two words of different labels that have the same key, if any do. `keys` has one for each word."""
    seen: dict[Hashable, tuple[int, str]] = {}
    labelled = [(label, word) for label, group in enumerate(words) for word in group]
    for (label, word), key in zip(labelled, keys):
        other_label, other = seen.setdefault(key, (label, word))
        if other_label != label:
            return f"{quoted(other)} and {quoted(word)}"
    return None


def check_distinct(encoded: Encoded, words: Sequence[Sequence[str]], scoring: Scoring) -> None:
    """Raise `InvalidInput` if words of two different labels have the same tokens."""
    if both := first_clash(words, _word_tokens(encoded)):
        same = "first token" if scoring == "first_token" else "tokens"
        hint = "Give one of them another word" + ", or use sum scoring" * (scoring == "first_token")
        raise InvalidInput("indistinct_labels", f"{both} have the same {same}.", hint=hint + ".")


def label_scores(encoded: Encoded, sums: Floats, words: Sequence[Sequence[str]], scoring: Scoring) -> Floats:
    """Return each label's log-probability, summed over its words. `sums` has each word's log-probability."""
    if scoring == "mean":
        sums = sums / [len(tokens) for tokens in encoded.trees[0].continuations]
    scored = iter(zip(_word_tokens(encoded), sums))
    # The dictionary ensures that two words of a label with the same tokens are counted once.
    unique = [dict(next(scored) for _ in group) for group in words]
    return np.array([np.logaddexp.reduce(list(group.values())) for group in unique])
