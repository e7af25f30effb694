"""Splits cells such as `billing, refund` into labels, and asks where that could be done in two ways."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from quadcal.errors import InvalidInput, Notice, quoted
from quadcal.files.reading import Reading, Tagging
from quadcal.task.rows import fold

MAX_SEPARATOR_CHARS = 16

# A shell or curl would take most of these characters for its own, so each has a name too.
_NAMES = {"newline": "\n", "pipe": "|", "semicolon": ";", "comma": ",", "space": " ", "tab": "\t"}
_USUAL = "\n", "|", ";", ","
# A known label is recognised across this many separators.
_MAX_INNER_SEPARATORS = 16
_TRIED_MARKS = 6
_CONJUNCTION = re.compile(r"(?:^| )(?:and|or|&|etc\.?)(?: |$)")


class Cell(NamedTuple):
    """Describes the cells that have one text."""

    place: str  # This is where the first of them is.
    rows: int


def parse_separator(given: str) -> tuple[str, ...]:
    """Return the strings at which `label_separator` says that cells are split."""
    if len(given) > MAX_SEPARATOR_CHARS:
        detail = f"label_separator has {len(given):,} characters; the limit is {MAX_SEPARATOR_CHARS}."
        raise InvalidInput("over_limit", detail)
    word = given.strip().lower()
    return {"none": (), "any": _USUAL}.get(word, (_NAMES.get(word, given.replace("\r\n", "\n")),))


def split_cells(
    cells: Mapping[str, Cell], listed: Collection[str], tagging: Tagging, reading: Reading
) -> dict[str, list[str]]:
    """Return the labels in each text. `listed` are the labels that the file's other cells give as lists."""
    known = [*tagging.known, *listed]
    separators = tagging.separators
    if separators is None and tagging.is_closed:
        separators = _known_separators(cells, known, reading)
    elif separators is None:
        separators = _guess_separators(cells, known, reading)
    splitter = _Splitter(separators, known)
    pieces = {text: splitter.pieces(text) for text in cells}
    used = Counter(separator for own in pieces.values() for separator, _ in own[1:])
    reading.info.label_separator = max(used, key=used.__getitem__, default=None)
    return {text: [name for _, name in own] for text, own in pieces.items()}


class _Splitter:
    """Splits texts at some separators, except inside a known label or a quoted one."""

    def __init__(self, separators: Sequence[str], known: Iterable[str]) -> None:
        between = "|".join(map(re.escape, separators)) or "(?!)"
        quoted_label = rf'[ ]?"(?P<quoted>[^"]*+)"[ ]??(?={between}|\Z)'
        self._token = re.compile(rf"(?s)(?P<before>\A|{between})(?:{quoted_label}|(?:(?!{between}).)*+)")
        spanning = ((self._key(tokens), name) for name in known if len(tokens := self._tokens(name)) > 1)
        self._spanning = {key: name for key, name in spanning if len(key) <= _MAX_INNER_SEPARATORS + 1}
        self._starts = {key[0] for key in self._spanning}

    def pieces(self, text: str) -> list[tuple[str, str]]:
        """Return each label in a text, after the separator that comes before it."""
        tokens, start = self._tokens(text), 0
        pieces = []
        while start < len(tokens):
            (before, name), length = tokens[start], 1
            if self._starts and fold(name) in self._starts:
                key = self._key(tokens[start : start + _MAX_INNER_SEPARATORS + 1])
                length = next((n for n in range(len(key), 1, -1) if key[:n] in self._spanning), 1)
                name = self._spanning.get(key[:length], name)
            pieces.append((before, name))
            start += length
        return pieces

    def names(self, text: str) -> list[str]:
        return [name for _, name in self.pieces(text)]

    def _tokens(self, text: str) -> list[tuple[str, str]]:
        found = self._token.finditer(text)
        tokens = ((own["before"], (own["quoted"] or own[0][len(own["before"]) :]).strip()) for own in found)
        return [token for token in tokens if token[1]]

    @staticmethod
    def _key(tokens: Sequence[tuple[str, str]]) -> tuple[str, ...]:
        return tuple(before * bool(place) + fold(name) for place, (before, name) in enumerate(tokens))


def _known_separators(cells: Mapping[str, Cell], known: Sequence[str], reading: Reading) -> Sequence[str]:
    """Return the usual separators, unless only another one makes every part a known label."""
    names = set(map(fold, known))

    def fits(separators: Sequence[str]) -> bool:
        splitter = _Splitter(separators, known)
        return all(fold(name) in names for text in cells for name in splitter.names(text))

    if not fits(_USUAL):
        for mark in _marks(text for text in cells if fold(text) not in names):
            if fits([mark]):
                detail = f"Split the labels at {quoted(mark)}."
                reading.warn(Notice("separator_guessed", detail, "To choose, give label_separator."))
                return [mark]
    return _USUAL


