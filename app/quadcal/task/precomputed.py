"""Turns a list of likely tokens into label scores, for precomputed scores and for hosted models alike."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from quadcal.arrays import Bools, Floats, Ints
from quadcal.errors import InvalidInput, quoted
from quadcal.task.labels import Labels
from quadcal.task.rows import Row

# Beyond this, squares of scores lose all precision.
_LARGEST = 1e12
# A shorter token could begin too many other words.
_MIN_PREFIX_BYTES = 3
# A label with no score is at most a tenth as likely as the likeliest label, and half as likely as any other.
# A wider gap below the least likely one would cost accuracy, as the scores would jump at the list's end.
_BELOW_BEST, _BELOW_WORST = math.log(10), math.log(2)
# A list that seems to hold all the probability is taken to leave this much, as its values are rounded.
_LEAST_LEFT_OVER = 1e-9

# A version reads scores by the rules that it learned from. Under "lowest", a label with no score takes the
# lowest in the list unless it would then tie for first, and -1000 is a real score. Under "exact", keys must
# also match to the letter.
ScoreRules: TypeAlias = Literal["bounded", "lowest", "exact"]


class ListedScores(NamedTuple):
    """Holds the label scores that a list of tokens gives. Its arrays have a leading axis for several rows."""

    scores: Floats  # A label that is not listed has the score that `missing_score` gives.
    listed: Bools  # The label has a token in the list.
    whole: Bools  # The label's score comes from whole words, and not from a word's first token.
    top_is_label: Bools  # The likeliest token counts for some label.


class TokenMatcher:
    """Decides which label each token counts for.

    Spaces around a token are ignored. So is its case, unless case tells two labels apart. A word that is
    not listed is stood in for by the longest listed token that begins it, and begins no other label's word.
    """

    def __init__(
        self, words: Sequence[Sequence[str]], names: Sequence[str] = (), rules: ScoreRules = "bounded"
    ) -> None:
        """Prepare for labels with these `words`. Their `names` match too, and win over another's word."""
        self._count, self._rules, exact = len(words), rules, rules == "exact"
        scored = {word: column for column, own in enumerate(words) for word in own}
        self._exact = scored | {name: column for column, name in enumerate(names)}
        folded = {(word.strip().casefold(), column) for word, column in self._exact.items()}
        self._cased = exact or len(folded) > len(dict(folded))
        self._whole = {self._normalise(word): column for word, column in self._exact.items()}
        self._words = [] if exact else sorted({self._normalise(word) for word in scored})
        # Rows of precomputed scores usually all have the same keys.
        self._match = lru_cache(maxsize=1)(self._match_tokens)

    def label_scores(self, tokens: tuple[str, ...], log_probs: Sequence[float]) -> ListedScores:
        columns, whole = self._match(tokens)
        values, scores = np.array(log_probs, dtype=float), np.full(self._count, -np.inf)
        np.logaddexp.at(scores, columns[columns >= 0], values[columns >= 0])
        listed = scores > -np.inf
        top_is_label = columns[values.argmax()] >= 0
        if not listed.all():
            keeps_lowest = self._rules != "bounded" and values.min() < scores.max()
            scores[~listed] = values.min() if keeps_lowest else missing_score(values, scores)
        return ListedScores(scores, listed, whole & listed, top_is_label)

    def complete_scores(self, maps: Sequence[Mapping[str, Any]]) -> ListedScores | None:
        """Return `label_scores` for many rows at once, or None unless they are of the simplest kind.

        All must list the same tokens, which cover every label, with numbers that are plainly real scores.
        """
        tokens, numbers = tuple(maps[0]), list(chain.from_iterable(own.values() for own in maps))
        if not tokens or set(map(tuple, maps)) != {tokens} or not set(map(type, numbers)) <= {float}:
            return None
        (columns, whole), values = self._match(tokens), np.array(numbers).reshape(len(maps), -1)
        if len(set(columns[columns >= 0].tolist())) < self._count or not (np.abs(values) < 999).all():
            return None
        scores = np.full((len(maps), self._count), -np.inf)
        np.logaddexp.at(scores.T, columns[columns >= 0], values.T[columns >= 0])
        listed = np.ones(scores.shape, bool)
        return ListedScores(scores, listed, listed & whole, columns[values.argmax(axis=1)] >= 0)

    def _match_tokens(self, tokens: tuple[str, ...]) -> tuple[Ints, Bools]:
        """Return each token's label column or -1, and which labels needed no stand-in."""
        normalised = list(map(self._normalise, tokens))
        stand_ins: dict[str, str] = {}
        for token in sorted(set(normalised), key=len):
            stand_ins |= dict.fromkeys(self._words_begun_by(token), token)
        prefixes = {token: self._whole[word] for word, token in stand_ins.items() if token not in self._whole}
        whole = np.ones(self._count, dtype=bool)
        whole[list(prefixes.values())] = False
        columns = [
            self._exact.get(token, self._whole.get(key, prefixes.get(key, -1)))
            for token, key in zip(tokens, normalised)
        ]
        return np.array(columns), whole

    def _words_begun_by(self, token: str) -> list[str]:
        """Return the words that the token may stand for. They all belong to one label."""
        start, end = (bisect_left(self._words, bound) for bound in (token, token + "\U0010ffff"))
        by_label = defaultdict(list)
        for word in self._words[start:end] if token else []:
            by_label[self._whole[word]].append(word)
        if token in self._whole:
            return by_label[self._whole[token]]
        groups = [words for words in by_label.values() if token in map(first_word, words)]
        if not groups and len(token.encode()) >= _MIN_PREFIX_BYTES:
            groups = list(by_label.values())
        return groups[0] if len(groups) == 1 else []

    def _normalise(self, text: str) -> str:
        return text.strip() if self._cased else text.strip().casefold()


