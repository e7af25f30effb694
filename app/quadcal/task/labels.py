"""Reads a task's labels: their names, the words that the model scores, and their spellings in rows."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeAlias

from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.task.rows import Row, fold

# An error has this many of the unknown labels in its params. A wrong column could bring thousands.
_LISTED_UNKNOWN = 100

# This maps each label's name to its words, in the order of the score columns.
Labels: TypeAlias = dict[str, list[str]]

# Up to this many labels, the default prompt shows an example of each, and scoring them all is cheap.
FEW_LABELS = 16

# Variation selectors and fillers show nothing, although they are not format characters.
_INVISIBLE = re.compile("[\u034f\u115f\u1160\u2800\ufe00-\ufe0f]")
_ACCENT = re.compile("(?<=[a-z])[\u0300-\u036f]+")
# A sign at the end, as in `A-`, or between digits, as in `1-2`, tells labels apart.
_WORD_GAP = re.compile(r"(?<=[^\s\d_./-])[\s_./-]++(?=\w)")


def declared_labels(declared: Sequence[str] | Mapping[str, str | Sequence[str]]) -> Labels:
    """Check the labels that a request declares, and return each name with its words."""
    if repeated := [name for name, count in Counter(list(declared)).items() if count > 1]:
        raise InvalidInput("invalid_labels", f"labels lists {listed(map(quoted, repeated))} more than once.")
    labels: Labels = {}
    owners: dict[str, str] = {}
    for name in declared:
        given = declared[name] if isinstance(declared, Mapping) else name
        words = list(dict.fromkeys([given] if isinstance(given, str) else given))
        if not name.strip() or not words or not all(word.strip() for word in words):
            raise InvalidInput("invalid_labels", f"Label {quoted(name)} has an empty name or word.")
        for word in words:
            if owners.setdefault(word, name) != name:
                detail = f"Labels {quoted(owners[word])} and {quoted(name)} share the word {quoted(word)}."
                raise InvalidInput("indistinct_labels", detail, hint="Give each its own.")
        labels[name] = words
    return labels


def found_labels(rows: Sequence[Row]) -> Labels:
    """Return the labels that the rows use, sorted, each under its commonest spelling."""
    counts = Counter(name.strip() for row in rows for name in row.names)
    names: dict[str, str] = {}
    for spelling in sorted(counts, key=lambda name: (-counts[name], name.swapcase())):
        names.setdefault(fold(spelling), spelling)
    return declared_labels(sorted(names.values()))


def out_of_scope_names(given: Sequence[str] | None) -> tuple[str, ...]:
    """Check the labels that a request says mean "none of these", and return one spelling of each."""
    return tuple(declared_labels(list({fold(name): name.strip() for name in given or ()}.values())))


def loose_spelling(name: str) -> str:
    """Return a form that is equal for labels such as `1` and `1.0`, or `Bug fixes` and `bugfix`."""
    visible = (
        own
        for own in unicodedata.normalize("NFKC", name)
        if own.isspace() or not (unicodedata.category(own) in ("Cf", "Cc") or _INVISIBLE.match(own))
    )
    spelling = fold("".join(visible)).rstrip(".,;:")
    if number := re.fullmatch(r"\+?(-?)0*?(0|[1-9]\d*)(?:[.,](\d*?)0*)?", spelling[:100]):
        return f"{number[1]}{number[2]}.{number[3] or ''}"
    words = _WORD_GAP.split(unicodedata.normalize("NFKD", spelling.replace("&", "and")))
    return "".join(_singular(_ACCENT.sub("", word)) for word in words)


def _singular(word: str) -> str:
    word = re.sub(r"(?<=[a-z]{2})ies$", "y", word)
    return re.sub(r"(?<=ss|ch|sh|us)es$|(?<=x)es$|(?<=[a-z]{2}[a-rtv-z])s$", "", word)


def label_parts(cell: str) -> list[str]:
    """Return the labels that a cell such as `a, b` or `["a", "b"]` would hold if it held several."""
    return [part for own in re.split(r"[,;|\n]", cell) if (part := fold(own).strip("[]{}'\" "))]


def joined_label(names: Collection[str]) -> str | None:
    """Return a label that seems to be several, because each of its parts also occurs in another label."""
    parts = {tuple(label_parts(name[:1000])): name for name in sorted(names)}
    counts = Counter(part for own in parts for part in set(own))
    return next((name for own, name in parts.items() if own[1:] and all(counts[p] > 1 for p in own)), None)


def match_labels(rows: Sequence[Row], labels: Collection[str]) -> tuple[list[Row], list[Notice]]:
    """Respell each row's labels as declared, ignoring case and spacing where only one label matches."""
    by_fold = defaultdict(list)
    for name in labels:
        by_fold[fold(name)].append(name)
    respelled: dict[str, str] = {}
    unknown = defaultdict(list)
    declared = set(labels)
    for where, given in ((row.where, name) for row in rows for name in row.names if name not in declared):
        names = [given.strip()] if given.strip() in declared else by_fold[fold(given)]
        if len(names) == 1:
            respelled[given] = names[0]
        else:
            unknown[given].append(where)
    if unknown:
        unmatched = listed((f"{quoted(name)} ({listed(places, 3)})" for name, places in unknown.items()), 5)
        detail = f"Not among the labels: {unmatched}. The labels are {listed(map(quoted, labels))}."
        raise InvalidInput("unknown_label", detail, params={"unknown": list(unknown)[:_LISTED_UNKNOWN]})
    if not respelled:
        return list(rows), []
    merged = listed(f"{quoted(spelling)} as {quoted(name)}" for spelling, name in respelled.items())
    notice = Notice("labels_merged", f"Read {merged}.", "To keep them apart, declare each in labels.")
    return [row.renamed(respelled) for row in rows], [notice]


def refuse_unknown(key: str, unknown: list[str], labels: Iterable[str], code: str = "unknown_label") -> None:
    """Refuse a request's key if it has any `unknown` names, which are not among the labels."""
    if unknown:
        detail = f"{key} names {listed(map(quoted, unknown))}, but the labels are"
        raise InvalidInput(code, f"{detail} {listed(map(quoted, labels))}.")
