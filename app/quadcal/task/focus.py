"""Finds the sentences of a long text that matter to a task, by their embeddings and with no labels."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import regex

from quadcal.arrays import Bools, Floats
from quadcal.task.prompt import Fields
from quadcal.task.text import head

# Beyond either of these bounds, only a text's two ends are read.
MAX_CHARS, MAX_SENTENCES = 40_000, 1000
# A task reads texts whole up to the first of these sizes, in bytes, that is twice what its examples need.
LIMITS = 512, 1024
# These are the sizes of an excerpt that is to hold a request, and of one that is to stand for a document.
REQUEST_BYTES, DOCUMENT_BYTES, _CLOSING_BYTES = 768, 2000, 450
# A passage is clearly the request if no other sentence's relevance comes within this of its best one's.
_CLEAR_LEAD = 0.2
# A text has no other talk if its median sentence lies this far towards the anchor, where examples lie at 1.
_ON_TOPIC = 0.65
_RIDGE, _ANCHOR_WEIGHT = 0.5, 10

_BREAK = regex.compile(r"(?<=\p{STerm}[\"'\p{Pe}\p{Pf}]?)\s+|(?<=[\u3002\uff01\uff1f])|\n(?!\p{Ll})")
_SENTENCE_BYTES = 380
_HAS_WORDS = regex.compile(r"[\p{L}\p{N}\p{So}]")


@dataclass(frozen=True, eq=False)
class Focus:
    """Says how a task reads a field that is longer than its `limit`."""

    limit: int
    n_rows: int  # It was chosen for this many rows.
    # For each encoder, this has a row for each field: the mean embedding of the sentences that matter.
    anchors: Mapping[str, Floats] = field(default_factory=dict)
    searched: bool = False  # It is true if the anchors had to be found within long examples.
    # If there are any of these, the encoders average all sentences. They are each one's embeddings of the
    # labels' names, by which the other models' excerpt is then chosen.
    names: Mapping[str, Floats] = field(default_factory=dict)

    @cached_property
    def key(self) -> tuple[int, str]:
        """Return what a long text's features depend on. Any sample of short examples gives like anchors."""
        vectors = self.names or (self.anchors if self.searched else {})
        return self.limit, hashlib.sha256(b"".join(own.tobytes() for own in vectors.values())).hexdigest()

    def is_long(self, text: str) -> bool:
        return 4 * len(text) > self.limit and size(text) > self.limit

    def long_rows(self, inputs: Iterable[Fields]) -> Bools:
        return np.array([any(map(self.is_long, fields.values())) for fields in inputs], bool)


def limit_for(texts: Sequence[str]) -> int:
    usual = np.quantile(list(map(size, texts)), 0.9) if texts else np.inf
    return next((limit for limit in LIMITS if 2 * usual <= limit), LIMITS[-1])


def size(text: str) -> int:
    """Return the text's bytes in UTF-8, which tell its tokens in any script better than its characters do."""
    return len(text.encode(errors="replace"))