def missing_score(tokens: Floats, labels: Floats) -> float:
    """Return the score of the `labels` that are -inf, given the log-probabilities of the listed `tokens`.

    Such a label is no likelier than any listed token, and ranks below every listed label. Together they get
    no more than the probability that the list leaves over.
    """
    listed = labels[labels > -np.inf]
    left_over = max(-math.expm1(min(np.logaddexp.reduce(tokens), 0)), _LEAST_LEFT_OVER)
    gaps = [listed.max() - _BELOW_BEST, listed.min() - _BELOW_WORST] if len(listed) else []
    return float(min(tokens.min(), math.log(left_over / (len(labels) - len(listed))), *gaps))


def is_placeholder(value: float, highest: float, rules: ScoreRules = "bounded") -> bool:
    """Return whether a log-probability stands for minus infinity, in a list whose best is `highest`.

    Servers write -9999 or the lowest float. Programs write -1000, -1e9 and the like, but the sum over a long
    text can really be that low, so these count only beside a score that is nowhere near them.
    """
    return value == -9999 or value < -1e30 or (rules == "bounded" and value <= -999 and highest > -100)


def first_word(word: str) -> str:
    return word.replace("_", " ").strip().partition(" ")[0]


def precomputed_scores(rows: Sequence[Row], labels: Labels, rules: ScoreRules = "bounded") -> ListedScores:
    """Return the label scores that the rows' `log_probs` give, with the shape (rows, labels)."""
    matcher = TokenMatcher(list(labels.values()), list(labels), rules)
    if found := matcher.complete_scores([row.log_probs or {} for row in rows]):
        return found
    reals = (real_scores(row, rules) for row in rows)
    by_row = (matcher.label_scores(tuple(real), list(real.values())) for real in reals)
    return ListedScores(*map(np.array, zip(*by_row)))


def real_scores(row: Row, rules: ScoreRules = "bounded") -> dict[str, float]:
    given = {key: value for key, value in (row.log_probs or {}).items() if value is not None}
    numbers = {k: v for k, v in given.items() if isinstance(v, int | float) and not isinstance(v, bool)}
    highest, real = max(numbers.values(), default=0), {}
    for key, value in given.items():
        if key in numbers and is_placeholder(value, highest, rules):
            continue
        if key not in numbers or abs(value) > _LARGEST or math.isnan(value):
            detail = f"{row.where}: log_probs[{quoted(key)}] must be a log-probability, not {quoted(value)}."
            raise InvalidInput("invalid_scores", detail)
        real[key] = float(value)
    if not real:
        raise InvalidInput("invalid_scores", f"{row.where}: log_probs holds no real score.")
    return real
