"""Chooses the column for each field, and for the label."""

import json
import re
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress

from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.files.annotations import label_value
from quadcal.files.reading import Reading, ReadOptions, Record, is_unnamed
from quadcal.task.column_names import (
    names_label,
    names_metadata,
    names_row_id,
    names_tags,
    names_workflow,
    plain,
)
from quadcal.task.free_text import (
    MAX_COLUMNS,
    Profile,
    coded_columns,
    feature_columns,
    short_text_columns,
    text_columns,
)
from quadcal.task.hindsight import doubt_error, followers, outcomes
from quadcal.task.rows import fold, is_reserved, label_text
from quadcal.task.slots import MAX_SLOT_CHARS, MAX_SLOTS


def parse_text_columns(values: Iterable[str]) -> list[str]:
    return parse_names(values, "text_column names {} columns", MAX_SLOTS)


def parse_names(values: Iterable[str], message: str, limit: int) -> list[str]:
    """Return the names in an option's values, each of which is a name or a JSON list of names.

    `message` has a slot for their number, and is used if they are too many.
    """
    names: list[str] = []
    for value in values:
        items = None
        with suppress(ValueError):
            items = json.loads(value) if re.fullmatch(r'\s*\[\s*(?:"[^\0]{0,99999})?\]\s*', value) else None
        names += items if items is not None and all(isinstance(own, str) for own in items) else [value]
    if len(names := list(dict.fromkeys(filter(None, names)))) > limit:
        raise InvalidInput("over_limit", f"{message.format(len(names))}; the limit is {limit:,}.")
    return names


def guess_columns(
    records: Sequence[Record],
    sample: Sequence[Record],
    columns: list[str],
    chosen: dict[str, str],
    reading: Reading,
    tag_column: str | None = None,
) -> dict[str, str]:
    """Return a column for each field that `chosen` lacks, with a warning. `tag_column` holds labels."""
    options, guessed = reading.options, {}
    free = [own for own in columns[:MAX_COLUMNS] if own not in chosen.values() and not is_reserved(own)]
    needs_label = options.labelled and not options.tagging and "label" not in chosen
    label = guess_label(sample, free) if needs_label else None
    if label is not None and _holds_known_label(records, label, options):
        guessed["label"] = label
        free.remove(label)
    needs_text = options.fields is None or "text" in options.fields
    if options.may_be_ids and "id" not in chosen and (column := _logged_ids(sample, free)):
        guessed["id"] = column
        free.remove(column)
    if needs_text and "text" not in chosen and not options.text_columns and "log_probs" not in columns:
        label = (chosen | guessed).get("label", tag_column)
        by = options.by and find_column(columns, options.by)
        free = [own for own in free if own != by]
        if label is not None and options.feature_columns == [] and options.fields is None:
            reading.info.feature_columns = feature_columns(records, free, label)
        if found := reading.info.feature_columns:
            detail = f"No column holds text, so {listed(map(quoted, found), 30)} are read as features."
            reading.warn(Notice("columns_guessed", detail, "To choose, give feature_column or text_column."))
        else:
            guessed = _guess_texts(sample, free, label, reading) | guessed
    reading.is_text_guessed = "text" in guessed
    if guessed:
        texts = [quoted(column) for field, column in guessed.items() if field not in ("label", "id")]
        said = [f"{'s' * (len(texts) > 1)} {listed(texts)} as the text"] if texts else []
        said += [f" {quoted(guessed['label'])} as the label"] if "label" in guessed else []
        said += [f" {quoted(guessed['id'])} as the ID"] if "id" in guessed else []
        and_label = " and label_column" * (options.labelled and not options.tagging)
        hint = f"To choose, give text_column{and_label}."
        reading.warn(Notice("columns_guessed", f"Read the column{' and'.join(said)}.", hint))
    return guessed


def id_columns(sample: Sequence[Record], columns: Sequence[str]) -> list[str]:
    """Return the columns that hold the IDs of the rows themselves, to judge by their names and cells."""
    return [name for name in columns if names_row_id(name) and _holds_ids(sample, name)]


