"""Turns a row's fields into the token sequence that a student reads, in training and in serving alike."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from quadcal.arrays import Ints

MAX_ROW_TOKENS = 512
MAX_FIELD_TOKENS = 256
# A field is cut to this length before it is tokenised, which bounds the time that a huge text takes.
MAX_FIELD_CHARS = 4096
# In serving, a row is padded to a multiple of this. Its arithmetic is then the same in any batch, which
# matters because rounding to 8 bits can magnify the smallest difference.
PADDING_STEP = 8


class Tokens(NamedTuple):
    ids: list[int]
    truncated: bool


class RowTokenizer:
    """Tokenises each field on its own and joins the results, so that no field can push out another."""

    def __init__(self, definition: bytes) -> None:
        from tokenizers import Tokenizer

        self._tokenizer = Tokenizer.from_buffer(definition)
        if not self._tokenizer.truncation or self._tokenizer.truncation["max_length"] > MAX_FIELD_TOKENS:
            raise ValueError(f"The tokenizer does not cut a field to {MAX_FIELD_TOKENS} tokens or fewer.")
        if self._tokenizer.padding or self._tokenizer.truncation["stride"]:
            raise ValueError("The tokenizer pads or repeats a field's tokens.")
        self.field_tokens: int = self._tokenizer.truncation["max_length"]

    def encode(self, fields: Sequence[str]) -> Tokens:
        ids, truncated = [], False
        for text in fields:
            encoding = self._tokenizer.encode(text[:MAX_FIELD_CHARS])
            ids += encoding.ids[: self.field_tokens]
            truncated |= len(text) > MAX_FIELD_CHARS or bool(encoding.overflowing)
        return Tokens(ids, truncated)


def define_tokenizer(original: str, field_tokens: int) -> bytes:
    """Return a student's tokenizer.json, given its encoder's.

    The file itself cuts long fields and reads special tokens as plain text, so its users need no settings.
    """
    definition: dict[str, Any] = json.loads(original)
    special = {token["content"] for token in definition["added_tokens"] if token["special"]}
    definition["added_tokens"] = [token for token in definition["added_tokens"] if not token["special"]]
    if definition["model"]["type"] == "Unigram":
        # This model would still find them in its vocabulary. No piece that it is given contains a space.
        for entry in definition["model"]["vocab"]:
            if entry[0] in special:
                entry[0] += " "
    if (splitter := definition["pre_tokenizer"] or {}).get("prepend_scheme") == "first":
        # Both mean the same for a whole text, but "first" is skipped once an export has trimmed its start.
        splitter["prepend_scheme"] = "always"
    definition["padding"] = None
    definition["truncation"] = {"max_length": field_tokens, "strategy": "LongestFirst", "stride": 0}
    return json.dumps(definition, ensure_ascii=False, separators=(",", ":")).encode()


def batches_by_length(lengths: Sequence[int], max_tokens: int) -> list[list[int]]:
    """Group the indices of rows of similar length. A padded batch exceeds `max_tokens` only with one row."""
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if not batches or (len(batches[-1]) + 1) * lengths[index] > max_tokens:
            batches.append([])
        batches[-1].append(index)
    return batches


def serving_batches(lengths: Sequence[int], max_tokens: int) -> Iterator[list[int]]:
    """Group the indices of rows that have the same length once they are padded to `PADDING_STEP`."""
    widths = -(-np.array(lengths) // PADDING_STEP) * PADDING_STEP
    for width in np.unique(widths):
        indices = np.flatnonzero(widths == width)
        size = max(1, max_tokens // width)
        yield from (batch.tolist() for batch in np.array_split(indices, -(-len(indices) // size)))


def padded(rows: Sequence[Sequence[int]], step: int = 1) -> dict[str, Ints]:
    """Return a model's inputs for some token sequences, padded on the right to a multiple of `step`."""
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(-(-lengths.max() // step) * step) < lengths[:, None]
    ids = np.zeros(mask.shape, np.int64)
    ids[mask] = np.concatenate(rows)
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}
