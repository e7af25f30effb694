"""Describes what a version was fitted on, and writes it as the files with which a version arrives.

dataset.json      the IDs of its rows, and the label that each example had. It holds no text
examples.jsonl    the rows themselves
scores.npz        the examples' features

The last two are erased once their contents have moved into the task's log and its table of features.
"""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field

from quadcal.methods.blocks import Blocks
from quadcal.registry.stored_task import dump_batch, dump_rows, load_batch, load_rows
from quadcal.task.dataset import Dataset
from quadcal.task.rows import Batch, Row, Sampling, place_of
from quadcal.task.task import LabelIds, Task

INDEX, ROWS, FEATURES = "dataset.json", "examples.jsonl", "scores.npz"

_BatchId = Annotated[str, Field(pattern="^0[0-9a-f]{19,39}$")]


class Index(BaseModel):
    """Lists a version's rows, as `dataset.json` does."""

    fields: list[str]
    batches: dict[_BatchId, dict[str, Any]]
    rows: list[str]
    draws: dict[str, Annotated[int, Field(ge=0, le=1_000_000)]] = {}
    # An example that counts a row once more has that row's ID, a plus sign and a number.
    examples: list[tuple[str, str | tuple[str, ...] | None, Sampling]]
    features: dict[str, Annotated[str, Field(pattern="^[0-9a-f]{32}$")]]  # This has each block's key.
    partial: list[str] = []  # These blocks are only for the first examples.
    pool: _BatchId | None = None  # The rows of this batch are not the version's, but join the pool.


@dataclass(frozen=True)
class Contents:
    """Holds a version's index, and those of its rows that have not been removed since."""

    index: Index
    dataset: Dataset
    pool: Sequence[Row] = ()

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        examples: Sequence[Row],
        fields: list[str],
        features: Mapping[str, str],
        pool: Sequence[Row] = (),
        partial: Sequence[str] = (),
    ) -> "Contents":
        batches = {row.batch.id: row.batch for row in [*dataset.rows, *pool] if row.batch}
        index = Index.model_construct(
            fields=fields,
            batches={name: dump_batch(replace(batch, request=())) for name, batch in batches.items()},
            rows=[row.key for row in dataset.rows],
            draws=dict(dataset.draws),
            examples=[(row.key, row.answer, row.sampling) for row in examples],
            features=dict(features),
            partial=list(partial),
            pool=next((row.batch.id for row in pool if row.batch), None),
        )
        return cls(index, dataset, pool)

    @classmethod
    def from_files(cls, index: Index, content: bytes) -> "Contents":
        batches = {name: load_batch(batch | {"id": name}) for name, batch in index.batches.items()}
        rows = load_rows(content, batches)
        pool = [row for row in rows if row.batch and row.batch.id == index.pool]
        return cls(index, Dataset(rows[: len(rows) - len(pool)], index.draws), pool)

    def examples(self, with_removed: bool = False) -> list[Row]:
        """Return the examples as they were fitted on. `with_removed` adds blanks for those that are gone."""
        given, examples = {row.key: row for row in self.dataset.rows}, []
        for key, answer, sampling in self.index.examples:
            if row := given.get(key.partition("+")[0]):
                row = row.with_fields(self.index.fields)
            elif with_removed:
                row = Row("", dict.fromkeys(self.index.fields, ""))
            else:
                continue
            if (row.key, row.answer, row.sampling) != (key, answer, sampling):
                label, labels = (None, answer) if isinstance(answer, tuple) else (answer, None)
                row = replace(row, key=key, label=label, labels=labels, sampling=sampling)
            examples.append(row)
        return examples

    def for_another_task(self, ids: LabelIds) -> "Contents":
        """Return the contents as a task that has none of these rows takes them, with its own label `ids`."""

        def translated(own: Sequence[str]) -> tuple[str, ...]:
            return tuple(dict.fromkeys(new for old in own for new in ids.get(old, (old,))))

        def adopted(batch: Batch) -> Batch:
            labels = {name: translated(own) for name, own in batch.labels.items()}
            return replace(batch, labels=labels, scope=translated(batch.scope), listed=False, request=())

        batches = {row.batch.id: row.batch for row in self.dataset.rows if row.batch}
        batches = {name: adopted(batch) for name, batch in batches.items()}
        rows = [replace(row, batch=batches[place_of(row.key)[0]]) for row in self.dataset.rows]
        changes = {"batches": {name: dump_batch(own) for name, own in batches.items()}, "pool": None}
        return Contents(self.index.model_copy(update=changes), replace(self.dataset, rows=rows))

    def check(self, task: Task, blocks: Blocks) -> None:
        """Raise `ValueError` unless the rows, the examples and their features belong together."""
        rows, examples, partial = self.dataset.rows, self.examples(), self.index.partial
        if (
            any(
                len(own) != len(examples) and not (name in partial and 0 < len(own) < len(examples))
                for name, own in blocks.items()
            )
            or blocks.keys() - self.index.features.keys()
        ):
            raise ValueError("its examples and their features differ in number")
        if len({row.key for row in rows}) < len(rows) or not all(
            row.batch
            and row.key == "{}-{}".format(*place_of(row.key))
            and row.batch.route in ("fit", "refit", "history", "feedback")
            and (not task.labels or row.batch.labels.keys() >= set(row.names))
            for row in rows
        ):
            raise ValueError("its rows do not match their index")

    def to_files(self, blocks: Blocks) -> dict[str, bytes]:
        """Return the files. `blocks` has a row for each of the examples that are still there."""
        np.savez(features := io.BytesIO(), allow_pickle=False, **blocks)
        rows = dump_rows([*self.dataset.rows, *self.pool])
        return {INDEX: self.index.model_dump_json().encode(), ROWS: rows, FEATURES: features.getvalue()}
