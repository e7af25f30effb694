"""Follows a label from one version of a task to another, through renames, merges and drops.

Each label has identities, which `Task.origins` lists unless the only one is its name. A rename keeps them and
a merge unites them, so a label stands for another if it has all of that one's identities.
"""

import secrets
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TypeAlias

from quadcal.task.rows import fold
from quadcal.task.task import Task

Origins: TypeAlias = Mapping[str, tuple[str, ...]]

# No label has this name. `Task.origins` keeps the identities of dropped labels under it.
DROPPED = ""


def map_label(label: str, source: Task, target: Task) -> str | None:
    """Return the label of `target` that a label of `source` stands for. Either may be out of scope.

    Return None if `target` dropped the label, never had it, or has apart the labels that it merges.
    """
    origins = {name: (name,) for name in source.example_labels} | dict(source.origins)
    return LabelFinder(target).find(label, origins) or None


class LabelFinder:
    """Finds the label of one version that another version's label stands for."""

    def __init__(self, task: Task) -> None:
        self._identities = {name: _identities(task.origins, name) for name in task.example_labels}
        held = {DROPPED: task.origins.get(DROPPED, ())} | self._identities
        self._holders = {identity: name for name, own in held.items() for identity in own}
        self._marks = {fold(name): name for name in task.out_of_scope}

    def find(self, label: str, origins: Origins | None) -> str | None:
        """Return the label, `DROPPED`, or None if there is none. `origins` are the other version's."""
        if label not in self._holders and label not in (origins or {}):
            label = self._marks.get(fold(label), label)  # Feedback may mark a row before any version does.
        holders = {self._holders.get(identity) for identity in _identities(origins or {}, label)}
        if holders != {None}:
            return holders.pop() if len(holders) == 1 else None
        # The name decides only if this label has always had it, and the other version knows no such label.
        if label not in self._identities or not all(_began_as(label, own) for own in self._identities[label]):
            return None
        known = {identity for own in (origins or {}).values() for identity in own}
        return label if known.isdisjoint(self._identities[label]) else None


def origins_to_keep(task: Task, labels: Collection[str]) -> Origins | None:
    """Return the part of the task's origins that `LabelFinder` needs to follow these labels."""
    kept = {
        name: own if name in labels else tuple(identity for identity in own if identity in labels)
        for name, own in task.origins.items()
    }
    return {name: own for name, own in kept.items() if own} or None


def relabelled_origins(task: Task, names: Mapping[str, str | None], added: Collection[str]) -> Origins:
    """Return the origins once each label has its new name, or None to drop it, and some labels are added."""
    held: dict[str, tuple[str, ...]] = defaultdict(tuple, {DROPPED: task.origins.get(DROPPED, ())})
    for old, new in names.items():
        held[new or DROPPED] += _identities(task.origins, old)
    return _with_new_labels(held, added)


def inherited_origins(earlier: Task, task: Task) -> Origins:
    """Return the origins of a fresh fit, whose labels continue those of `earlier` that have their names.

    A fit that has a dropped label again undoes the drop. Likewise, one that has both a label and the label
    that it was merged into undoes the merge.
    """
    before = {DROPPED, *earlier.example_labels}
    added = {name for name in task.example_labels if name not in before}
    held = {DROPPED: earlier.origins.get(DROPPED, ())}
    held |= {name: _identities(earlier.origins, name) for name in task.example_labels if name in before}
    for name, own in held.items():
        if name == DROPPED or name in own:
            held[name] = tuple(identity for identity in own if identity not in added)
    return _with_new_labels(held, added)


def imported_origins(active: Task, task: Task) -> Origins:
    """Return an import's own origins if they continue the `active` labels, or else a fresh fit's."""
    held = {identity for own in task.origins.values() for identity in own}
    held |= {name for name in task.example_labels if name not in task.origins}
    shared = set(active.example_labels) & set(task.example_labels)
    if all(held.issuperset(_identities(active.origins, name)) for name in shared):
        return task.origins
    origins = inherited_origins(active, task)
    # Whatever happens to the feedback, an import must read precomputed scores as it always did.
    return origins if replace(task, origins=origins).labels_by_key == task.labels_by_key else task.origins


def _identities(origins: Origins, label: str) -> tuple[str, ...]:
    return origins.get(label, (label,))


def _began_as(label: str, identity: str) -> bool:
    return label in (identity, identity.rpartition(" #")[0])


def _with_new_labels(held: Origins, added: Collection[str]) -> Origins:
    """Give each added label an identity that nothing holds, and leave out what need not be stored."""
    taken = {identity for own in held.values() for identity in own}
    fresh = {name: (f"{name} #{secrets.token_hex(4)}",) for name in added if name in taken}
    return {name: tuple(sorted(own)) for name, own in held.items() if own not in ((), (name,))} | fresh
