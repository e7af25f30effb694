"""Chooses the columns that hold a multilabel file's labels: cells that name them, or a column for each."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.files.columns import find_column, guess_label, require_column
from quadcal.files.flags import Tally, flag_columns, read_flags, tallies
from quadcal.files.grid import spread
from quadcal.files.reading import Reading, Record, Tagging, place_of
from quadcal.files.tag_cells import read_tags, vectors
from quadcal.task.column_names import names_label_list, names_own_labels, plain, without_number
from quadcal.task.rows import fold

# A file that ends in this many rows without labels, which chance would seldom give, may be unfinished.
_LONG_RUN, _IMPLAUSIBLE = 5, 0.001


@dataclass(frozen=True)
class TagColumns:
    """Says where a file's labels are. At most one of `tags` and `flags` has any columns."""

    tags: Sequence[str] = ()  # The cells of these columns name labels.
    flags: Mapping[str, str] = field(default_factory=dict)  # This maps each 0/1 column to its label.
    passed_over: Sequence[str] = ()  # These could have held labels too.

    @property
    def columns(self) -> list[str]:
        return [*self.tags, *self.flags]

    def read(self, records: Sequence[Record], tagging: Tagging, reading: Reading) -> list[list[str] | None]:
        """Return each record's labels, or None for one that nobody has labelled."""
        if self.flags:
            rows = read_flags(records, self.flags, tagging, reading)
        else:
            rows = read_tags(records, self.tags, tagging, reading)
        reading.info.n_untagged = rows.count([])
        if tagging.skips_untagged:
            return [own or None for own in rows]
        last = next((index for index, own in enumerate(reversed(rows)) if own != []), 0)
        usual = (reading.info.n_untagged - last + 1) / (len(rows) - last + 2)
        if last >= _LONG_RUN and usual**last < _IMPLAUSIBLE:
            detail = f"The last {last:,} rows name no label, so they are read as texts to which none applies."
            hint = "If nobody has labelled them yet, leave them out with skip_untagged (--skip-untagged)."
            reading.warn(Notice("untagged_rows", detail, hint))
        return rows


def choose_tag_columns(
    records: Sequence[Record], columns: list[str], taken: Sequence[str], tagging: Tagging, reading: Reading
) -> TagColumns:
    """Return where the labels are. The `taken` columns are read as fields."""
    chooser = _Chooser(records, [name for name in columns if name not in taken], tagging, reading)
    alike = _by_plain_name(columns)
    found = (
        require_column(alike.get(plain(name), columns), name, "label_column") for name in tagging.columns
    )
    named = list(dict.fromkeys(found))
    if not set(named).isdisjoint(taken):
        raise InvalidInput("invalid_request", "text_column and label_column must differ.")
    tags, flags = chooser.named(named) if named else chooser.guessed()
    labels = {column: chooser.known.get(column, column) for column in flags}
    if flags and (missing := _without(tagging.labels, list(labels.values()))):
        detail = f"The file has no column for the labels {listed(map(quoted, missing))}, so it gives none."
        reading.warn(Notice("label_columns_missing", detail))
    return TagColumns(tags, labels, _without([*chooser.usual, *chooser.flags], [*tags, *flags]))


