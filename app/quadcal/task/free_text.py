"""Tells columns of free text from IDs, dates, categories and other metadata, by their names and values."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

from quadcal.task.column_names import (
    names_companion,
    names_id_or_date,
    names_index,
    names_label,
    names_metadata,
    names_restatement,
    names_text,
    plain,
)
from quadcal.task.features import MAX_FEATURES, are_numbers
from quadcal.task.rows import fold, label_text
from quadcal.task.slots import is_identifier
from quadcal.task.values import scalar_to_text

# Guesses are made from the first rows and columns.
SAMPLED_ROWS, MAX_COLUMNS = 1000, 1000
# A column is judged by the start of this many of its values.
_SAMPLED_VALUES, _SAMPLED_CHARS = 200, 300
_MAX_CATEGORIES = 25
_MIN_FEATURE_ROWS, _MIN_RESTATING_ROWS = 10, 50
_MAX_NAME_WORDS = 4
# A priority or a status has no more values than this.
_FEW_VALUES = 6
# These scripts put no spaces between words: Thai, Lao, Myanmar, Khmer, kana and Han.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_DATE = re.compile(r"[\d\s./:+TZ-]*(?:[AP]M|UTC)?")
_DAY = re.compile(r"(?:\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{2,4})(?:[T ]|$)")
_NAME_PARTICLES = {"da", "de", "del", "den", "der", "di", "dos", "du", "la", "le", "van", "von", "al", "bin"}


def is_code(value: str) -> bool:
    """Return whether a value is a number, a date, a duration, an ID, an email address or a URL."""
    value = value[:_SAMPLED_CHARS].strip()
    if value.isascii() and len(value.split()) == 1:
        return bool(re.search(r"\d|.@.|://", value))
    # A duration, such as "3 hours 5 minutes", or a browser's version string has digits in every other token.
    tokens = value.split()
    if sum(any(map(str.isdigit, token)) for token in tokens) >= max(len(tokens) / 2, 2):
        return True
    digits, letters = sum(map(str.isdigit, value)), sum(map(str.isalpha, value))
    is_date = re.search(r"\d:\d\d|\b(19|20)\d\d\b", value) and len(re.findall(r"\d+", value)) > 1
    return digits > 0 and digits * (3 if is_date else 1) >= letters


def count_words(value: str) -> int:
    """Return roughly how many words of running text a value has. A proper name has none."""
    value = value[:_SAMPLED_CHARS]
    if (unspaced := len(_UNSPACED.findall(value))) > len(value) / 3:
        return unspaced // 2 if unspaced > _MAX_NAME_WORDS + 1 else 0
    tokens = (token.lstrip("\"'([«“„¿¡") for token in value.split() if not re.search(r"[\d@_]|://", token))
    words = [token for token in tokens if token[:1].isalpha()]
    is_name = len(words) <= _MAX_NAME_WORDS and all(
        not word[0].islower() or word in _NAME_PARTICLES for word in words[1:]
    )
    return 0 if is_name else len(words)


class Profile:
    """Describes one column from a sample of rows."""

    def __init__(self, rows: Sequence[Mapping[str, Any]], name: str) -> None:
        self.name = name
        cells = ((row, scalar_to_text(row.get(name))) for row in rows)
        filled = [(row, cell) for row, cell in cells if isinstance(cell, str) and cell and not cell.isspace()]
        self.n_filled = len(filled)
        # The values are spread over the sample, because a file may be sorted by its label.
        spread = filled[:: len(filled) // _SAMPLED_VALUES + 1]
        self._rows = [row for row, _ in spread]
        self.values = [cell[:_SAMPLED_CHARS] for _, cell in spread]
        self.n_distinct = len({cell.strip().lower() for _, cell in spread})

    @cached_property
    def holds_codes(self) -> bool:
        return sum(map(is_code, self.values)) >= 0.75 * len(self.values)

    @property
    def is_categorical(self) -> bool:
        return len(self.values) >= 4 and self.n_distinct <= min(len(self.values) / 2, _MAX_CATEGORIES)

    @property
    def counts_rows(self) -> bool:
        """Return whether its values are whole numbers that only rise."""
        return all(map(str.isdecimal, self.values)) and all(a < b for a, b in pairwise(map(int, self.values)))

    def is_worded(self, words: int) -> bool:
        """Return whether a fair share of the values have at least this many words."""
        return sum(count_words(value) >= words for value in self.values) >= 0.4 * len(self.values) > 0

    @cached_property
    def is_prose(self) -> bool:
        # Few rows cannot show that a short phrase, such as "In progress", is a category.
        words = 3 if len(self.values) < 10 else 2
        return not self.holds_codes and not self.is_categorical and self.is_worded(words)

    def restates(self, label_column: str) -> bool:
        """Return whether the column only repeats the label, in the same words or in others."""
        return names_restatement(self.name, label_column) or self.equals(label_column)

    def equals(self, label_column: str) -> bool:
        """Return whether each of the column's values goes with one label, and each label with one value."""
        labels = (label_text(row.get(label_column)) for row in self._rows)
        pairs = [(fold(y), fold(value)) for y, value in zip(labels, self.values) if isinstance(y, str)]
        if pairs and all(label == value for label, value in pairs):
            return True
        n_labels, n_values = (len({pair[side] for pair in pairs}) for side in (0, 1))
        return 1 < n_labels == n_values == len(set(pairs)) <= len(pairs) * 2 / 3


