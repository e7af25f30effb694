"""Checks the flat objects that callers send as examples and inputs, and turns them into rows."""

import hashlib
import itertools
import json
import secrets
import time
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

from quadcal.bare_scores import are_bare_scores
from quadcal.caller import position_in
from quadcal.cleaning import clean
from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.task.top_logprobs import as_token_map
from quadcal.task.values import scalar_to_text

RawRow = Mapping[str, Any] | str

# Random rows are a sample of traffic. Selected ones, such as mistakes or suggestions, are not.
Sampling: TypeAlias = Literal["random", "selected"]

_ROW_NUMBERS = itertools.count()
_AS_JSON = json.JSONEncoder(ensure_ascii=False).encode
INPUT_KEYS = "fields", "log_probs", "choices", "domain_premise"
_RESERVED = {"id", "label", "log_probs", "choices", "domain_premise", "weight", "group"}


def _new_key() -> str:
    return f"row {next(_ROW_NUMBERS)}"


@dataclass(frozen=True)
class Batch:
    """Describes the request that brought some rows to a task."""

    id: str  # It begins with the time of the request, so IDs sort in order of arrival.
    # The rows are a fit's or a refit's examples, history, feedback, new texts of the pool or repeats of those
    # that it has, texts that were drawn from it at random, texts that someone is labelling, or inputs that
    # were logged as they were predicted.
    route: Literal["fit", "refit", "history", "feedback", "pool", "repeat", "draw", "handout", "logged"]
    # This has the IDs of the labels that the rows name, under the names that they had then.
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    scope: tuple[str, ...] = ()  # A multilabel row says whether it has the labels with these IDs.
    out_of_scope: tuple[str, ...] = ()  # These names meant "none of these".
    version: int | None = None  # The names are this version's.
    listed: bool = False  # If false, the rows are kept only for as long as a version has them.
    restates: bool = False  # If true, a row for a known input is that example again, even if it is random.
    request: tuple[str, ...] = ()  # This has the digests of an Idempotency-Key and of its request.
    by: str | None = None  # The key of this name sent the feedback.

    @staticmethod
    def new_id(after: int = 0) -> str:
        """Return an ID for a request of this moment, whose time is later than `after` on any clock."""
        return f"{max(time.time_ns() // 1000, after + 1):014x}{secrets.token_hex(3)}"

    @property
    def at(self) -> int:
        """Return the time of the request, in microseconds."""
        return time_of(self.id)


@dataclass(frozen=True)
class Row:
    """Holds one checked example or input."""

    where: str  # Messages name the row by this: "examples[3]", or "line 5" of a file
    fields: dict[str, str]
    label: str | None = None
    id: str | int | float | None = None
    group: str | None = None
    log_probs: Mapping[str, Any] | None = None  # It is empty, not None, if a row has features and no text.
    choices: list[str] | None = None
    domain_premise: str | None = None
    sampling: Sampling = "random"
    labels: tuple[str, ...] | None = None  # A multilabel task's rows have these in place of `label`.
    # This tells rows apart, which `where` may not. Once a row has a batch, it is the row's lasting ID.
    key: str = field(default_factory=_new_key, compare=False)
    batch: Batch | None = field(default=None, compare=False)
    said_at: int | None = field(default=None, compare=False)  # It is set if the label is older than `batch`.
    stored_as: str | None = field(default=None, compare=False)  # This is the digest of the stored input.

    @property
    def answer(self) -> str | tuple[str, ...] | None:
        """Return the row's label or its labels. It is None only if nobody has labelled the row."""
        return self.label if self.labels is None else self.labels

    @property
    def names(self) -> tuple[str, ...]:
        """Return the names of all of the row's labels."""
        return (self.labels or ()) if self.label is None else (self.label,)

    @property
    def is_uploaded(self) -> bool:
        """Return whether the row came with a fit, and not later."""
        return self.batch is None or self.batch.route == "fit"

    @property
    def is_history(self) -> bool:
        return self.batch is not None and self.batch.route == "history"

    @property
    def input_line(self) -> bytes:
        """Return all that a model reads of the row, as a line of JSON."""
        parts = {key: value for key in INPUT_KEYS if (value := getattr(self, key)) is not None}
        return _AS_JSON(parts).encode(errors="surrogatepass") + b"\n"

    @cached_property
    def digest(self) -> str:
        """Return the name of the row's exact input, under which the input and its features are stored."""
        return self.stored_as or digest_of(self.input_line)

    @property
    def content_digest(self) -> str:
        return digest_of(self.content.encode(errors="surrogatepass"))[:16]

    @cached_property
    def content(self) -> str:
        """Return a string that is equal for rows that differ only in case and spacing."""
        if self.log_probs is not None:
            return repr(sorted(self.log_probs.items())) + "\n".join(map(fold, self.fields.values()))
        return "\n".join(fold(text) for text in [*self.fields.values(), *(self.choices or [])])

    @cached_property
    def words(self) -> str:
        """Return `content` without markup, quotations and signatures, which different texts may share."""
        texts = list(map(clean, own := list(self.fields.values())))
        return self.content if texts == own else "\n".join(map(fold, [*texts, *(self.choices or [])]))

    @property
    def duplicate_key(self) -> str | None:
        """Return what copies of this row share. Equal scores alone do not make two rows one input."""
        if self.log_probs is None:
            return self.content
        return None if self.id is None else f"{self.id} {self.content}"

    def renamed(self, names: Mapping[str, str]) -> "Row":
        """Return the row with those of its labels renamed."""
        if self.labels is None:
            return replace(self, label=names[self.label]) if self.label and self.label in names else self
        return replace(self, labels=tuple(sorted({names.get(name, name) for name in self.labels})))

    def with_fields(self, names: Sequence[str]) -> "Row":
        """Return the row with only these fields, in this order. It still stands for the stored input."""
        if list(self.fields) == names:
            return self
        return replace(self, fields={name: self.fields[name] for name in names}, stored_as=self.digest)


