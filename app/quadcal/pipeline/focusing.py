"""Decides how a fit and its predictions read long texts."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import TypeAlias

import numpy as np

from quadcal.arrays import Floats
from quadcal.calibrator import Calibrator, TrainingSet
from quadcal.evaluation.sampling import marked_rows, row_groups
from quadcal.failures import EncoderNotLoaded, NoEncoder, NoModel
from quadcal.methods import Auto
from quadcal.methods.blocks import ENCODER
from quadcal.methods.ridge import fit_ridge
from quadcal.pipeline.features import target_matrix
from quadcal.pipeline.kinds.base import FitPlan
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.passages import Scan, scans
from quadcal.pipeline.sources import ENCODERS, models_in_use
from quadcal.pipeline.training_features import helper_blocks
from quadcal.scoring.base import MAIN_MODEL
from quadcal.task.focus import Focus, limit_for, oddness, partiality
from quadcal.task.rows import Row

_SAMPLED_ROWS = 120
# Fewer short texts than this cannot say what the task's texts are like, nor fewer long ones how to read them.
_TELLING_ROWS = 10
_SEARCH_ROUNDS = 4

# This scores the sentences of one text, given each encoder's embeddings of them.
_Start: TypeAlias = Callable[[Sequence[Floats]], Floats]


def with_focus(plan: FitPlan) -> FitPlan:
    """Give the plan a focus, if it is for `auto` with an encoder."""
    task, earlier = plan.task, plan.task.focus
    if not task.prompt or (earlier is None and plan.usual_blocks):
        return plan
    is_wanted = plan.method.name == Auto.name and ENCODER in plan.method.wants()
    if is_wanted and earlier and _still_suits(earlier, plan):
        return plan
    if not (is_wanted or earlier):
        return plan
    inputs = [task.prompt.normalised(row.fields) for row in plan.rows]
    focus = None
    if is_wanted:
        focus = Focus(limit_for([max(own.values(), key=len) for own in inputs]), len(inputs))
    model = replace(plan.model, task=replace(task, focus=focus), readings={})
    has_long = any(own.long_rows(inputs).any() for own in (earlier, focus) if own)
    if focus and focus.long_rows(inputs).any():
        model.task = replace(task, focus=_learned(replace(plan, model=model), focus))
    return replace(plan, task=model.task, model=model, known={} if has_long else plan.known)


def _still_suits(focus: Focus, plan: FitPlan) -> bool:
    """Return whether a refit keeps the focus, which spares it reading its long texts again."""
    has_new_labels = any(len(own) < len(plan.task.labels) for own in focus.names.values())
    return len(plan.rows) < 2 * focus.n_rows and not has_new_labels and has_encoders(focus, plan.known)


def has_encoders(focus: Focus, blocks: Mapping[str, Floats]) -> bool:
    """Return whether these stored features, which are still valid, come from all of the focus's encoders."""
    needed = [source.embedding for source in ENCODERS if source.name in focus.anchors]
    return bool(needed) and all(name in blocks for name in needed)


def with_anchors(calibrator: Calibrator, training: TrainingSet) -> Calibrator:
    """Complete the focus of a fit that had no long text, from its encoders' features."""
    task = calibrator.task
    if not task.focus or task.working_focus:
        return calibrator
    inside, anchors = ~marked_rows(task, training.rows), {}
    in_use = models_in_use(calibrator)
    # If predictions run the language model but no encoder, the first is kept for long texts alone.
    for source in [own for own in ENCODERS if own.name in in_use] or ENCODERS[: MAIN_MODEL in in_use]:
        if len(block := training.blocks.get(source.embedding, ())):
            mean = np.compress(inside[: len(block)], block, axis=0).mean(axis=0, dtype=np.float32)
            anchors[source.name] = mean.reshape(len(task.text_fields), -1)
    return replace(calibrator, task=replace(task, focus=replace(task.focus, anchors=anchors)))