def _holds_ids(sample: Sequence[Record], column: str) -> bool:
    cells = [str(record.get(column) or "").strip() for record in sample]
    return any(cells) and all(re.fullmatch(r"(?:[!-?A-~]*[0-9][!-?A-~]*)?", cell[:200]) for cell in cells)


def _logged_ids(sample: Sequence[Record], columns: list[str]) -> str | None:
    """Return the column that names logged inputs. If only one is left, its name does not matter."""
    found = id_columns(sample, columns) or [
        own for own in columns if len(columns) == 1 and _holds_ids(sample, own)
    ]
    if len(found) > 1:
        detail = f"The columns {listed(map(quoted, found))} could each hold the IDs of the logged inputs."
        raise InvalidInput("missing_column", detail, hint="Rename the right one to id.")
    return next(iter(found), None)


def _holds_known_label(records: Sequence[Record], column: str, options: ReadOptions) -> bool:
    cells = (label_text(label_value(record.get(column))) for record in records)
    return not options.known_labels or any(fold(str(cell)) in options.known_labels for cell in cells if cell)


def label_candidates(sample: Sequence[Record], columns: Sequence[str]) -> list[str]:
    """Return the columns that could hold labels, the likeliest first."""
    profiles = [_label_profile(sample, name) for name in columns[:MAX_COLUMNS]]
    fitting = [
        own
        for own in profiles
        if (own.is_categorical or not (own.holds_codes or own.is_prose))
        and (own.n_distinct > 1 or len(own.values) == len(sample) == 1)
        and (own.n_distinct < len(own.values) or len(own.values) < 10)
    ]
    fitting.sort(
        key=lambda own: (not names_label(own.name), names_workflow(own.name) or names_metadata(own.name))
    )
    return [own.name for own in fitting]


def field_name(column: str, taken: Container[str] = ()) -> str:
    """Return the name of a column's field, which is its own unless a template could not hold that."""
    name = " ".join(column.translate(str.maketrans("{}", "()")).split())[: MAX_SLOT_CHARS - 20].strip()
    name = f"column {name}".strip() if is_reserved(name) or not name else name
    return next(
        own for n in range(1, MAX_SLOTS + 2) if (own := f"{name} ({n})" if n > 1 else name) not in taken
    )


def named_columns(columns: list[str], options: ReadOptions) -> dict[str, str]:
    """Return the columns that the caller named, those that the task remembers, and those named as fields."""
    texts = list(dict.fromkeys(require_column(columns, name, "text_column") for name in options.text_columns))
    chosen = _text_fields(texts, columns, options)
    if options.label_column:
        chosen["label"] = require_column(columns, options.label_column, "label_column")
        if chosen["label"] in texts:
            raise InvalidInput("invalid_request", "text_column and label_column must differ.")
    for field in ("text", "label", "id", *(options.fields or ()), *options.optional_fields):
        if field in chosen or (field == "text" and texts) or (field == "label" and options.tagging):
            continue
        own, remembered = (
            find_column(columns, field),
            find_column(columns, options.remembered_names.get(field, field)),
        )
        passed_over = bool(options.remembered and field in options.remembered.ignored)
        column = remembered if remembered is not None and (own is None or passed_over) else own
        # A column that became the text keeps its own name too, if the template uses that.
        if column is not None and (column not in chosen.values() or field not in ("text", "label")):
            chosen[field] = column
    return chosen


def _text_fields(texts: list[str], columns: list[str], options: ReadOptions) -> dict[str, str]:
    """Give each text column a field: `text` for a single one, and otherwise by name or in order."""
    fields = options.fields
    if fields is None or not texts or (len(texts) == 1 and "text" in fields):
        return _own_fields(texts)
    fields = [*fields, *(name for name in options.optional_fields if find_column(columns, name) is not None)]
    names = {field: options.remembered_names.get(field, field) for field in fields}
    chosen = {
        field: column for field, name in names.items() if (column := find_column(texts, name)) is not None
    }
    left = [column for column in texts if column not in chosen.values()]
    unfilled = [field for field in fields if field not in chosen]
    lacking = [field for field in unfilled if find_column(columns, names[field]) is None]
    for candidates in (lacking, unfilled):
        if len(candidates) == len(left):
            return chosen | dict(zip(candidates, left))
    if left and len(texts) > 1:
        detail = f"The text columns are {listed(map(quoted, texts))}, but the template's fields are"
        detail += f" {listed(map(quoted, fields))}."
        params = {"option": "text_column", "fields": fields}
        hint = "Name one for each with text_column."
        raise InvalidInput("invalid_request", detail, hint=hint, params=params)
    return chosen