def time_of(batch_id: str) -> int:
    return int(batch_id[:14], 16)


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def in_given_order(rows: Iterable[Row]) -> list[Row]:
    """Sort the rows of one request, which have no IDs yet, as they were read."""
    return sorted(rows, key=lambda row: (len(row.key), row.key))


def in_batch(rows: Sequence[Row], batch: Batch) -> list[Row]:
    """Give the rows of one request their lasting IDs."""
    return [
        replace(row, key=f"{batch.id}-{index}", batch=batch, said_at=None, stored_as=None)
        for index, row in enumerate(rows)
    ]


def place_of(key: str) -> tuple[str, int]:
    """Return the batch in a row's ID and the row's position in it. These sort in order of arrival."""
    batch, _, position = key.partition("-")
    return batch, int(position)


def require_labels(rows: Sequence[Row], purpose: str, skip: bool = False) -> tuple[list[Row], list[Notice]]:
    """Refuse rows that have no label. With `skip`, leave them out with a warning, unless none is left."""
    kept = [row for row in rows if row.answer is not None]
    if not (unlabelled := [row.where for row in rows if row.answer is None]):
        return kept, []
    if not (skip and kept):
        detail = f"{purpose} needs labels, but there is none on {listed(unlabelled)}."
        raise missing_label(detail, bool(kept))
    detail = f"Left out {len(unlabelled)} of {len(rows)} rows, which have no label: {listed(unlabelled, 20)}."
    return kept, [Notice("unlabelled_rows", detail)]


def missing_label(detail: str, others_have_labels: bool, more_advice: str = "") -> InvalidInput:
    option, hint = "label_column", "Give each row a label, or name a file's column with label_column."
    if others_have_labels:
        option, hint = "skip_unlabelled", 'Label them, or leave them out with "skip_unlabelled": true.'
    return InvalidInput("missing_label", detail, hint=hint + more_advice, params={"option": option})


def label_text(value: Any) -> Any:
    """Return a label as text, or None if there is none. Annotation tools put a single label in a list."""
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    value = scalar_to_text(value)
    return None if isinstance(value, str) and not value.strip() else value


def ignored_text_notices(rows: Sequence[Mapping[str, Any]], fields: Sequence[str]) -> list[Notice]:
    """Warn about rows that have both `log_probs` and text, since only the scores are read."""
    names = {"text", *fields}
    count = sum(
        any(isinstance(row.get(name), str) for name in names)
        for row in rows
        if not names.isdisjoint(row) and row.get("log_probs") is not None
    )
    detail = f"{count} rows have text beside log_probs. Only the scores were used, and the text is not kept."
    return (
        [Notice("text_ignored", detail + " To have the text scored, leave log_probs out.")] if count else []
    )


