"""Reads the exports of annotation tools and trackers, which nest a row's text or its label."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from quadcal.errors import InvalidInput, Notice, quoted
from quadcal.files.reading import Reading, ReadOptions, Record, place_of
from quadcal.task.values import parse_json

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__([^\s,]+)\s*(?:,\s*)?")
# Label Studio, Jira and HubSpot keep a row's own values under one of these keys.
_NESTS = "data", "fields", "properties"
# Label Studio's CSV export writes a taxonomy, or several choices, as JSON in a cell.
_WRAPPED = re.compile(r'\s*(?:\[\s*)?\{\s*"(?:taxonomy|choices)"')
_VERDICTS = "accept", "reject", "ignore"
# A spreadsheet writes these into a CSV file for a formula that failed.
_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"}


def is_fasttext(head: str, options: ReadOptions) -> bool:
    # Where a row may have no label, the first line need not show one.
    if options.tagging and re.search(r"[\r\n]__label__", head):
        return True
    return bool(_FASTTEXT_LABEL.search(head.lstrip().partition("\n")[0]))


def read_fasttext(lines: Iterable[str], reading: Reading) -> Iterator[Record]:
    reading.info.format = "fasttext"
    for number, line in enumerate(lines, start=1):
        if line.strip():
            reading.check_values(number + line.count("__label__"))
            labels = _FASTTEXT_LABEL.findall(line)
            text = _FASTTEXT_LABEL.sub("", line).strip()
            is_single = len(labels) == 1 and not reading.options.tagging
            yield {"text": text, "label": labels[0] if is_single else labels, "_line": number}


def flattened(records: Iterable[Record], reading: Reading) -> Iterator[Record]:
    """Yield the records with nested values beside the others, and with the label that was accepted."""
    options = reading.options
    for index, record in enumerate(records):
        if record.keys().isdisjoint((*_NESTS, "answer")):
            yield record
            continue
        nest = next((record[key] for key in _NESTS if isinstance(record.get(key), dict)), None)
        if nest and not any(isinstance(own, str) and options.recognises(key) for key, own in record.items()):
            record = record | {key: value for key, value in nest.items() if key not in record}
        if (
            options.labelled
            and nest
            and isinstance(record.get("annotations", record.get("completions")), list)
        ):
            record = _from_label_studio(record, place_of(record, index), reading)
        elif options.labelled and "answer" not in options.label_columns and _is_prodigy(record):
            record = _from_prodigy(record, place_of(record, index), reading)
        yield record


def label_value(cell: Any) -> Any:
    """Return the label in a cell, which tools wrap in an object. A list stays a list."""
    if isinstance(cell, str) and _WRAPPED.match(cell):
        with suppress(InvalidInput):
            cell = parse_json(cell, "A cell")
    if isinstance(cell, list):
        values = ((own, label_value(own) if isinstance(own, dict) else own) for own in cell)
        return [name for own, value in values for name in (value if _is_choice(own) else [value])]
    if _is_choice(cell):
        # A taxonomy gives each choice as its path.
        choices = cell.get("choices", cell.get("taxonomy"))
        return [" > ".join(map(str, own)) if isinstance(own, list) else own for own in choices]
    if isinstance(cell, dict):
        return next((cell[key] for key in ("name", "value", "choices") if key in cell), cell)
    return None if isinstance(cell, str) and cell.strip() in _ERRORS else cell


def _is_choice(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("choices", value.get("taxonomy")), list)


def _is_prodigy(record: Record) -> bool:
    return record.get("answer") in _VERDICTS and not {"label", "accept", "_task_hash"}.isdisjoint(record)


def _from_prodigy(record: Record, place: str, reading: Reading) -> Record:
    accepted = record["answer"] == "accept"
    if not accepted:
        _warn_rejected(place, reading)
    label = (record.get("accept") or record.get("label")) if accepted else None
    if accepted and label is None and reading.options.tagging:
        label = []
    kept = {key: value for key, value in record.items() if key not in ("answer", "accept")}
    return _with_label(kept, label, reading)


def _from_label_studio(record: Record, place: str, reading: Reading) -> Record:
    annotations = _objects(record.get("annotations", record.get("completions")))
    kept = [own for own in annotations if not own.get("was_cancelled") and not own.get("skipped")]
    kept = [own for own in kept if own.get("last_action") != "rejected"]
    kept = [own for own in kept if own.get("ground_truth")] or kept
    answers = [_choices(own, place) for own in kept]
    # With several labels, an annotation that has no choice is an answer too, and their order means nothing.
    answers = (
        [sorted(own, key=str) for own in answers] if reading.options.tagging else list(filter(None, answers))
    )
    agreed = bool(answers) and all(answer == answers[0] for answer in answers)
    if annotations and not agreed:
        _warn_rejected(place, reading)
    return _with_label(record, answers[0] if agreed else None, reading)


def _with_label(record: Record, label: Any, reading: Reading) -> Record:
    """Add the annotators' answer, in place of any labels that the row had before they saw it."""
    if reading.options.tagging:
        return {key: value for key, value in record.items() if key != "label"} | {"labels": label}
    return record | {"label": label}


def _choices(annotation: Record, place: str) -> list[Any]:
    values = _objects([result.get("value") for result in _objects(annotation.get("result"))])
    chosen = list(filter(_is_choice, values))
    if values and not chosen:
        detail = f"{place} is a Label Studio task whose annotation has no choice, but {quoted(values[0])}."
        hint = "Export a project that labels whole texts with Choices."
        raise InvalidInput("invalid_file", detail, hint=hint)
    return label_value(chosen)


def _objects(value: Any) -> list[Record]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _warn_rejected(place: str, reading: Reading) -> None:
    detail = "These annotations were rejected, skipped or disputed, so their rows count as unlabelled: {}."
    reading.warn(Notice("annotations_rejected", detail), place)
