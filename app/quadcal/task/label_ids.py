"""Follows a label from one version of a task to another, through renames, merges, drops and imports.

A label's ID is the name that it first had, with a number if an earlier label has that ID. A rename keeps a
label's IDs and a merge unites them, so a label stands for another if it has all of that one's IDs.
"""

import itertools
import secrets
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import cast

from quadcal.task.labels import Labels
from quadcal.task.rows import Batch, Row, fold
from quadcal.task.task import DROPPED, LabelHistory, LabelIds, Task

_MAX_KNOWN_IDS = 20_000


def holder(task: Task, ids: Iterable[str]) -> str | None:
    """Return the label that has all of these IDs, `DROPPED`, or None if the task has no such label."""
    holders = {task.label_with_id.get(own) for own in ids}
    return holders.pop() if len(holders) == 1 else None


def current_names(row: Row, task: Task) -> tuple[str, ...] | None:
    """Return the task's names for a row's labels, or None if it cannot express one of them."""
    batch = cast(Batch, row.batch)
    names = [holder(task, batch.labels[name]) for name in row.names]
    if row.labels is not None:
        # A tag that the task never had does not keep it from using the others.
        unknown = [task.label_with_id.keys().isdisjoint(batch.labels[name]) for name in row.labels]
        names = [name for name, is_unknown in zip(names, unknown) if name != DROPPED and not is_unknown]
    elif names == [None]:  # Each request may spell "none of these" in its own way.
        names = [next((own for own in task.out_of_scope if fold(own) == fold(row.names[0])), None)]
    return None if None in names else tuple(sorted(set(cast(list[str], names))))


def map_label(label: str, source: Task, target: Task) -> str | None:
    """Return the label of `target` that a label of `source` stands for. Either may be out of scope.

    Return None if `target` dropped the label, never had it, or has apart the labels that it merges.
    """
    return holder(target, source.label_ids[label]) or None


def former_names(task: Task) -> dict[str, str]:
    """Return the label that each name from before a rename stands for, unless a label has that name now."""
    taken = set(map(fold, task.example_labels))
    found = ((old, holder(task, ids)) for old, ids in task.history.former.items() if fold(old) not in taken)
    return {old: name for old, name in found if name}


def is_dropped(task: Task, name: str) -> bool:
    """Return whether a label is out of scope only because it was dropped."""
    return name in task.out_of_scope and set(task.label_ids[name]) <= set(task.label_ids[DROPPED])


def new_id(name: str, taken: Collection[str]) -> str:
    candidates = itertools.chain([name], (f"{name} #{number}" for number in itertools.count(2)))
    return next(own for own in candidates if own not in taken)


def after_change(
    task: Task, names: Mapping[str, str | None], added: Collection[str], dropped: Collection[str], new: Labels
) -> LabelHistory:
    """Return the history once each label has its new name, and some are added.

    A name of None removes the label. Those in `dropped` stay, out of scope. `new` has the labels' words.
    """
    old, before = task.history, task.label_ids
    ids: dict[str, tuple[str, ...]] = defaultdict(tuple, {DROPPED: before[DROPPED]})
    for name, renamed in names.items():
        ids[renamed or DROPPED] += before[name]
    ids[DROPPED] += tuple(own for name in dropped for own in before[name])
    renames = {name: renamed for name, renamed in names.items() if renamed and renamed != name}

    meanings = defaultdict(set)
    for name, words in task.labels.items():
        for word in (*words, *[name] * (name not in old.borrowed)):
            meanings[fold(word)].add(names[name])
    for name, own in old.former.items():
        meanings[fold(name)].add(names.get(holder(task, own) or DROPPED))
    borrowed = [name for name in old.borrowed if names[name] == name] + [
        name for name in renames.values() if meanings[fold(name)] - {name} and names.get(name) != name
    ]
    return replace(
        old,
        ids=_with_new_labels(ids, added),
        former={**old.former, **{name: before[name] for name in renames}},
        borrowed=tuple(name for name in dict.fromkeys(borrowed) if name not in new.get(name, [name])),
    )