def fold(text: str) -> str:
    """Normalize the case, spacing and Unicode form of a text, for comparison."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def is_reserved(key: str) -> bool:
    return key in _RESERVED or key.startswith("_")


def as_object(row: Any) -> Any:
    """Return a row as an object. A bare string stands for its text."""
    return {"text": row} if isinstance(row, str) else row


def field_names(rows: Sequence[RawRow]) -> list[str]:
    """Return the keys that could be template fields, in the order that most rows have them."""
    orders = Counter(tuple(as_object(row)) for row in rows)
    keys = (key for order in sorted(orders, key=lambda order: (-orders[order], order)) for key in order)
    return [key for key in dict.fromkeys(keys) if not is_reserved(key)]


def read_rows(rows: Sequence[RawRow], fields: Sequence[str], name: str) -> list[Row]:
    """Check each row, keeping only `fields` and the reserved keys. Messages call the list `name`."""
    numbered: Iterable[tuple[int, Any]] = enumerate(rows, position_in(name, 0))
    if name == "inputs" and are_bare_scores(rows):
        return [_scored_input(row, index) for index, row in numbered]
    return [_read_row(as_object(row), fields, f"{name}[{index}]") for index, row in numbered]


def read_feature_rows(rows: Sequence[Mapping[str, Any]], fields: Sequence[str], name: str) -> list[Row]:
    """Read rows that have no text. As with precomputed scores, equal values do not make them one input."""
    numbered = enumerate(rows, position_in(name, 0))
    return [_read_row(row, fields, f"{name}[{index}]", has_text=False) for index, row in numbered]


def stripped(row: Mapping[str, Any], fields: Sequence[str]) -> dict[str, Any]:
    """Return a copy of the row that reads the same after a round trip through JSON, with no unused values."""

    def stored_value(key: str, value: Any) -> Any:
        if key in ("id", "log_probs", "_line"):
            return value
        if key == "label":  # A tuple of several labels is kept as it is.
            return label_text(value)
        if key == "choices" and value is not None:
            return [scalar_to_text(choice) for choice in value]
        if key in fields or key in _RESERVED:
            return scalar_to_text(value)
        return "" if isinstance(value, str) else None

    return {key: stored_value(key, value) for key, value in row.items()}


def _scored_input(given: Mapping[str, Any], index: int) -> Row:
    """Return what `_read_row` would. A frozen dataclass's own constructor would take most of the time."""
    where = f"line {given['_line']}" if "_line" in given else f"inputs[{index}]"
    vars(row := object.__new__(Row)).update(
        where=where, fields={}, id=given.get("id"), log_probs=given["log_probs"], key=_new_key()
    )
    return row


def _read_row(row: Mapping[str, Any], fields: Sequence[str], where: str, has_text: bool = True) -> Row:
    if type(row.get("_line")) is int:
        where = f"{'history, ' * where.startswith('history')}line {row['_line']}"

    def text(key: str, value: Any) -> str | None:
        value = scalar_to_text(value)
        if value is None or isinstance(value, str):
            return value
        raise InvalidInput("invalid_row", f"{where}: {key} must be text or a number, not {quoted(value)}.")

    log_probs, choices = row.get("log_probs"), row.get("choices")
    if log_probs is not None:
        if not isinstance(log_probs, dict) or "top_logprobs" in log_probs or "content" in log_probs:
            log_probs = as_token_map(log_probs, where)
        fields = [] if has_text else fields
    elif not has_text:
        log_probs = {}
    if missing := [key for key in fields if key not in row]:
        found = listed(quoted(key) for key in row if key != "_line") or "no keys"
        detail = f"{where} lacks {listed(map(quoted, missing))}, which the template needs. It has {found}."
        raise InvalidInput("missing_field", detail)
    if choices is not None:
        if not isinstance(choices, list):
            raise InvalidInput("invalid_row", f"{where}: choices must be a list, not {quoted(choices)}.")
        choices = [text("each choice", choice) or "" for choice in choices]
    text("id", row.get("id"))
    if isinstance(label := label_text(row.get("label")), list):
        detail = f"{where}: label must be one text or number, not {quoted(row['label'])}."
        raise InvalidInput(
            "invalid_row",
            detail,
            hint='For several, fit a task with "kind": "multilabel".',
            params={"may_be_multilabel": True},
        )
    return Row(
        where=where,
        fields={key: text(key, row[key]) or "" for key in fields},
        label=None if isinstance(label, tuple) else text("label", label),
        labels=label if isinstance(label, tuple) else None,
        id=row.get("id"),
        group=text("group", row.get("group")) or None,
        log_probs=log_probs,
        choices=choices,
        domain_premise=text("domain_premise", row.get("domain_premise")),
    )
