"""Says in sentences how a new version differs from the one that it follows."""

from collections import defaultdict
from collections.abc import Iterator

from quadcal.errors import listed, quoted
from quadcal.registry.format import StoredVersion
from quadcal.summary import Summary
from quadcal.task.label_ids import map_label
from quadcal.task.task import Task

_SETTINGS = {
    "prompt": "The prompt",
    "descriptions": "What the labels mean",
    "priors": "The expected share of each label",
    "scoring": "How labels are scored",
}
_MAX_LABEL_CHANGES = 10


def describe_changes(old: StoredVersion, new: StoredVersion) -> list[str]:
    before, after = old.summary(), new.summary()
    sentences = list(_of_summaries(before, after))
    if (before.labels, before.out_of_scope) != (after.labels, after.out_of_scope):
        sentences[:0] = _of_labels(*(own.calibrator(with_student=False).task for own in (old, new)))
    return sentences


def _of_labels(old: Task, new: Task) -> list[str]:
    sources: dict[str | None, list[str]] = defaultdict(list)
    for name in old.labels:
        sources[own if (own := map_label(name, old, new)) in new.labels else None].append(name)
    sentences = []
    if added := [name for name in new.labels if name not in sources]:
        sentences.append(f"Added {_labels(added)}.")
    if removed := sources.pop(None, []):
        sentences.append(f"Removed {_labels(removed)}.")
    if marks := [name for name in new.out_of_scope if name not in old.example_labels]:
        sentences.append(f"It learns which texts fit no label, from examples with {_labels(marks)}.")
    moves = [
        f"Merged {_labels(names)} into {quoted(label)}."
        if names[1:]
        else f"Renamed {_labels(names)} to {quoted(label)}."
        for label, names in sources.items()
        if names != [label]
    ]
    if len(moves) > _MAX_LABEL_CHANGES:
        moves = [f"Renamed or merged {len(moves)} labels."]
    return sentences + moves


def _labels(names: list[str]) -> str:
    return f"the label{'s' * (len(names) > 1)} {listed(map(quoted, names))}"


def _of_summaries(old: Summary, new: Summary) -> Iterator[str]:
    if old.n_examples != new.n_examples:
        yield f"It has {new.n_examples:,} examples instead of {old.n_examples:,}."
    elif new.comparison and (corrected := new.comparison.feedback):
        yield f"{corrected.n_rows:,} of its examples were corrected."
    for name in ("kind", "method"):
        if (before := getattr(old, name)) != (after := getattr(new, name)):
            yield f"Its {name} is {after} instead of {before}."
    if old.method == new.method and old.options != new.options:
        yield "An option of the method changed."
    if old.model and new.model and str(old.model) != str(new.model):
        yield f"Its language model is {new.model} instead of {old.model}."
    elif old.runs is not None and new.runs is not None:
        for words, these, others in (("now", new.runs, old.runs), ("no longer", old.runs, new.runs)):
            if names := [name for name in these if name not in others]:
                yield f"A prediction {words} runs {' and '.join(names)}."
    yield from (
        f"{what} changed." for key, what in _SETTINGS.items() if getattr(old, key) != getattr(new, key)
    )
    if [own.name for own in old.features] != [own.name for own in new.features]:
        yield "It reads other feature columns."
    if old.student != new.student:
        yield f"It has {'no' if not new.student else 'a new' if old.student else 'a'} student."
