"""What a task should hold after any operations, kept in plain lists.

A label is a set of meanings, which a rename keeps and a merge unites. A word is one row that somebody sent.
"""

import itertools
from dataclasses import dataclass, field, replace

_CLOCK = itertools.count()


@dataclass(frozen=True)
class Word:
    text: str
    meanings: frozenset
    id: str
    is_random: bool = False
    scope: frozenset | None = None  # A multilabel row says nothing of any other meaning.
    at: int = field(default_factory=lambda: next(_CLOCK))


@dataclass(frozen=True)
class Version:
    labels: dict  # This maps each name to its meanings.
    outside: frozenset = frozenset()  # These names are out of scope.
    words: tuple = ()

    def name_of(self, meanings):
        return next((name for name, own in self.labels.items() if meanings <= own), None)

    def can_use(self, word):
        """Whether it has apart none of the labels that the word's label merges."""
        return word.scope is not None or self.name_of(word.meanings) is not None

    def examples(self, gone):
        """Each occurrence of a text as [text, names, is random], after the latest word on it."""
        occurrences = {}
        for word in sorted(self.words, key=lambda word: word.at):
            if word in gone:
                continue
            own = occurrences.setdefault(word.text, [])
            spoken = [each for each in own if not (word.is_random and each[1])]
            if not spoken:
                own += (spoken := [[frozenset(), False]])
            for each in spoken:
                each[0] = word.meanings if word.scope is None else each[0] - word.scope | word.meanings
                each[1] |= word.is_random
        return [
            (text, tuple(sorted(name for name, own in self.labels.items() if own & meanings)), is_random)
            for text, own in occurrences.items()
            for meanings, is_random in own
        ]

    def plus(self, words):
        return replace(self, words=(*self.words, *(word for word in words if word not in self.words)))


@dataclass
class Task:
    versions: dict = field(default_factory=dict)
    active: int = 0
    drafts: set = field(default_factory=set)
    feedback: list = field(default_factory=list)
    gone: set = field(default_factory=set)  # These words were taken back or erased.
    pool: set = field(default_factory=set)

    def words(self):
        return {*self.feedback, *(word for own in self.versions.values() for word in own.words)} - self.gone

    def add(self, number, version, activate=True, draft=False):
        self.versions[number] = replace(version, words=tuple(w for w in version.words if w not in self.gone))
        if draft:
            self.remove(self.drafts)
            self.drafts.add(number)
        elif activate:
            self.active = number

    def remove(self, numbers):
        for number in list(numbers):
            del self.versions[number]
            self.drafts.discard(number)

    def forget(self, words):
        self.gone.update(words)
        self.feedback = [word for word in self.feedback if word not in self.gone]
