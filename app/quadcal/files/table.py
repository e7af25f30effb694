"""Defines `Table`, a file's stream of records together with the columns that were chosen."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import IO

from quadcal.caller import CALLER
from quadcal.errors import InvalidInput, Notice, quoted
from quadcal.files.annotations import label_value
from quadcal.files.columns import field_name, guess_columns, label_candidates, named_columns, require_column
from quadcal.files.flags import flag_columns, tallies
from quadcal.files.grid import spread, take_sample
from quadcal.files.lines import HEAD_ROWS
from quadcal.files.nested import found_paths, named_paths, with_chat
from quadcal.files.reading import Reading, Record, check_width, is_unnamed, place_of
from quadcal.files.tag_columns import TagColumns, choose_tag_columns
from quadcal.task.column_names import names_index, names_text
from quadcal.task.columns import Columns
from quadcal.task.paths import with_paths


class Table:
    """Holds a file that is being read. `records` can be consumed once, and the warnings are then complete."""

    def __init__(self, records: Iterator[Record], reading: Reading, parquet: IO[bytes] | None = None) -> None:
        self._reading, self.info = reading, reading.info
        self.parquet = parquet  # A Parquet file can be read again, with the types of its columns.
        self.has_tags = reading.options.tagging is not None  # The examples then have `labels`, a list.
        records = self._counted(records)
        # Guesses are made from these records, which are all of an upload's.
        self._judged = take_sample(records, lambda record: len(repr(record)), reading)
        self._spread, paths = spread(self._judged), []
        if not reading.header:
            reading.options = with_chat(self._spread, _keys(self._judged), reading)
            paths = named_paths(reading.options)
        if paths:
            reading.check_values(len(paths) * len(self._judged))
            records = (with_paths(record, paths) for record in records)
            self._judged = [with_paths(record, paths) for record in self._judged]
        self.columns = reading.header or _keys(self._judged)  # A stream's later rows may have other keys.
        check_width(len(self.columns))
        self._nested = [] if reading.header else found_paths(self._spread, self.columns)
        self._spread = [with_paths(record, [*paths, *self._nested]) for record in self._spread]
        self.sample = [with_paths(record, self._nested) for record in self._judged[:HEAD_ROWS]]
        by = reading.options.by
        self._by = require_column(self.columns, by, "by") if by and self.sample else None
        self._padding = self._find_padding() - {self._by} if reading.header else set()
        self.info.columns = [name for name in self.columns if name not in self._padding]
        # This maps each field, and `label`, to its column.
        self.features: dict[str, str] = {}
        self.chosen, self._tags = self._choose_columns() if self.sample else ({}, TagColumns())
        self.info.columns = self.info.columns + self._nested
        self.fields = [field for field in self.chosen if field not in ("label", "id", *self.features)]
        self.info.feature_columns = list(self.features.values())
        self.info.text_column, self.info.label_column = self.chosen.get("text"), self.chosen.get("label")
        self.info.text_columns = list(dict.fromkeys(self.chosen[field] for field in self.fields))
        labels = [self.chosen["label"]] if "label" in self.chosen else []
        self.info.label_columns = self._tags.columns or labels
        self.records: Iterator[Record] = chain(self._judged, records)
        if not reading.header and self.fields:
            self.records = self._completed(self.records)

    @property
    def doubt(self) -> InvalidInput | None:
        """Return the question that the caller must answer before the text's columns can be chosen."""
        return self._reading.doubt

    @property
    def is_text_guessed(self) -> bool:
        return self._reading.is_text_guessed

    @property
    def by_key(self) -> str | None:
        """Return the key under which the examples hold the column that an evaluation is sliced by."""
        if self._by is None or self._by not in self._renamed:
            return self._by
        return next(iter(self._renamed[self._by]), None) or field_name(f"column {self._by}", self.chosen)

    def forget_text(self) -> None:
        """Take back the guess at the text's column, for a file that turns out to hold only IDs and labels."""
        self._reading.withdraw("columns_guessed")

    def notices(self) -> list[Notice]:
        return self._reading.notices()

    def rows(self) -> Iterator[Record]:
        """Yield the records with the chosen columns under their fields' names."""
        keys = self._renamed
        if self._by is not None and self.by_key is not None and keys.get(self._by) == []:
            keys = keys | {self._by: [self.by_key]}
        for record in self.records:
            row = {key: value for column, value in record.items() for key in keys.get(column, (column,))}
            yield row | {"label": label_value(row["label"])} if "label" in row else row

    def examples(self) -> list[Record]:
        """Return all of the `rows`, with their lists of labels if they have any."""
        rows = list(self.rows())
        if not rows:
            hint = "Give it a header line, and then a row for each example."
            raise InvalidInput("invalid_file", "The file has no rows.", hint=hint)
        if (tagging := self._reading.options.tagging) and self._tags.columns:
            for row, labels in zip(rows, self._tags.read(self._judged, tagging, self._reading)):
                row["labels"] = labels
        return rows

    def layout(self) -> Columns | None:
        """Return what a version must remember to read this layout again, or None if it needs nothing."""
        names = {field: column for field, column in self.chosen.items() if field != "id"}
        own_names = {*zip(names, names), *[("label", "labels")] * bool(self._tags.tags)}
        positions = list(self._reading.positions)
        is_nested = not self._reading.header and any("." in column for column in names.values())
        if own_names.issuperset(names.items()) and not (self._tags.passed_over or positions or is_nested):
            return None
        others = {name.casefold() for name in self.columns if name not in names.values()}
        ignored = [field for field in names if field.casefold() in others]
        ignored = list(dict.fromkeys([*ignored, *self._tags.passed_over]))
        return Columns(names=names, ignored=ignored, positions=positions)

    def label_candidates(self) -> list[str]:
        return label_candidates(
            self._spread, [own for own in self.info.columns if own not in self.chosen.values()]
        )

    def flag_candidates(self) -> list[str]:
        """Return the columns that could each say whether a row has one label."""
        counts = tallies(self._spread)
        return [own for own in flag_columns(self.info.columns, counts, len(self._spread)) if counts[own].yes]

    def _choose_columns(self) -> tuple[dict[str, str], TagColumns]:
        reading, columns = self._reading, self.info.columns
        chosen, tags = named_columns(columns, reading.options), TagColumns()
        if tagging := reading.options.tagging:
            tags = choose_tag_columns(self._judged, columns, list(chosen.values()), tagging, reading)
            chosen |= {"label": tags.tags[0]} if tags.tags else {}
            unread = {*tags.columns, *tags.passed_over}
            columns = [name for name in columns if name not in unread]
        tag_column = next(iter(tags.columns), None)
        named = [
            require_column(self.info.columns, own, "feature_column")
            for own in reading.options.feature_columns or ()
        ]
        columns = [name for name in columns if name not in named]
        chosen |= guess_columns(self._judged, self._spread, columns, chosen, reading, tag_column)
        if taken := [name for name in named if name in chosen.values()]:
            detail = f"{quoted(taken[0])} cannot be a feature, since it is the text, the label or the ID."
            raise InvalidInput("invalid_request", detail, params={"option": "feature_column"})
        for column in dict.fromkeys(named or self.info.feature_columns):
            self.features[field_name(column, chosen | self.features)] = column
        return chosen | self.features, tags

    @cached_property
    def _renamed(self) -> dict[str, list[str]]:
        """Return the keys that examples have for each column that does not keep its name."""
        options = self._reading.options
        fields = {*self.chosen, *(("label", "labels") if options.tagging else ())}
        # A remembered column that was not chosen this time would be mistaken for its field later.
        replaced = {own for field, own in options.remembered_names.items() if field in fields}
        hidden = self._padding | replaced | fields | set(self._tags.columns)
        keys: dict[str, list[str]] = {column: [] for column in hidden}
        for field, column in self.chosen.items():
            keys.setdefault(column, []).extend([] if options.tagging and field == "label" else [field])
        return keys

    def _counted(self, records: Iterable[Record]) -> Iterator[Record]:
        limits = self._reading.limits
        for count, record in enumerate(records, start=1):
            if count > limits.max_rows or count % 64 == 1:
                limits.check("max_rows", count, "The file has {} rows or more")
                CALLER.get().check_waiting()
            self.info.n_rows = count
            yield record

    def _completed(self, records: Iterable[Record]) -> Iterator[Record]:
        """Give null to a JSON row that lacks a text, unless it seems to have that under another key."""
        texts = self.info.text_columns
        usual = set(_keys(record for record in self._judged if all(name in record for name in texts)))
        for index, record in enumerate(records):
            lacking = [name for name in texts if name not in record and record.get("log_probs") is None]
            if lacking:
                place = place_of(record, index)
                if other := next(
                    (key for key in record if key not in usual and key not in texts and names_text(key)), None
                ):
                    detail = f"{place} lacks {quoted(lacking[0])}, but has {quoted(other)}."
                    raise InvalidInput("missing_field", detail, hint="Use the same key in every row.")
                detail = "These rows lack a key that the model reads, so its text is empty: {}."
                self._reading.warn(Notice("keys_missing", detail), place)
            yield record | dict.fromkeys(lacking) if lacking else record

    def _find_padding(self) -> set[str]:
        """Return the unnamed columns that are empty, and a first column that only numbers the rows."""
        expects = self._reading.options.expects
        unnamed = (name for name in self.columns if is_unnamed(name) and not expects(name))
        padding = {name for name in unnamed if not any(record[name].strip() for record in self._judged)}
        first = self.columns[0]
        if (is_unnamed(first) or names_index(first)) and not expects(first):
            numbers = {number for record in self._judged if (number := record[first].strip()).isdecimal()}
            if len(numbers) == len(self._judged) and len(self.columns) - len(padding) > 2:
                padding.add(first)
        return padding


def _keys(records: Iterable[Record]) -> list[str]:
    return [key for key in dict.fromkeys(key for record in records for key in record) if key != "_line"]
