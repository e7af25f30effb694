"""Names the inputs that are to be erased, by their digests."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from quadcal.task.rows import Row, digest_of, fold
from quadcal.task.values import id_text


@dataclass(frozen=True)
class Erased:
    ids: frozenset[str] = frozenset()
    texts: frozenset[str] = frozenset()  # A row goes if one of its fields or choices has such a text.
    inputs: frozenset[str] = frozenset()  # These stand for all of a row's fields, or for its scores.

    @classmethod
    def of(cls, ids: Iterable[str], texts: Iterable[str], rows: Iterable[Row]) -> Self:
        return cls(
            frozenset(map(_id_digest, ids)),
            frozenset(map(_text_digest, texts)),
            frozenset(map(_input_digest, rows)),
        )

    def has_id(self, *ids: object) -> bool:
        return any(own is not None and _id_digest(own) in self.ids for own in ids) if self.ids else False

    def ids_among(self, rows: Iterable[Row]) -> set[str]:
        return {_id_digest(own) for row in rows for own in (row.id, row.key) if own is not None} & self.ids

    def __call__(self, row: Row) -> bool:
        """Return whether the row is to be erased."""
        return (
            self.has_id(row.id, row.key)
            or (bool(self.inputs) and _input_digest(row) in self.inputs)
            or (bool(self.texts) and any(_text_digest(text) in self.texts for text in _texts_of(row)))
        )

    def blanking(self, categories: Iterable[str]) -> list[str]:
        """Return a feature's categories with a blank, which no value matches, in place of an erased one."""
        return ["" if _text_digest(own) in self.texts else own for own in categories]

    def with_copies_of(self, rows: Iterable[Row]) -> "Erased":
        """Add the inputs of rows that were found. Other inputs may have the same scores."""
        found = {_input_digest(row) for row in rows if row.log_probs is None and row.content.strip()}
        return Erased(self.ids, self.texts, self.inputs | found)


def _texts_of(row: Row) -> list[str]:
    """Return the row's fields and choices, and its answer if that is free text."""
    is_free = row.batch is not None and not row.batch.labels
    return [*row.fields.values(), *(row.choices or ()), *(row.names if is_free else ())]


def _id_digest(value: object) -> str:
    return digest_of(id_text(value).encode(errors="replace"))


def _text_digest(text: str) -> str:
    return digest_of(fold(text).encode(errors="replace"))


def _input_digest(row: Row) -> str:
    return _text_digest(row.content if row.log_probs else "\0".join(sorted(map(fold, row.fields.values()))))
