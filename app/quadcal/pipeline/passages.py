"""Reads a long text sentence by sentence with the encoders, and chooses what the other models read of it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from quadcal.arrays import Floats
from quadcal.task.focus import (
    DOCUMENT_BYTES,
    Focus,
    average,
    excerpt,
    is_on_topic,
    outstanding,
    partiality,
    relevance,
    sentences_of,
    with_ends_first,
)

# This takes the name of an encoder's source and some texts.
Embed: TypeAlias = Callable[[str, Sequence[str]], Floats]

# Texts are embedded together until they have this many sentences, which bounds the memory.
_SENTENCES_AT_A_TIME = 1000


class Reading(NamedTuple):
    """Holds what the models read of one field."""

    text: str
    embeddings: Mapping[str, Floats] = {}  # An encoder that has one here does not read `text`.
    is_cut: bool = False
    is_unclear: bool = False  # Another passage of the field might as well have been chosen.


class Scan(NamedTuple):
    """Holds a long text's sentences, and each encoder's embeddings of them."""

    sentences: list[str]
    embeddings: dict[str, Floats]
    is_cut: bool

    def relevance(self, focus: Focus, field: int) -> Floats:
        anchors = [focus.anchors[name][field] for name in self.embeddings]
        return relevance(list(self.embeddings.values()), anchors)

    def averaged(self, positions: Sequence[int] | None = None) -> dict[str, Floats]:
        kept = list(range(len(self.sentences)) if positions is None else positions)
        sentences = [self.sentences[index] for index in kept]
        return {name: average(sentences, own[kept]) for name, own in self.embeddings.items()}

    def chosen(self, focus: Focus, field: int) -> tuple[list[int], bool]:
        """Return the positions of the excerpt's sentences, and whether the choice is in doubt.

        The text is a document to be summed up, a request with no other talk, or a request among other talk.
        """
        if focus.names:
            names = [focus.names[name] for name in self.embeddings]
            scores = partiality(list(self.embeddings.values()), names)
            return excerpt(self.sentences, with_ends_first(self.sentences, scores), DOCUMENT_BYTES), False
        scores, (name, first) = self.relevance(focus, field), next(iter(self.embeddings.items()))
        # Anchors that were searched for are like no whole text, so they cannot say that one is on topic.
        if not focus.searched and is_on_topic(first, focus.anchors[name][field]):
            return excerpt(self.sentences, scores), False
        run, is_clear = outstanding(scores)
        # If the examples were long too, the report and the guarantees have measured the wrong choices.
        in_doubt = not (is_clear or focus.searched)
        return [run.start + index for index in excerpt(self.sentences[run], scores[run])], in_doubt

    def reading(self, focus: Focus, field: int) -> Reading:
        chosen, in_doubt = self.chosen(focus, field)
        text = " ".join(self.sentences[index] for index in chosen)
        return Reading(text, self.averaged() if focus.names else {}, self.is_cut, in_doubt)


def scans(texts: Sequence[str], encoders: Collection[str], embed: Embed) -> Iterator[Scan]:
    waiting: list[tuple[list[str], bool]] = []
    for count, text in enumerate(texts, 1):
        waiting.append(sentences_of(text))
        ends = np.cumsum([len(sentences) for sentences, _ in waiting])
        if ends[-1] >= _SENTENCES_AT_A_TIME or count == len(texts):
            flat = [sentence for sentences, _ in waiting for sentence in sentences]
            parts = {name: np.split(embed(name, flat), ends[:-1]) for name in encoders}
            for index, (sentences, is_cut) in enumerate(waiting):
                yield Scan(sentences, {name: own[index] for name, own in parts.items()}, is_cut)
            waiting = []