def _guess_separators(cells: Mapping[str, Cell], known: Sequence[str], reading: Reading) -> Sequence[str]:
    splitter = _Splitter(_USUAL, known)
    pieces = {text: splitter.pieces(text) for text in cells}
    # This maps each separator in use to the first text that has it.
    first = {separator: text for text in reversed(pieces) for separator, _ in pieces[text][1:]}
    used = [separator for separator in _USUAL if separator in first]
    if not used:
        _refuse_other_marks(cells, known)
    elif used == [","]:
        _refuse_joined_parts(cells, {text: [own[1] for own in pieces[text]] for text in cells}, known)
    elif len(used) > 1:
        main, other = used[:2]
        doubtful = first[other] if other != "," else _with_separate_parts(cells, main, known)
        if doubtful is not None:
            detail = (
                f"{cells[doubtful].place}: {quoted(doubtful)} has {quoted(other)}, but the labels of"
                f" {cells[first[main]].place} are separated by {quoted(main)}."
            )
            raise _ambiguous(detail, main, "any")
        detail = f"Split the labels at {quoted(main)}, and not at the comma in {quoted(first[','])}."
        reading.warn(Notice("separator_guessed", detail, "To choose, give label_separator."))
        return [main]
    return _USUAL


def _with_separate_parts(cells: Mapping[str, Cell], separator: str, known: Sequence[str]) -> str | None:
    """Return a text in which a comma joins something that is elsewhere a label of its own."""
    splitter, commas = _Splitter([separator], known), _Splitter([","], known)
    labels = {text: splitter.names(text) for text in cells}
    alone = {fold(name) for names in (known, *labels.values()) for name in names}
    for text, names in labels.items():
        if any(len(own) > 1 and not alone.isdisjoint(map(fold, own)) for own in map(commas.names, names)):
            return text
    return None


def _refuse_joined_parts(
    cells: Mapping[str, Cell], parts: Mapping[str, list[str]], known: Sequence[str]
) -> None:
    """Refuse parts that a comma always joins, since together they may be one label."""
    before: defaultdict[str, set[str | None]] = defaultdict(set, {fold(name): {None} for name in known})
    after: defaultdict[str, set[str | None]] = defaultdict(set, {fold(name): {None} for name in known})
    rows: Counter[str] = Counter()
    for text, names in parts.items():
        for left, right in pairwise([None, *map(fold, names), None]):
            if left is not None:
                after[left].add(right)
                rows[left] += cells[text].rows
            if right is not None:
                before[right].add(left)
    pairs = [(text, left, right) for text, names in parts.items() for left, right in pairwise(names)]
    separates = any(len(after[fold(left)]) > 1 or len(before[fold(right)]) > 1 for _, left, right in pairs)
    for text, left, right in pairs:
        if len(before[fold(right)]) > 1 and len(after[fold(left)]) > 1:
            continue
        signs = (left[0].isupper() and right[0].islower()) + bool(_CONJUNCTION.search(right))
        signs += 2 * (left.count("(") > left.count(")"))
        never_apart = len(before[fold(right)]) == len(after[fold(left)]) == 1
        # Two rare labels may share their only row, where the file shows that its commas separate.
        if signs > 1 or (never_apart and (signs or not separates or rows[fold(left)] > 1)):
            lone, other = (right, left) if len(before[fold(right)]) == 1 else (left, right)
            detail = (
                f"{cells[text].place}: the comma in {quoted(text)} may be part of a label, because"
                f" {quoted(lone)} never occurs apart from {quoted(other)}."
            )
            raise _ambiguous(detail, ",", "none")


def _refuse_other_marks(cells: Mapping[str, Cell], known: Sequence[str]) -> None:
    """Refuse a text that consists of other labels with an unusual mark between them, such as a space."""
    alone = set(map(fold, [*cells, *known]))
    for mark in _marks(cells):
        splitter = _Splitter([mark], known)
        for text, cell in cells.items():
            if len(names := splitter.names(text)) > 1 and alone.issuperset(map(fold, names)):
                detail = (
                    f"{cell.place}: {quoted(text)} could be one label or several, because each part is a"
                    " label elsewhere."
                )
                raise _ambiguous(detail, mark, "none")


def _marks(texts: Iterable[str]) -> Iterator[str]:
    """Yield the commonest runs of punctuation and spaces, each first without the spaces around it."""
    runs = Counter(run for text in texts for run in re.findall(r"\W+", text))
    common = [run for run, _ in runs.most_common(_TRIED_MARKS) if len(run) <= MAX_SEPARATOR_CHARS]
    yield from dict.fromkeys(mark for run in common for mark in (run.strip(), run) if mark)


def _ambiguous(detail: str, separator: str, alternative: Literal["any", "none"]) -> InvalidInput:
    """Return the error for a cell that may be split at the separator, or else at any or at none."""
    name = next((name for name, own in _NAMES.items() if own == separator), separator)
    purpose = "to split at both" if alternative == "any" else "to read each cell as one label"
    hint = (
        f"Give label_separator={name} to split it there, or label_separator={alternative} {purpose}."
        " Declaring the labels in a fit settles it too."
    )
    params = {"option": "label_separator", "candidates": [name, alternative]}
    return InvalidInput("ambiguous_labels", detail, hint=hint, params=params)
