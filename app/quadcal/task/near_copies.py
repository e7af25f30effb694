"""Finds texts that are nearly the same, such as one ticket that was sent again with another reference."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, pairwise
from statistics import median

import numpy as np
import regex
from rensa import RMinHash
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from quadcal.arrays import Ints

# References, amounts, dates and addresses differ between copies. A short number may be the whole message.
_REFERENCE = regex.compile(r"(?<![!-~])(?=[!-~]*[\d@])(?=(?:[!-/:-@]*+[^\W_]){4})[!-~]+", regex.ASCII)
# In scripts that have no spaces, each character is a word.
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{So}]|\w+")
_MAX_CHARACTERS = 4000

# Near-copies have the same pairs of words, or share at least this many and this part of them.
_MIN_SHARED, _MIN_SIMILARITY = 10, 0.55
# Two texts at that similarity become candidates 99 times in 100.
_BANDS, _HASHES_PER_BAND = 24, 3
_TEXTS_AT_A_TIME = 5000
# A smaller cluster does little harm even if it is a mistake.
_LARGE, _MOST, _MAX_ROUNDS = 10, 0.75, 3
# A word that varies, such as a name, changes two pairs.
_ONE_WORD, _TWO_WORDS = 2, 4


def near_copies(texts: Sequence[str], labels: Sequence[Hashable]) -> Iterator[Ints]:
    """Yield the positions of each set of near-copies among distinct texts. It takes about linear time.

    Texts with different labels are never near-copies, since what they differ in has decided the label.

    A signature or a form can make up most of many different texts. So a large cluster counts only if its
    texts say next to nothing besides what most of them say, and is otherwise searched again without that. Nor
    does it count if it holds most of a label, since that is then the label's usual form.
    """
    totals = Counter(labels)

    def is_one_text(cluster: Ints, own_pairs: float) -> bool:
        [(label, count)] = Counter(labels[index] for index in cluster).most_common(1)
        varies_little = own_pairs <= (
            _TWO_WORDS if label is not None and count == len(cluster) else _ONE_WORD
        )
        return varies_little and count <= _MOST * totals[label]

    def search(positions: Ints, ignored: frozenset[int], rounds: int) -> Iterator[Ints]:
        pairs = [_word_pairs(texts[index], ignored) for index in positions]
        for members in _clusters(pairs):
            cluster, sample = positions[members], [pairs[index].tolist() for index in members[:1000]]
            counts = Counter(chain.from_iterable(sample)) if len(cluster) >= _LARGE else {}
            common = {pair for pair, count in counts.items() if 2 * count > len(sample)}
            if not counts or is_one_text(cluster, median(len(set(own) - common) for own in sample)):
                yield from _parts(cluster, [labels[index] for index in cluster])
            elif common and rounds > 1:
                yield from search(cluster, ignored | common, rounds - 1)

    return search(np.arange(len(texts)), frozenset(), _MAX_ROUNDS)


def linked_groups(links: Sequence[Sequence[int]], count: int) -> Ints:
    """Number `count` items in order of appearance, so that those joined by a chain of links share one."""
    if not links:
        return np.arange(count)
    graph = coo_array((np.ones(len(links)), tuple(zip(*links))), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _word_pairs(text: str, ignored: frozenset[int]) -> Ints:
    """Return the hashes of the text's pairs of neighbouring words. A long text is judged by its two ends."""
    if len(text) > _MAX_CHARACTERS:
        text = f"{text[: _MAX_CHARACTERS // 2]} {text[-_MAX_CHARACTERS // 2 :]}"
    words = _WORD.findall(masked := _REFERENCE.sub(" _ ", text))
    if not any(map(str.isalpha, masked)):  # With nothing else to go by, the numbers are the message.
        return np.empty(0, np.uint64)
    [hashes] = RMinHash.hash_token_sets([list(map(" ".join, pairwise(["", *words, ""])))])
    return np.fromiter(set(hashes) - ignored, np.uint64)


def _clusters(pairs: Sequence[Ints]) -> list[Ints]:
    """Return the clusters of two or more texts. MinHash proposes the links, and each is then checked."""
    links = [link for link in _candidates(pairs) if _is_near(pairs[link[0]], pairs[link[1]])]
    return _parts(np.arange(len(pairs)), linked_groups(links, len(pairs)).tolist())


def _parts(positions: Ints, keys: Sequence[Hashable]) -> list[Ints]:
    """Return the sets of two or more positions that have the same key."""
    parts = defaultdict(list)
    for position, key in zip(positions.tolist(), keys):
        parts[key].append(position)
    return [np.array(part) for part in parts.values() if len(part) > 1]


def _candidates(pairs: Sequence[Ints]) -> list[list[int]]:
    """Pair each text with the previous one in each of its buckets, so a full bucket costs no more a text."""
    if len(usable := np.flatnonzero(list(map(len, pairs)))) < 2:
        return []
    parts = np.array_split(usable, len(usable) // _TEXTS_AT_A_TIME + 1)
    digests = np.concatenate([_digests([pairs[index] for index in part]) for part in parts])
    found = []
    for band in np.split(digests, _BANDS, axis=1):
        order = np.lexsort(band.T)
        same = (band[order[1:]] == band[order[:-1]]).all(axis=1)
        first, second = order[:-1][same], order[1:][same]
        # This estimate of the similarity spares most of the exact checks.
        likely = (digests[first] == digests[second]).mean(axis=1) >= _MIN_SIMILARITY - 0.15
        found.append(usable[first[likely]] * len(pairs) + usable[second[likely]])
    return np.column_stack(np.divmod(np.unique(np.concatenate(found)), len(pairs))).tolist()


def _digests(pairs: Sequence[Ints]) -> Ints:
    sets = [own.tolist() for own in pairs]
    matrix = RMinHash.digest_matrix_from_token_hash_sets(sets, _BANDS * _HASHES_PER_BAND, 0)
    return np.array(matrix.to_rows(), np.uint32)


def _is_near(first: Ints, second: Ints) -> bool:
    shared = len(set(first.tolist()).intersection(second.tolist()))
    either = len(first) + len(second) - shared
    return shared == either or shared >= max(_MIN_SHARED, _MIN_SIMILARITY * either)
