"""Holds what the parts of the reader share: the caller's options, the limits and what has been found."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, TypeAlias, TypeVar

from pydantic import BaseModel, Field

from quadcal.caller import CALLER
from quadcal.errors import InvalidInput, Notice
from quadcal.limits import Limits
from quadcal.task.column_names import names_label, names_label_list, names_text, plain
from quadcal.task.columns import Columns
from quadcal.task.omitted import omitted_if

# A record is one row under the file's own column names. `_line` holds its line number, if it has one.
Record: TypeAlias = dict[str, Any]

# One cell or JSON value may have this many characters, which bounds what a missing quote costs.
MAX_ITEM_CHARS = 2**26
_MAX_WIDTH = 16_384  # This is Excel's limit too.
_LISTED_PLACES = 8
# The encoding and the quoting of a stream are judged from this many blocks, which come to 8 MB.
_HEAD_BLOCKS = 32

Item = TypeVar("Item")


class FileInfo(BaseModel):
    """Describes how a file was read."""

    format: str = Field(description="csv, json, jsonl, xlsx, parquet, fasttext or text.")
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    sheets: list[str] = omitted_if([], "The names of a workbook's sheets.")
    n_rows: int = 0
    columns: list[str] = []
    text_column: str | None = Field(default=None, description="The column that is read as `text`, if any.")
    text_columns: list[str] = Field(default=[], description="Every column that the model sees.")
    feature_columns: list[str] = omitted_if([], "The columns that are read as features.")
    label_column: str | None = Field(default=None, description="The column whose cells name labels, if any.")
    label_columns: list[str] = Field(
        default=[], description="Every column that labels are read from, such as a 0/1 column for each."
    )
    label_separator: str | None = Field(default=None, description="What separates the labels in a cell.")
    n_untagged: int = omitted_if(0, "The rows of a multilabel file that name no label.")

    @property
    def flag_columns(self) -> list[str]:
        """Return the 0/1 columns that labels are read from."""
        return [] if self.label_column else self.label_columns


@dataclass(frozen=True)
class Tagging:
    """Holds what is known about the labels of a file whose rows may each have several."""

    columns: Sequence[str] = ()  # The caller named these.
    separators: Sequence[str] | None = None  # Without them, the reader chooses.
    labels: Sequence[str] = ()  # These were declared, or are the task's.
    other_labels: Sequence[str] = ()  # Rows may have these too, such as those that are out of scope.
    is_closed: bool = False  # The file cannot bring new labels.
    positions: Sequence[str] = ()  # The places of a list of zeros and ones stand for these labels.
    skips_untagged: bool = False  # A row that names no label has not been labelled yet.

    @property
    def known(self) -> list[str]:
        return [*self.labels, *self.other_labels]


@dataclass(frozen=True)
class ReadOptions:
    """Holds what the caller has said about a file."""

    text_columns: Sequence[str] = ()
    label_column: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    fields: Sequence[str] | None = None  # These are the template's. Without one, the reader chooses.
    optional_fields: Sequence[str] = ()  # These are fields only if a column has their name.
    remembered: Columns | None = None
    labelled: bool = True  # The rows are examples, and not inputs to predict for.
    plain_lines: bool = False  # A file in which no column is recognised holds a text on each line.
    tagging: Tagging | None = None  # A row may have several labels. It takes the place of `label_column`.
    by: str | None = None  # An evaluation is sliced by this column.
    # If this is empty and not None, a file that has only numbers and categories gives them all.
    feature_columns: Sequence[str] | None = None
    whole: bool = False  # The file is held in memory, so guesses are made from all of its rows.
    # The file may lack labels. A column is guessed to hold them only if it has one of these, in folded form.
    known_labels: Collection[str] = ()
    may_be_ids: bool = False  # The file may have the IDs of logged inputs in place of the inputs.

    @property
    def label_columns(self) -> Sequence[str]:
        """Return the columns that the caller named for the labels."""
        return self.tagging.columns if self.tagging else list(filter(None, [self.label_column]))

    @property
    def remembered_names(self) -> Mapping[str, str]:
        return self.remembered.names if self.remembered else {}

    @cached_property
    def required(self) -> set[str]:
        """Return the plain names of the columns that hold the text and the label, which may not repeat."""
        label = [self.label_column or "label"] if self.labelled and not self.tagging else []
        return set(map(plain, (*(self.text_columns or ["text"]), *label)))

    @cached_property
    def _expected(self) -> set[str]:
        names = *(self.label_columns or ["label"]), *(self.fields or ()), *self.remembered_names.values()
        names += tuple(self.feature_columns or ())
        return self.required | set(map(plain, names))

    def expects(self, cell: str) -> bool:
        """Return whether the caller or the task names this column."""
        return plain(cell) in self._expected

    def recognises(self, cell: str) -> bool:
        """Return whether a cell is an expected name, or a usual one for a text or a label."""
        names_labels = names_label_list if self.tagging else names_label
        return self.expects(cell) or names_text(cell) or names_labels(cell)


@dataclass
class Reading:
    """Holds the state of one pass over a file."""

    options: ReadOptions
    limits: Limits
    info: FileInfo = field(default_factory=lambda: FileInfo(format="csv"))
    header: list[str] | None = None  # It is set for a table, whose records all have these keys.
    doubt: InvalidInput | None = None  # This says why the text's columns could not be chosen.
    is_text_guessed: bool = False
    sheet_cells: int = 0  # This many cells of a workbook's sheets have been looked at.
    positions: Sequence[str] = ()  # These are `Tagging.positions`, if the file needed them.
    _places: dict[Notice, list[str]] = field(default_factory=dict)
    _counts: dict[Notice, int] = field(default_factory=dict)

    def look_ahead(self, blocks: Iterator[Item]) -> list[Item]:
        """Take the blocks of bytes or of text from which the whole file is judged."""
        return list(islice(blocks, None if self.options.whole else _HEAD_BLOCKS))

    def check_values(self, count: int) -> None:
        """Stop if the file has too many values, or if nobody is waiting for it any longer."""
        self.limits.check_values(count, "The file")
        CALLER.get().check_waiting()

    def warn(self, notice: Notice, place: str | None = None) -> None:
        """Record a warning. The places that share one are listed where its detail has `{}`."""
        places = self._places.setdefault(notice, [])
        if place is not None:
            self._counts[notice] = self._counts.get(notice, 0) + 1
            places += [place] * (len(places) < _LISTED_PLACES)

    def withdraw(self, code: str) -> None:
        self._places = {notice: own for notice, own in self._places.items() if notice.code != code}

    def notices(self) -> list[Notice]:
        """Return the warnings about the rows that have been read so far."""

        def filled(notice: Notice, places: list[str]) -> Notice:
            more = self._counts[notice] - len(places)
            shown = ", ".join(places) + (f" and {more} more" if more else "")
            return replace(notice, detail=notice.detail.replace("{}", shown))

        return [filled(notice, places) if places else notice for notice, places in self._places.items()]


def check_width(columns: int) -> None:
    if columns > _MAX_WIDTH:
        detail = f"The file has {columns:,} columns; the limit is {_MAX_WIDTH:,}."
        raise InvalidInput("over_limit", detail, hint="Export only those you need.")


def placeholder(position: int) -> str:
    """Return the name of a column that has none."""
    return f"column_{position + 1}"


def is_unnamed(name: str) -> bool:
    """Return whether a column's name is one that `placeholder` gives."""
    return bool(re.fullmatch(r"column_\d+", name))


def place_of(record: Record, index: int) -> str:
    """Return the name that messages give a record."""
    return f"line {record['_line']}" if "_line" in record else f"examples[{index}]"
