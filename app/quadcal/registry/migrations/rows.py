"""Reads the three places in which formats 1 to 5 kept a task's rows, so that they can move into its log.

<version>/examples.jsonl    each version's own copy of its examples, with their corrected labels
feedback/<batch>.jsonl      a file for each request, whose name ends in `.random.jsonl` if it was a sample
pool-<n>/                   the unlabelled texts, in numbered states and their parts
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from quadcal.calibrator import Calibrator
from quadcal.pipeline.feature_keys import feature_key
from quadcal.registry.contents import Contents
from quadcal.registry.log_files import damaged, file_id
from quadcal.store.base import Listing, Store, in_parallel
from quadcal.task.dataset import Dataset, as_read, examples_of, input_keys
from quadcal.task.prompt import Prompt
from quadcal.task.rows import INPUT_KEYS, Batch, Row, digest_of, in_batch
from quadcal.task.task import Task

_FEEDBACK_ROW = re.compile(r"feedback ([0-9a-f]{20})\[([0-9]+)\]")
# Those formats let feedback overrule any example, so their examples count as older than all of it.
_LONG_AGO = "0" * 14


def migrate_examples(content: bytes, calibrator: Calibrator, blocks: Iterable[str]) -> Contents:
    task = calibrator.task
    examples = [_row(json.loads(line)) for line in content.splitlines()]
    shown = [replace(row, sampling="selected") for row in task.demonstrations]
    batch = Batch(_LONG_AGO + digest_of(content + repr((task.label_ids, task.prompt)).encode())[:16], "fit")
    rows = in_batch(examples + shown, task.naming(batch, examples + shown))
    # A new fit computes these features again, in case an earlier release computed them wrongly.
    keys = {name: digest_of(b"5" + feature_key(name, task, calibrator).encode()) for name in blocks}
    return Contents.of(Dataset(rows), rows[: len(examples)], task.fields, keys)


def with_its_feedback(contents: Contents, task: Task, feedback: Sequence[Row]) -> Contents:
    """Tie a version's examples to the feedback from before it that gave them their labels.

    Otherwise a refit would count a random row twice, and would keep a label that was taken back.
    """
    given = list(contents.dataset.rows)
    words = [row for row in feedback if as_read(row, task)]
    keys = input_keys([row.with_fields(task.fields) for row in given + words])
    by_input, by_name = defaultdict(list), {row.where: row for row in words}
    for row in words:
        by_input[keys[row.key]].append(row)
    rows, renamed = {}, {}
    for row in given:
        source = by_name.get(row.where)
        own = by_input[keys[(source or row).key]]
        said = (
            examples_of(Dataset(own), replace(task, prompt=task.prompt and _bare(task))).rows if own else []
        )
        if (
            not said
            or said[-1].answer != row.answer
            or (said[-1].sampling, row.sampling) == ("random", "selected")
        ):
            rows[row.key] = row
            continue
        rows |= {word.key: word for word in own}
        if source:
            renamed[row.key] = said[0].key
        else:
            is_counted = said[-1].sampling == "random"
            rows[row.key] = replace(row, sampling="selected") if is_counted else row
    examples = [replace(row, key=renamed.get(row.key, row.key)) for row in contents.examples()]
    return Contents.of(Dataset(list(rows.values())), examples, task.fields, contents.index.features)


def _bare(task: Task) -> Prompt:
    return task.text_prompt.model_copy(update={"demonstrations": []})


class OldFolders:
    """Reads a task's old feedback and pool, and erases them once the log has them."""

    def __init__(self, store: Store, task_id: str, listing: Listing, without: str | None = None) -> None:
        self._feedback = store.folder(task_id, "feedback")
        self._pool = store.folder(task_id, f"pool-{listing.deleted()}")
        self._may_exist = any(name.startswith(("feedback", "pool-")) for name in listing.stamps)
        self._without = without  # This is the ID of a damaged file to discard.
        self._read: list[str] = []

    def exist(self) -> bool:
        return self._may_exist and bool(self._feedback_names() or self._pool.names())

    def feedback(self, labels: Collection[str]) -> list[Row]:
        """Return the feedback. Any name that is not among the `labels` of a version meant "none of these"."""

        def read(name: str) -> list[Row]:
            content = self._feedback.read(name)
            if content is None or file_id(self._feedback, name) == self._without:
                return []
            try:
                return _feedback_rows(name, content, labels)
            except (ValueError, KeyError, TypeError, IndexError, AttributeError, RecursionError):
                raise damaged(self._feedback, name) from None

        self._read = self._feedback_names() if self._may_exist else []
        return [row for rows in in_parallel(read, self._read) for row in rows]

    def pool(self) -> tuple[list[Row], str]:
        """Return the pool's texts, and an ID for their batch."""
        states = (re.fullmatch("state-([0-9]+)", name) for name in self._pool.names() if self._may_exist)
        if not (number := max((int(found[1]) for found in states if found), default=0)):
            return [], ""
        name, rows = f"state-{number}/pool.jsonl", []
        try:
            first, *tail = (self._pool.read(name) or b"").splitlines()
            index, newest = json.loads(first), _texts(tail)
            for part, n_rows, _ in index["parts"]:
                name = f"rows-{index['generation']}/{part}.jsonl"
                if file_id(self._pool, name) != self._without:
                    rows += (texts := _texts((self._pool.read(name) or b"").splitlines()))
                    if len(texts) != n_rows:
                        raise ValueError
        except (ValueError, KeyError, TypeError):
            if file_id(self._pool, name) != self._without:
                raise damaged(self._pool, name) from None
            return [], ""
        return rows + newest, _LONG_AGO + digest_of(first)[:6]

    def erase(self) -> None:
        in_parallel(self._feedback.erase, self._read)
        if self._may_exist:
            # Without its states, what is left of a pool is never read again.
            for name in sorted(
                self._pool.names(), key=lambda name: (not name.startswith("state"), len(name), name)
            ):
                self._pool.erase(name)
            self._pool.erase()

    def _feedback_names(self) -> list[str]:
        return sorted(name for name in self._feedback.names() if re.fullmatch(r"[0-9a-f]{20}.*\.jsonl", name))


