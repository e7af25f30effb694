"""Renames, merges, drops and adds the labels of a task, with no call to the model."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count

from quadcal.errors import InvalidInput, listed, quoted
from quadcal.task.defaults import default_instruction
from quadcal.task.descriptions import MAX_DESCRIPTION_CHARS, guide, with_guide
from quadcal.task.label_ids import after_change, is_dropped
from quadcal.task.labels import Labels, refuse_unknown
from quadcal.task.prompt import Prompt
from quadcal.task.rows import Row, fold
from quadcal.task.task import Task


@dataclass(frozen=True)
class LabelChange:
    """Says what becomes of each label of a task, and which labels are new."""

    names: dict[str, str | None]  # This has the new name of every old label, or None if it is removed.
    out_of_scope: tuple[str, ...]  # These are all that are out of scope afterwards.
    added: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()  # These old labels go out of scope, since their texts may keep arriving.


def read_change(
    task: Task, relabel: Mapping[str, str | None], out_of_scope: Sequence[str], found: Collection[str] = ()
) -> LabelChange:
    """Check a refit's keys. The whole of `relabel` applies at once, and `out_of_scope` has the new names.

    `found` has the labels of the refit's examples, which are new unless they spell one that the task has.
    """
    names = _new_names(task, relabel)
    dropped = [name for name in task.labels if names[name] is None and task.kind != "multilabel"]
    earlier = [name for name in task.out_of_scope if is_dropped(task, name) and name not in relabel]
    # A dropped label keeps its name until another label needs it.
    claimed = {fold(name) for name in (*found, *filter(None, relabel.values()))}
    claimed -= set(map(fold, out_of_scope))
    for name in dropped + earlier:
        taken = claimed | {fold(new) for old, new in names.items() if new and old != name}
        endings = chain([""], (f" (dropped{f' {n}' * (n > 1)})" for n in count(1)))
        names[name] = next(name + ending for ending in endings if fold(name + ending) not in taken)
    sources = defaultdict(list)
    for old, new in names.items():
        if new:
            sources[new].append(old)
    # A label that keeps its name decides the scope of all that join it.
    outside = [
        name
        for name, own in sources.items()
        if {*task.out_of_scope, *dropped}.issuperset([name] if name in own else own)
    ]
    spellings, added = {fold(name): name for name in sources}, []
    for given in map(str.strip, out_of_scope):
        if not given:
            raise InvalidInput("invalid_labels", "out_of_scope has a label with an empty name.")
        if given in names and fold(given) not in spellings:
            detail = f"out_of_scope names {quoted(given)}, which relabel removes."
            raise InvalidInput("invalid_labels", detail, hint="Give it the new names.")
        if fold(given) not in spellings:
            added.append(given)
        outside.append(given if given in sources else spellings.setdefault(fold(given), given))
    added += [name for name in found if fold(name) not in spellings]
    return LabelChange(names, tuple(dict.fromkeys(outside)), tuple(added), tuple(dropped))


def changed_task(task: Task, change: LabelChange) -> Task:
    labels, descriptions = _words(task, change), _descriptions(task, change)
    prompt = task.prompt and _prompt(task.prompt, task.labels, labels, change)
    # A rename keeps the labels' words, and so the guide too.
    if task.prompt and task.descriptions is not None and list(labels.values()) != list(task.labels.values()):
        shown = guide(task.prompt, task.labels, task.descriptions)
        if shown and task.prompt.instruction.endswith(shown):
            bare = task.prompt.model_copy(update={"instruction": task.prompt.instruction.removesuffix(shown)})
            prompt = with_guide(_prompt(bare, task.labels, labels, change), labels, descriptions or {})
    return replace(
        task,
        labels=labels,
        prompt=prompt,
        descriptions=descriptions,
        out_of_scope=change.out_of_scope,
        history=after_change(task, change.names, change.added, change.dropped, labels),
    )


def changed_priors(
    priors: Mapping[str, float], change: LabelChange, labels: Collection[str], rows: Sequence[Row]
) -> dict[str, float]:
    """Return the shares of the new labels. One that had no share gets its share of the rows."""
    carried: dict[str, float] = defaultdict(float)
    for old, share in priors.items():
        if (new := change.names[old]) and new in labels:
            carried[new] += share
    added = {
        name: share for name, share in _shares(labels, rows, change.added).items() if name not in carried
    }
    rest = max(1 - sum(added.values()), 0.05)
    return {name: share * rest / sum(carried.values()) for name, share in carried.items()} | added


def assumed_priors(labels: Collection[str], rows: Sequence[Row]) -> dict[str, float] | None:
    """Return class shares if a refit has added a label. The upload lacks it, which does not make it rare."""
    uploaded = [row for row in rows if row.is_uploaded and row.label is not None]
    added = {row.label for row in rows if row.batch and row.batch.route == "refit"}.intersection(labels)
    added -= {row.label for row in uploaded}
    return (
        _shares(labels, rows, added) if added and any(row.sampling == "random" for row in uploaded) else None
    )


def _shares(labels: Collection[str], rows: Sequence[Row], added: Collection[str | None]) -> dict[str, float]:
    """Return each label's share of the random rows, which for an added one are those since the upload.

    If none of those has it, it gets its share of all rows, but at most half of an equal share.
    """
    inside = [row for row in rows if row.label in labels]
    everything = Counter(row.label for row in inside)
    drawn = [row for row in inside if row.sampling == "random"]
    random, later = Counter(row.label for row in drawn), sum(not row.is_uploaded for row in drawn)
    new = {
        name: random[name] / (later + len(labels))
        if random[name]
        else min(max(everything[name], 1) / max(len(inside), 1), 0.5 / len(labels))
        for name in labels
        if name in added
    }
    counts = {name: max(random[name], 1) for name in labels if name not in new}
    rest = max(1 - sum(new.values()), 0.05) / max(sum(counts.values()), 1)
    return {name: count * rest for name, count in counts.items()} | new


def _new_names(task: Task, relabel: Mapping[str, str | None]) -> dict[str, str | None]:
    names: dict[str, str | None] = {name: name for name in task.example_labels}
    refuse_unknown("relabel", [name for name in relabel if name not in names], names)
    if blank := [old for old, new in relabel.items() if new is not None and not new.strip()]:
        detail = f"relabel gives {listed(map(quoted, blank))} an empty name."
        raise InvalidInput("invalid_labels", detail, hint="To drop a label, map it to null.")
    names |= {old: new if new is None or new in names else new.strip() for old, new in relabel.items()}
    spellings: dict[str, str] = {}
    for name in filter(None, names.values()):
        other = spellings.setdefault(fold(name), name)
        if other != name and not (name in names and other in names):
            detail = f"The labels {quoted(other)} and {quoted(name)} would differ only in case or spacing."
            raise InvalidInput("invalid_labels", detail, hint="To merge them, spell both alike.")
    return names


def _words(task: Task, change: LabelChange) -> Labels:
    """Return the labels that are in scope. Each keeps its words, so that the model reads the same."""
    labels: Labels = {}
    for (old, words), key in zip(task.labels.items(), task.labels_by_key):
        if (new := change.names[old]) is None or new in change.out_of_scope:
            continue
        if task.prompt is None and new != old and not any(key in own for own in task.labels.values()):
            words = [*words, key]  # The stored log_probs may have the old name as their key.
        # The prompt shows a label's first word, so a label that others join keeps its own first.
        labels[new] = [*words, *labels.get(new, [])] if new == old else [*labels.get(new, []), *words]
    # A new label's word is its name. A label that thereby loses its only word takes its own name in turn.
    claims = [name for name in change.added if name not in change.out_of_scope]
    holders = {word: name for name, words in labels.items() for word in words}
    while claims:
        name = claims.pop(0)
        if (holder := holders.pop(name, None)) is not None:
            labels[holder] = [word for word in labels[holder] if word != name]
            claims += [] if labels[holder] else [holder]
        labels[name] = [name]
    return labels


def _descriptions(task: Task, change: LabelChange) -> dict[str, str] | None:
    if task.descriptions is None:
        return None
    parts = defaultdict(list)
    for old, text in task.descriptions.items():
        if (new := change.names[old]) and new not in change.out_of_scope:
            parts[new].append(text)
    return {name: "; ".join(texts)[:MAX_DESCRIPTION_CHARS] for name, texts in parts.items()}


def _prompt(prompt: Prompt, old: Labels, labels: Labels, change: LabelChange) -> Prompt:
    demonstrations = [
        {**row, "label": new}
        for row in prompt.demonstrations
        if (new := change.names[row["label"]]) in labels
    ]
    is_default = prompt.instruction and prompt.instruction == default_instruction(old)
    instruction = default_instruction(labels) if is_default else prompt.instruction
    return prompt.model_copy(update={"demonstrations": demonstrations, "instruction": instruction})
