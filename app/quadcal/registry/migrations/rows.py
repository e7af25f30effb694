"""Reads the three places in which formats 1 to 5 kept a task's rows, so that they can move into its log.

<version>/examples.jsonl    each version's own copy of its examples, with their corrected labels
feedback/<batch>.jsonl      a file for each request, whose name ends in `.random.jsonl` if it was a sample
pool-<n>/                   the unlabelled texts, in numbered states and their parts
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from quadcal.calibrator import Calibrator
from quadcal.pipeline.feature_keys import feature_key
from quadcal.registry.contents import Contents
from quadcal.registry.log_files import damaged, file_id
from quadcal.store.base import Listing, Store, in_parallel
from quadcal.task.dataset import Dataset
from quadcal.task.rows import INPUT_KEYS, Batch, Row, digest_of, in_batch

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


class VersionLabels(NamedTuple):
    """Holds what old feedback has to be read against, since it did not record the task's labels."""

    at: float  # This is when the version was made.
    labels: set[str]  # These are the names and the IDs of its labels.
    out_of_scope: tuple[str, ...]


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

    def feedback(self, versions: Sequence[VersionLabels], are_all: bool) -> list[Row]:
        """Return the feedback. `are_all` says whether these are all the versions that the task ever had."""

        def read(name: str) -> list[Row]:
            content = self._feedback.read(name)
            if content is None or file_id(self._feedback, name) == self._without:
                return []
            try:
                return _feedback_rows(name, content, versions, are_all)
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


def _feedback_rows(name: str, content: bytes, versions: Sequence[VersionLabels], are_all: bool) -> list[Row]:
    objects = [json.loads(line) for line in content.splitlines()]
    rows = [replace(_row(own), sampling="random" if ".random." in name else "selected") for own in objects]
    if not (rows and content.endswith(b"\n") and all(row.answer is not None for row in rows)):
        raise ValueError
    origins = {label: tuple(ids) for own in objects for label, ids in own.get("origins", {}).items()}
    ids = {label: origins.get(label, (label,)) for row in rows for label in row.names}
    batch = Batch(name[:20], "feedback", ids, listed=True, restates=True)
    if rows[0].labels is not None:
        # Such a row replaced all of an example's tags, but could not speak of those that came later.
        earlier = [own.labels for own in versions if own.at <= batch.at / 1e6]
        batch = replace(batch, scope=tuple(sorted(set[str]().union(*earlier, *ids.values()))))
    else:
        # A name that no version ever had as a label can only have meant "none of these".
        labels = {label for own in versions for label in own.labels}
        marks = set(ids) if are_all else {mark for own in versions for mark in own.out_of_scope}
        batch = replace(batch, out_of_scope=tuple(sorted(marks.intersection(ids) - labels)))
    return [replace(row, key="-".join(_FEEDBACK_ROW.findall(row.where)[0]), batch=batch) for row in rows]


def _row(data: Mapping[str, Any]) -> Row:
    parts: dict[str, Any] = {key: data.get(key) for key in (*INPUT_KEYS, "label", "id", "group")}
    usual = "selected" if _FEEDBACK_ROW.fullmatch(data["where"]) else "random"
    labels = tuple(data["labels"]) if "labels" in data else None
    return Row(data["where"], labels=labels, sampling=data.get("sampling", usual), **parts)