class _Chooser:
    def __init__(
        self, records: Sequence[Record], columns: list[str], tagging: Tagging, reading: Reading
    ) -> None:
        self._records, self._columns, self._tagging, self._reading = records, columns, tagging, reading
        self._counts, self._sample = tallies(records), spread(records)
        self._ignored = remembered.ignored if (remembered := reading.options.remembered) else []
        self._by = reading.options.by and find_column(columns, reading.options.by)
        self.flags = _without(flag_columns(columns, self._counts, len(records)), [self._by])
        self.known = self._known_columns()
        self.usual = _without(list(filter(names_label_list, columns)), [*self.flags, *self.known])

    def named(self, named: list[str]) -> tuple[list[str], list[str]]:
        """Return the columns that the caller named, as tag columns or as 0/1 columns."""
        counts = [self._counts[name] for name in named]
        flags, others = sum(own.yes + own.no for own in counts), sum(own.other for own in counts)
        if len(named) == 1:
            is_flag = named[0] in self.known or (flags and not others and not names_label_list(named[0]))
            return ([], named) if is_flag else (self._with_repeats(named[0]), [])
        return ([], named) if flags >= others else (named, [])

    def guessed(self) -> tuple[list[str], list[str]]:
        """Return the tag columns or the 0/1 columns, and warn if that is a guess."""
        column, is_sure = self._tag_column()
        others = _without(self.flags, [*self.known, *self._ignored])
        flags = [*self.known, *([] if self._tagging.is_closed else others)]
        if column is not None and not (flags and self._prefers_flags(column, flags)):
            if not is_sure or self.known:
                self._warn_guessed([column])
            return self._with_repeats(column, numbered=True), []
        if not self._tagging.is_closed and others:
            self._warn_guessed(flags)
        unread = _without(self._columns, [*flags, *self._ignored, self._by, "id"])
        left = [name for name in unread if self._counts[name].yes and self._counts[name].is_mostly_flags]
        if flags and left:
            detail = f"The columns {listed(map(quoted, left))} hold yes and no, but were not read as labels."
            self._reading.warn(Notice("label_columns_skipped", detail))
        return [], flags

    def _known_columns(self) -> dict[str, str]:
        """Return the columns that are named after a known label, each with that label."""
        alike = _by_plain_name(self._tagging.known)
        found = {}
        for column in self._columns:
            names, count = alike.get(plain(column), []), self._counts[column]
            names = [column] if column in names else names
            # A column of prose may share its name with a label, as `question` does.
            if len(names) == 1 and count.other <= max(count.yes + count.no, len(self._records) / 2):
                found[column] = names[0]
        return {column: name for column, name in found.items() if not names_own_labels(column)}

    def _tag_column(self) -> tuple[str | None, bool]:
        """Return the likeliest column whose cells name labels, and whether its name leaves no doubt."""
        filled = [name for name in self.usual if self._counts[name] != Tally()]
        own = [name for key in ("labels", "label") for name in filled if plain(name) == key]
        remembered = self._reading.options.remembered_names.get("label")
        if sure := _without(own, self._ignored):
            return sure[0], True
        if remembered is not None and (column := find_column(self._columns, remembered)) is not None:
            return column, True
        # With no label in any row, an empty column still says that the rows have none.
        names = filled or ([] if self.flags or self.known else self.usual)
        names = list({without_number(name): name for name in reversed(names)}.values())
        names = [name for name in names if names_own_labels(without_number(name))] or _without(
            names, [self._by] * (len(names) > 1)
        )
        if names:
            return (names[0], plain(names[0]) in ("labels", "label")) if len(names) == 1 else (None, False)
        return guess_label(self._sample, _without(self._columns, self.flags + self.usual)), False

    def _prefers_flags(self, column: str, flags: list[str]) -> bool:
        """Choose between a tag column and 0/1 columns, or ask if nothing settles it."""
        if column == self._reading.options.remembered_names.get("label"):
            return False
        if column in self._ignored and self.known:
            return True
        # Some datasets have both a column for each label and a list of the same zeros and ones.
        if found := vectors(self._records, column, self._tagging):
            n_ones = sum(map(sum, filter(None, found)))
            return bool(self.known) or n_ones == sum(self._counts[name].yes for name in flags)
        if self._tagging.separators is not None:
            return False
        if self._tagging.labels:
            has_all = set(self._tagging.labels) <= set(self.known.values())
            return bool(self.known) and (has_all or not self._mentions_known(column))
        n_rows = len(self._records)
        varied = [name for name in flags if 0 < self._counts[name].yes < n_rows]
        varied = [name for name in varied if not self._counts[name].other]
        # An export has a few columns of true and false beside its lists, which are no rival to them.
        if len(varied) < 2 or any(isinstance(record.get(column), list | dict) for record in self._records):
            return False
        index, record = next(
            (n, own) for n, own in enumerate(self._records) if own.get(column) or n == n_rows - 1
        )
        detail = (
            f"The labels could be in the column {quoted(column)}, where {place_of(record, index)} has"
            f" {quoted(record.get(column))}, or in the columns {listed(map(quoted, varied))}, which hold yes"
            " and no."
        )
        hint = "Name the one, or each of the others, with label_column (--label-column)."
        raise InvalidInput("ambiguous_labels", detail, hint=hint, params={"option": "label_column"})

    def _mentions_known(self, column: str) -> bool:
        cells = (str(record.get(column))[:1000] for record in self._sample)
        parts = {fold(part) for cell in cells for part in (cell, *re.split(r"""[,;|\n'"\[\]]""", cell))}
        return not parts.isdisjoint(map(fold, self._tagging.labels))

    def _with_repeats(self, column: str, numbered: bool = False) -> list[str]:
        """Add the columns that continue one, as Jira's `Labels` do, and optionally those such as `Tag 2`."""
        if numbered and names_label_list(column):
            return [name for name in self.usual if without_number(name) == without_number(column)] or [column]
        return [name for name in self._columns if re.fullmatch(rf"{re.escape(column)}( \(\d+\))?", name)]

    def _warn_guessed(self, columns: list[str]) -> None:
        detail = (
            f"Read the column{'s' * (len(columns) > 1)} {listed(map(quoted, columns), 30)} as the labels."
        )
        self._reading.warn(Notice("columns_guessed", detail, "To choose, give label_column."))


def _by_plain_name(names: Sequence[str]) -> dict[str, list[str]]:
    alike = defaultdict(list)
    for name in dict.fromkeys(names):
        alike[plain(name)].append(name)
    return alike


def _without(names: Sequence[str], others: Sequence[str | None]) -> list[str]:
    unwanted = set(others)
    return [name for name in names if name not in unwanted]