def for_new_fit(earlier: Task | None, task: Task) -> LabelHistory:
    """Return the history of a new fit, whose labels continue those of `earlier` that have their names.

    A fit that has a dropped label again undoes the drop. Likewise, one that has both a label and the label
    that it was merged into undoes the merge.
    """
    fresh = LabelHistory(borrowed=task.history.borrowed, family=secrets.token_hex(8))
    if earlier is None:
        return fresh
    before, former = earlier.label_ids, earlier.history.former
    ids = {name: before[name] for name in task.example_labels if name in before}
    for name in task.example_labels:
        own = set(former.get(name, (name,)))
        now = holder(earlier, own)
        if name not in before and (now not in ids or now in set(ids[now]) - own):
            ids = {other: tuple(each for each in held if each not in own) for other, held in ids.items()}
            ids[name] = tuple(own)
    kept = {own for name in earlier.out_of_scope for own in before[name]}.union(*ids.values())
    ids[DROPPED] = tuple(own for own in before[DROPPED] if own not in kept)
    added = [name for name in task.example_labels if name not in ids]
    return replace(fresh, ids=_with_new_labels(ids, added), former=former, inherited=_known_ids(earlier))


def for_import(active: Task, task: Task, shared: Sequence[tuple[Row, Row]]) -> tuple[LabelHistory, LabelIds]:
    """Return an import's history in the IDs of the `active` version, and what each of its own IDs became.

    IDs are compared only if the two are related. Otherwise a label continues the one that has its name, or
    else the one that has a name which it had before. `shared` pairs the task's own labelled rows with the
    import's examples for the same inputs, which can show that the two are related.
    """
    theirs, ours = task.history, active.history
    if theirs.family == ours.family:
        return replace(theirs, aliases={**ours.aliases, **theirs.aliases}), {}
    known = _known_ids(active)
    by_id, by_name = (sum(current_names(a, own) == b.names for a, b in shared) for own in (task, active))
    if by_id > max(by_name, len(shared) / 2):
        known = {f"{theirs.family}:{own}": (own,) for own in active.label_with_id} | known
    spellings = {own: [f"{theirs.family}:{own}"] for own in task.label_with_id}
    for alias, own in theirs.aliases.items():
        spellings.get(own[0], []).append(alias)
    matched = {
        own: next((known[each] for each in spellings[own] if each in known), ()) for own in task.label_with_id
    }
    claims = {name: {each for own in ids for each in matched[own]} for name, ids in task.label_ids.items()}
    counts = Counter(own for name, ids in claims.items() if name for own in ids)
    ids = {name: tuple(own for own in claimed if counts[own] <= 1) for name, claimed in claims.items()}

    unmatched = {name for name in task.example_labels if not ids[name]}
    earlier_names = ((holder(task, own), old) for old, own in theirs.former.items())
    for name, old in [*zip(task.example_labels, task.example_labels), *earlier_names]:
        free = set(active.label_ids.get(old) or ours.former.get(old, ())).difference(*ids.values())
        if name and name in unmatched:
            ids[name] += tuple(free)
    added = [name for name in task.example_labels if not ids[name]]
    ids = dict(_with_new_labels({name: own for name, own in ids.items() if own}, added, active.label_with_id))

    became = {
        own: tuple(each for each in matched[own] if each in local) or local
        for name, old in task.label_ids.items()
        for local in [ids.get(name, (name,)) if name else ()]
        for own in old
    }
    if all(new == (own,) for own, new in became.items()):
        return replace(theirs, inherited={**theirs.inherited, **_known_ids(active)}), {}
    former = {old: sum((became.get(each, ()) for each in own), ()) for old, own in theirs.former.items()}
    aliases = {alias: new for own, new in became.items() for alias in spellings[own] if new}
    family = secrets.token_hex(8)
    history = LabelHistory(
        ids, {**ours.former, **former}, theirs.borrowed, family, aliases, _known_ids(active)
    )
    return history, became


def _known_ids(task: Task) -> dict[str, tuple[str, ...]]:
    """Return the task's own IDs for each `<family>:<ID>` that an import may have. The oldest are let go."""
    history = task.history
    own = {f"{history.family}:{each}": (each,) for each in task.label_with_id}
    return dict([*history.inherited.items(), *history.aliases.items(), *own.items()][-_MAX_KNOWN_IDS:])


def _with_new_labels(ids: LabelIds, added: Collection[str], reserved: Collection[str] = ()) -> LabelIds:
    """Give each added label an ID that nothing holds, and leave out the IDs that go without saying."""
    taken = {*reserved, *(own for held in ids.values() for own in held)}
    ids = {**ids, **{name: (new_id(name, taken),) for name in added}}
    return {name: tuple(sorted(set(own))) for name, own in ids.items() if own not in ((), (name,))}