def _learned(plan: FitPlan, focus: Focus) -> Focus | None:
    """Find the anchors, and the better way to read a long text, on a sample that the fit need not reread."""
    task, model = plan.task, plan.model
    if not (encoders := _encoders(plan)):
        return None
    rows = list(compress(plan.rows, ~marked_rows(task, plan.rows)))[:_SAMPLED_ROWS] or plan.rows[:1]
    inputs = [task.text_prompt.normalised(row.fields) for row in rows]
    columns = [_Column([own[name] for own in inputs], focus, encoders, model) for name in task.text_fields]
    names = {name: model.name_vectors[name] for name in encoders}

    def selecting(start: _Start) -> Focus:
        each = [column.anchors(start) for column in columns]
        anchors = {name: np.array([own[name] for own in each], np.float32) for name in encoders}
        return replace(focus, anchors=anchors, searched=any(column.needs_search for column in columns))

    # A request in a long example may be the sentence that is nearest to a label's name, or the odd one out.
    first = selecting(lambda embeddings: partiality(embeddings, list(names.values())))
    averaging = replace(first, names=names)
    candidates = [averaging, first, selecting(oddness)] if first.searched else [first, averaging]
    focus = _best(candidates, plan, rows, columns)
    for field, column in enumerate(columns):
        model.readings |= {(field, text): scan.reading(focus, field) for text, scan in column.long.items()}
    return focus


def _encoders(plan: FitPlan) -> list[str]:
    """Return the encoders that the fit will have. It warns later of any that cannot be loaded."""
    names = []
    for source in ENCODERS:
        if source.embedding in helper_blocks(plan).union(plan.known) and source.suits(plan.task):
            with suppress(NoEncoder, NoModel, EncoderNotLoaded):
                source.choose(plan.model, [row.fields for row in plan.rows])
                names.append(source.name)
    return names


class _Column:
    """Holds the embeddings of one field of the sample. Those of a long text are by sentence."""

    def __init__(self, texts: list[str], focus: Focus, encoders: Sequence[str], model: ModelClient) -> None:
        self.texts, self._focus = texts, focus
        long = list(dict.fromkeys(filter(focus.is_long, texts)))
        self.long: dict[str, Scan] = dict(zip(long, scans(long, encoders, model.embed_sentences)))
        short = [text for text in texts if text not in self.long]
        found = {name: model.embed_sentences(name, short) for name in encoders if short}
        self._short = {text: {name: own[n] for name, own in found.items()} for n, text in enumerate(short)}
        self.needs_search = bool(long) and len(self._short) < _TELLING_ROWS

    def anchors(self, start: _Start) -> dict[str, Floats]:
        """Return the mean of the short texts or, failing that, of each long text's most relevant sentence."""
        if not self.needs_search:
            return _mean(list(self._short.values()))
        scores = [start(list(scan.embeddings.values())) for scan in self.long.values()]
        for _ in range(_SEARCH_ROUNDS):
            best = (scan.averaged([int(own.argmax())]) for scan, own in zip(self.long.values(), scores))
            anchors = _mean([*best, *self._short.values()])
            trial = replace(self._focus, anchors={name: own[None] for name, own in anchors.items()})
            scores = [scan.relevance(trial, 0) for scan in self.long.values()]
        return anchors

    def embeddings(self, focus: Focus, field: int) -> Floats:
        """Return about what the encoders would give each text under this focus."""
        found = dict(self._short)
        for text, scan in self.long.items():
            chosen = None if focus.names else scan.chosen(focus, field)[0]
            found[text] = scan.averaged(chosen)
        return np.array([np.concatenate(list(found[text].values())) for text in self.texts])


def _mean(embeddings: Sequence[Mapping[str, Floats]]) -> dict[str, Floats]:
    return {name: np.mean([own[name] for own in embeddings], 0, np.float32) for name in embeddings[0]}


def _best(candidates: list[Focus], plan: FitPlan, rows: Sequence[Row], columns: Sequence[_Column]) -> Focus:
    """Return the one that tells the long examples' labels best out of fold, or with few of them the first."""
    is_long = np.any([[text in column.long for text in column.texts] for column in columns], axis=0)
    labelled = np.array([row.answer is not None for row in rows])
    if np.count_nonzero(is_long & labelled) < _TELLING_ROWS:
        return candidates[0]
    truth, groups = target_matrix(plan.task, own := list(compress(rows, labelled))), row_groups(own)

    def loss(trial: Focus) -> float:
        X = np.hstack([column.embeddings(trial, field) for field, column in enumerate(columns)])[labelled]
        return float(np.square(fit_ridge(X, truth, groups)[1] - truth)[is_long[labelled]].sum())

    return min(candidates, key=loss)