def text_columns(
    rows: Sequence[Mapping[str, Any]], names: Sequence[str], label_column: str | None, only_one: bool = False
) -> list[str]:
    """Return the columns of free text, in their order. With `only_one`, usual names win over the rest."""
    columns = [Profile(rows, name) for name in names if not names_label(name)]
    columns = [column for column in columns if not column.holds_codes or _is_text_with_digits(column)]
    honest = [column for column in columns if not (label_column and column.restates(label_column))]
    described = [column for column in honest if not names_metadata(column.name)]
    prose = [column for column in described if column.is_prose]
    # A column that few rows fill, such as "Other (please specify)", says little beside one that most do.
    prose = [column for column in prose if 5 * column.n_filled >= max(other.n_filled for other in prose)]
    usual = [column for column in honest if names_text(column.name)]
    usual = [column for column in usual if not prose or not column.is_categorical or column.is_worded(4)]
    companions = [
        column
        for column in honest
        if names_companion(column.name) and (not column.is_categorical or _reads_as_subjects(column))
    ]
    # A sample may repeat a few sentences so often that they look like categories.
    repeated = [column for column in described if column.is_worded(4)]
    found = usual + companions + ([] if only_one and usual else prose or ([] if usual else repeated))
    if not found and label_column:
        found = [column for column in columns if names_text(column.name) and column not in honest]
        found = [column for column in found if not names_restatement(column.name, label_column)]
    return [column.name for column in columns if column in found]


def feature_columns(rows: Sequence[Mapping[str, Any]], names: Sequence[str], label_column: str) -> list[str]:
    """Return the columns of numbers and categories, if the rows have nothing else to go by."""
    rows = [row for row in rows if label_text(row.get(label_column)) is not None][:SAMPLED_ROWS]
    has_text_name = any(map(names_text, names))
    if len(rows) < _MIN_FEATURE_ROWS or has_text_name or text_columns(rows, names, label_column):
        return []
    columns = [Profile(rows, name) for name in names if not (names_id_or_date(name) or names_index(name))]
    # Among few rows, a good judge may agree with every label.
    repeats = [own for own in columns if len(rows) >= _MIN_RESTATING_ROWS and own.equals(label_column)]
    columns = [own for own in columns if own.n_distinct > 1 and own not in repeats]
    columns = [own for own in columns if not all(map(_DAY.match, own.values))]
    columns = [own for own in columns if not (own.name == names[0] and own.counts_rows)]
    found = [
        own for own in columns if are_numbers(own.values) or (own.is_categorical and not own.is_worded(4))
    ]
    # Any other column, such as one of URLs or of merchants, may be the real input.
    if len(found) < len(columns) or len(found) > MAX_FEATURES:
        return []
    is_text = len(found) == 1 and found[0].n_distinct > _FEW_VALUES and not are_numbers(found[0].values)
    return [] if is_text else [own.name for own in found]


def short_text_columns(
    rows: Sequence[Mapping[str, Any]], names: Sequence[str], label_column: str | None
) -> list[str]:
    """Return the columns that could be the input where none holds free text, such as merchants' names."""
    columns = [Profile(rows, name) for name in names if not names_label(name)]
    columns = [
        own for own in columns if not (own.holds_codes or (label_column and own.restates(label_column)))
    ]
    described = [column for column in columns if not names_metadata(column.name)]
    varied = [column for column in described if column.n_distinct > 1 and not column.is_categorical]
    alone = columns if len(columns) == 1 and (len(names) == 1 or columns[0].n_distinct > _FEW_VALUES) else []
    return [column.name for column in varied or (described if len(names) == len(described) else alone)]


def coded_columns(rows: Sequence[Mapping[str, Any]], names: Sequence[str], label_column: str) -> list[str]:
    """Return the input of a file that has no words to read, such as one of URLs or of measurements.

    Several columns count only if their names are identifiers, which shows that the file is not an export.
    """
    columns = [Profile(rows, name) for name in names if not (names_label(name) or names_id_or_date(name))]
    found = [
        column.name
        for column in columns
        if column.n_distinct > 1
        and not column.restates(label_column)
        and plain(column.name) != "ticket"  # With no words in it, this holds the ticket's ID.
        and not (len(names) > 1 and all(map(_DAY.match, column.values)))
        and not (column.is_categorical and names_metadata(column.name))
    ]
    return found if len(names) == 1 or all(map(is_identifier, names)) else []


def _is_text_with_digits(column: Profile) -> bool:
    """Return whether a column with a text's name has several tokens a row, as logs and bank lines do."""
    several = sum(len(value.split()) > 1 and not _DATE.fullmatch(value) for value in column.values)
    return (names_text(column.name) or names_companion(column.name)) and several > len(column.values) / 2


def _reads_as_subjects(column: Profile) -> bool:
    """Return whether a column of repeated values holds subjects, and not titles such as Mr and Dr."""
    is_short = sum(map(len, column.values)) <= 4 * len(column.values)
    # A short answer, such as yes or no, is still part of what is judged.
    return column.n_distinct > 1 and (not is_short or plain(column.name) == "answer")