def _texts(lines: Iterable[bytes]) -> list[Row]:
    return [Row("", own["fields"], id=own.get("id")) for own in map(json.loads, lines)]


def _feedback_rows(name: str, content: bytes, labels: Collection[str]) -> list[Row]:
    objects = [json.loads(line) for line in content.splitlines()]
    rows = [replace(_row(own), sampling="random" if ".random." in name else "selected") for own in objects]
    if not (rows and content.endswith(b"\n") and all(row.answer is not None for row in rows)):
        raise ValueError
    origins = {label: tuple(ids) for own in objects for label, ids in own.get("origins", {}).items()}
    ids = {label: origins.get(label, (label,)) for row in rows for label in row.names}
    # Such a row replaced all of an example's tags.
    scope = (
        ()
        if rows[0].labels is None
        else tuple(sorted({*labels, *(own for held in ids.values() for own in held)}))
    )
    outside = tuple(label for label in ids if label not in labels and not scope)
    batch = Batch(name[:20], "feedback", ids, scope, outside, listed=True)
    return [replace(row, key="-".join(_FEEDBACK_ROW.findall(row.where)[0]), batch=batch) for row in rows]


def _row(data: Mapping[str, Any]) -> Row:
    parts: dict[str, Any] = {key: data.get(key) for key in (*INPUT_KEYS, "label", "id", "group")}
    usual = "selected" if _FEEDBACK_ROW.fullmatch(data["where"]) else "random"
    labels = tuple(data["labels"]) if "labels" in data else None
    return Row(data["where"], labels=labels, sampling=data.get("sampling", usual), **parts)