def sentences_of(text: str) -> tuple[list[str], bool]:
    """Return the text's distinct sentences, of which long ones are divided, and whether any were left out."""
    if is_cut := len(text) > MAX_CHARS:
        text = f"{head(text, MAX_CHARS // 2)}\n\n{text[-MAX_CHARS // 2 :]}"
    pieces = (piece for own in _BREAK.split(text) for piece in _divided(" ".join(own.split())))
    found = list(dict.fromkeys(filter(_HAS_WORDS.search, pieces))) or [
        head(text.strip(), _SENTENCE_BYTES // 4)
    ]
    if len(found) > MAX_SENTENCES:
        return found[: MAX_SENTENCES // 2] + found[-MAX_SENTENCES // 2 :], True
    return found, is_cut


def _divided(sentence: str) -> Iterable[str]:
    while (parts := -(-size(sentence) // _SENTENCE_BYTES)) > 1:
        start = head(sentence, len(sentence) // parts) or sentence[: len(sentence) // parts]
        start = start[:space] if (space := start.rfind(" ")) > len(start) / 2 else start
        sentence = sentence[len(start) :].lstrip()
        yield start
    yield sentence


def excerpt(sentences: Sequence[str], relevance: Floats, room: int = REQUEST_BYTES) -> list[int]:
    """Return the positions of as many of the most relevant sentences as fit, in order."""
    order = np.argsort(-relevance, kind="stable")
    fits = np.cumsum([size(sentences[index]) for index in order]) <= room
    return sorted(order[: max(fits.sum(), 1)].tolist())


def with_ends_first(sentences: Sequence[str], relevance: Floats) -> Floats:
    """Rank the first sentence and the last few highest, since a title and a conclusion sum a document up."""
    is_end = np.cumsum([size(own) for own in reversed(sentences)])[::-1] <= _CLOSING_BYTES
    is_end[0] = size(sentences[0]) <= _CLOSING_BYTES / 3
    return relevance + is_end * (np.ptp(relevance) + 1)


def outstanding(relevance: Floats) -> tuple[slice, bool]:
    """Return the run of sentences that most exceeds half of the best one's lead, and whether it is clear."""
    sums = np.append(0, np.cumsum(relevance - (np.median(relevance) + relevance.max()) / 2))
    end = int(np.argmax(sums[1:] - np.minimum.accumulate(sums[:-1]))) + 1
    run = slice(int(np.argmin(sums[:end])), end)
    return run, bool(relevance[run].max() - np.delete(relevance, run).max(initial=-np.inf) >= _CLEAR_LEAD)


def is_on_topic(embeddings: Floats, anchor: Floats) -> bool:
    return bool(np.median(embeddings @ anchor) >= _ON_TOPIC * (anchor @ anchor))


def relevance(embeddings: Sequence[Floats], anchors: Sequence[Floats]) -> Floats:
    """Return how far each sentence departs from the rest of its text, towards the anchors.

    A ridge regression learns 1 for the anchor and 0 for the other sentences, and predicts the one that is
    left out. That discounts what the surrounding talk has in common with the task. Each encoder has one of
    `embeddings` and one of `anchors`.
    """
    blocks = []
    for own, anchor in zip(embeddings, anchors):
        rows = np.vstack([own, anchor]).astype(np.float32) - anchor
        blocks.append(rows / np.sqrt(len(anchors) * np.mean(np.square(rows[:-1]).sum(axis=1)) + 1e-9))
    rows, penalties = np.hstack(blocks), np.append(np.ones(len(blocks[0]) - 1), _ANCHOR_WEIGHT**-2)
    inverse = np.linalg.inv(rows @ rows.T + 1 + _RIDGE * np.diag(penalties))
    return -inverse[:-1, -1] / np.diag(inverse)[:-1]


def partiality(embeddings: Sequence[Floats], names: Sequence[Floats]) -> Floats:
    """Return how much nearer each sentence is to one label's name than to the others."""
    total = 0
    for own, vectors in zip(embeddings, names):
        leanings = own.astype(np.float32) @ (vectors - vectors.mean(axis=0, dtype=np.float32)).T
        total = total + leanings / (leanings.std() + 1e-9)
    return np.max(total, axis=1)


def oddness(embeddings: Sequence[Floats]) -> Floats:
    """Return how unlike the rest of its text each sentence is."""
    likeness = [own @ own.mean(axis=0, dtype=np.float32) for own in embeddings]
    return -np.sum([own / (own.std() + 1e-9) for own in likeness], axis=0)


def average(sentences: Sequence[str], embeddings: Floats) -> Floats:
    """Return the embedding of a whole text, from those of its sentences."""
    total = np.sqrt(list(map(len, sentences))) @ embeddings.astype(np.float32)
    return (total / (np.linalg.norm(total) or 1)).astype(np.float16)