def _own_fields(texts: Sequence[str]) -> dict[str, str]:
    fields: dict[str, str] = {}
    for column in texts:
        fields[field_name(column, fields) if len(texts) > 1 else "text"] = column
    return fields


def guess_label(sample: Sequence[Record], columns: list[str]) -> str | None:
    # Jira writes a row's labels in several columns of the same name.
    names = [name for name in columns if names_label(name) and f"{name} (2)" not in columns]
    found = [_label_profile(sample, name) for name in names]
    if len(found) > 1:
        found = [own for own in found if own.n_distinct > 1]
    if len(columns) > 3:  # An export has columns that nobody fills, and tags that few rows have.
        found = [own for own in found if own.n_filled > 0.8 * len(sample) * names_tags(own.name)]
    # A header with a few blank cells is no reason to take one of those columns.
    unnamed = list(filter(is_unnamed, columns))
    if not names and len(unnamed) >= len(columns) - 1:
        profiles = (_label_profile(sample, name) for name in unnamed)
        found = [own for own in profiles if 1 < own.n_distinct <= len(own.values) / 2]
    return found[0].name if len(found) == 1 else None


def _guess_texts(
    sample: Sequence[Record], columns: list[str], label: str | None, reading: Reading
) -> dict[str, str]:
    options = reading.options
    # How often a name repeats, as Jira's Comment does, differs from one export to the next.
    repeats = {
        f"{name} ({count})"
        for name in columns
        if f"{name} (2)" in columns
        for count in range(2, len(columns) + 1)
    }
    columns = [name for name in columns if name not in repeats]
    later = outcomes(sample, columns)
    columns = [name for name in columns if name not in later]
    found = text_columns(sample, columns, label, only_one=options.fields is not None)
    # With no column recognised, the header itself is in doubt, unless there is none.
    if not found and options.feature_columns:
        return {}
    if not found and (label is not None or all(map(is_unnamed, columns))):
        found = short_text_columns(sample, columns, label)
    if not found and label is not None:
        found = coded_columns(sample, columns, label)
    if label is not None and options.fields is None:
        following, doubtful = followers(sample, found, label, reading.info.columns)
        later, found = later + following, [name for name in found if name not in following]
        if doubtful:
            reading.doubt = doubt_error(doubtful, found, "text_column (--text-column)")
            return {}
    if later and options.fields is None:
        detail = f"Left out {listed(map(quoted, later))}, which seems to be written after the label is known."
        hint = "If new inputs will have it too, name it and the other texts with text_column."
        reading.warn(Notice("columns_left_out", detail, hint))
    return _own_fields(found) if len(found) <= (MAX_SLOTS if options.fields is None else 1) else {}


def _label_profile(sample: Sequence[Record], name: str) -> Profile:
    return Profile([{name: label_text(label_value(record.get(name)))} for record in sample], name)


def require_column(columns: list[str], name: str, option: str) -> str:
    if (column := find_column(columns, name)) is None:
        detail = f"{option} is {quoted(name)}, but the columns are {listed(map(quoted, columns), 30)}."
        hint = "To name several, repeat text_column. " * (option == "text_column" and "," in name)
        hint += "A path to a nested value is case-sensitive." * ("." in name)
        raise InvalidInput("missing_column", detail, hint=hint.strip(), params={"option": option})
    return column


def find_column(columns: list[str], name: str) -> str | None:
    if name in columns:
        return name
    wanted, visible = plain(name), [column for column in columns if not column.startswith("_")]
    alike = [column for column in visible if wanted in (plain(column), plain(field_name(column)))]
    if len(alike) > 1:
        detail = f"The columns {listed(map(quoted, alike))} could each be {quoted(name)}."
        raise InvalidInput("invalid_file", detail, hint="Rename one.")
    return next(iter(alike), None)
