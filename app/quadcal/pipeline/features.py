"""Computes the features of a task's rows: label scores, hidden states and embeddings."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from quadcal.arrays import Bools, Floats, Ints
from quadcal.caller import run_interruptibly
from quadcal.errors import InvalidInput, Notice, UpstreamFailed
from quadcal.failures import EncoderNotLoaded, NoEncoder, NoModel
from quadcal.methods.base import Method
from quadcal.methods.blocks import COLUMNS, SCORES, Blocks
from quadcal.pipeline.feature_keys import CENSORED, cut_flag, feature_key, is_flag
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.sources import HELPERS, sources_of
from quadcal.pipeline.sources.base import Computed, Source
from quadcal.pipeline.table import Chunk
from quadcal.task.precomputed import precomputed_scores
from quadcal.task.prompt import Fields
from quadcal.task.rows import Row
from quadcal.task.task import Task

# Work on this many scores or fewer ends too soon to be worth interrupting.
QUICK_SCORES = 10_000


@dataclass(frozen=True)
class Features:
    """Holds the feature blocks of some rows, and how each row was scored."""

    blocks: Blocks  # A row that came as log_probs has zeros in every block but the scores.
    has_text: Bools
    truncated: Bools  # A model that was asked for these blocks did not read all of the row.
    censored: Bools  # Its shape is (rows, labels).
    unmatched: Bools  # The likeliest token of the row's log_probs counts for no label.
    unclear: Bools  # No passage of a long row stood out, or one of its features is unfamiliar.
    spared: Bools  # The row did not pass the gate, and has zeros in the blocks that it did not need.

    @property
    def unscored(self) -> Bools:
        """Return a mask of the rows for which no label had a score at all."""
        flat = np.ptp(self.blocks[SCORES], axis=1) == 0 if SCORES in self.blocks else False
        return np.logical_and(self.censored.all(axis=1), flat)

    def take(self, rows: Ints) -> "Features":
        masks = {name: own[rows] for name, own in vars(self).items() if name != "blocks"}
        return Features({name: block[rows] for name, block in self.blocks.items()}, **masks)

    def plus(self, later: "Features", rows: Ints) -> "Features":
        """Return these features with the `later` ones, which are for only some of the rows."""
        blocks, truncated, censored = dict(self.blocks), self.truncated.copy(), self.censored.copy()
        for name in later.blocks.keys() - blocks.keys():
            blocks[name] = np.zeros((len(truncated), later.blocks[name].shape[1]), later.blocks[name].dtype)
            blocks[name][rows] = later.blocks[name]
        truncated[rows], censored[rows] = later.truncated, later.censored
        spared = ~np.isin(np.arange(len(truncated)), rows)
        return replace(self, blocks=blocks, truncated=truncated, censored=censored, spared=spared)

    def unmatched_notices(self) -> list[Notice]:
        """Warn if the model mostly preferred a token that is no label."""
        if (count := np.count_nonzero(self.unmatched)) <= np.count_nonzero(~self.has_text) / 2:
            return []
        detail = (
            f"In {count} of {len(self.unmatched)} rows, the likeliest token in log_probs matches no label."
        )
        hint = "Ask the model to answer with a label first, or add the words that it uses to labels."
        return [Notice("unmatched_tokens", detail, hint)]


def compute_features(
    task: Task, rows: Sequence[Row], model: ModelClient, wanted: Collection[str], known: Blocks | None = None
) -> Features:
    """Return the `known` blocks, plus the `wanted` ones that these rows and this backend can give."""
    blocks = dict(known or {})
    missing = set(wanted) - set(blocks)
    has_text = np.array([row.log_probs is None for row in rows])
    texts = [row for row in rows if row.log_probs is None]
    inputs = [row.fields for row in texts]
    truncated, censored = np.zeros(len(rows), dtype=bool), np.zeros((len(rows), len(task.labels)), dtype=bool)
    unmatched, unclear = np.zeros((2, len(rows)), dtype=bool)

    for source in sources_of(missing) if inputs else ():
        of_texts = blocks if has_text.all() else {name: own[has_text] for name, own in blocks.items()}
        computed = _from_source(source, model, texts, source.blocks & missing, of_texts)
        for name, values in computed.blocks.items():
            blocks[name] = np.zeros((len(rows), values.shape[1]), values.dtype)
            blocks[name][has_text] = values
        if computed.censored is not None:
            censored[has_text] = computed.censored
    truncated[has_text], unclear[has_text] = was_cut(model, inputs, wanted), model.is_unclear(inputs)
    precomputed = [row for row in rows if row.log_probs is not None]
    if task.features and not (task.prompt and missing.isdisjoint(COLUMNS)):
        blocks |= column_blocks(task, rows)
        unclear |= np.any([feature.unfamiliar(rows) for feature in task.features], axis=0)
    if task.features and not task.prompt:
        blocks[SCORES] = np.zeros(censored.shape)  # Nothing reads these, but their width counts the labels.
    elif precomputed and (SCORES in wanted or SCORES not in blocks):
        scores = blocks.setdefault(SCORES, np.zeros(censored.shape))
        read = partial(precomputed_scores, precomputed, task.labels_by_key, task.score_rules)
        found = run_interruptibly(read) if censored.size > QUICK_SCORES else read()
        scores[~has_text], censored[~has_text] = found.scores, ~found.whole
        unmatched[~has_text] = ~found.top_is_label
    return Features(blocks, has_text, truncated, censored, unmatched, unclear, np.zeros(len(rows), bool))


def column_blocks(task: Task, rows: Sequence[Row]) -> Blocks:
    """Return the blocks of the task's features. They are quicker to compute than to load."""
    sides = zip(*(feature.encode(rows) for feature in task.features)) if rows else ()
    blocks = {name: np.hstack(own, dtype=np.float32) for name, own in zip(COLUMNS, sides)}
    return {name: block for name, block in blocks.items() if block.shape[1]}


def _from_source(
    source: Source, model: ModelClient, rows: Sequence[Row], names: frozenset[str], known: Blocks
) -> Computed:
    """Return a source's blocks for these rows. It computes only what the client's table lacks."""
    inputs = [row.fields for row in rows]
    if (table := model.table) is None:
        return _checked(source.compute(model, inputs, names, known), names, model)
    names, digests = source.settle(model, names), [row.digest for row in rows]
    stored = partial(stored_block, model.task, rows, model)
    found = {name: own for name in names if (own := stored(name))}
    blocks = {name: values for name, (_, values) in found.items()}
    lacking = frozenset(name for name in names if name not in found or not found[name][0].all())
    censored = np.zeros((len(rows), len(model.task.labels)), bool)
    if found and (cut := stored(cut_flag(source))):
        model.note_cut(source.name, inputs, cut[1].astype(bool))
    if SCORES in found and (flags := stored(CENSORED)):
        censored |= flags[1].astype(bool)
    if lacking:
        has_all = np.all(
            [found[name][0] if name in found else np.zeros(len(rows), bool) for name in lacking], 0
        )
        todo = np.flatnonzero(~has_all)
        given = {name: own[todo] for name, own in (known | blocks).items() if name in source.blocks - lacking}
        asked = [inputs[index] for index in todo]
        computed = _checked(source.compute(model, asked, lacking, given), lacking, model)
        for name, values in computed.blocks.items():
            if not has_all.any():
                blocks[name] = values
            elif name in lacking:
                blocks[name][todo] = values
        new: dict[str, Any] = computed.blocks | {cut_flag(source): model.was_cut(asked, [source.name])}
        if computed.censored is not None:
            censored[todo] = new[CENSORED] = computed.censored
        kept = {name: own for name, own in new.items() if not is_flag(name) or own.any()}
        keyed = {feature_key(name, model.task, model): own for name, own in kept.items()}
        table.add(Chunk([digests[index] for index in todo], keyed))
    return Computed(blocks, censored if SCORES in names else None)


def _checked(computed: Computed, names: frozenset[str], model: ModelClient) -> Computed:
    """Refuse blocks that are missing, or that are not as wide as those which the calibrator was fitted on."""
    for name in names.intersection(model.widths):
        if name not in computed.blocks or computed.blocks[name].shape[1] != model.widths[name]:
            detail = f"The worker's {name!r} features do not have the {model.widths[name]} values that this"
            raise UpstreamFailed(
                "worker_failed", f"{detail} calibrator was fitted on.", hint="Check the worker's log."
            )
    return computed


def stored_block(
    task: Task, rows: Sequence[Row], model: ModelClient, name: str
) -> tuple[Bools, Floats] | None:
    """Return a mask of the rows for which the client's table has this block or flag, and its values."""
    digests = [row.digest for row in rows]
    return model.table.get(feature_key(name, task, model), digests) if model.table else None


def was_cut(model: ModelClient, inputs: Sequence[Fields], blocks: Collection[str]) -> Bools:
    """Return a mask of the inputs that a model behind these blocks has cut, in the client's calls."""
    return model.was_cut(inputs, [source.name for source in sources_of(blocks)])


def with_helper_blocks(
    task: Task,
    rows: Sequence[Row],
    model: ModelClient,
    blocks: Blocks,
    wanted: Collection[str],
    large: bool = False,
) -> tuple[Blocks, list[Notice]]:
    """Add the wanted blocks of the helper models that the server has, and warn of any that it cannot load."""
    notices = []
    for source in HELPERS:
        if not (source.suits(task) and (missing := source.blocks.intersection(wanted) - blocks.keys())):
            continue
        try:
            source.choose(model, [row.fields for row in rows])
            read = rows[: source.most_rows] if large else rows
            blocks = compute_features(task, read, model, missing, blocks).blocks
        except (NoEncoder, NoModel):
            pass
        except EncoderNotLoaded as error:
            notices.append(Notice.of(error, f"auto went on without the {source.title}."))
    return blocks, model.notices + notices


def check_text(task: Task, method: Method, rows: Sequence[Row]) -> None:
    """Refuse precomputed scores if the method reads features of the text."""
    scored = [row.where for row in rows if row.log_probs is not None]
    if task.prompt and scored and set(method.reads()) != {SCORES}:
        detail = f"This calibrator reads features of the text, so {scored[0]} cannot be log_probs."
        hint = 'To predict from log_probs, refit it with "method": "quadcal".'
        raise InvalidInput("text_required", detail, hint=hint)


def target_matrix(task: Task, rows: Sequence[Row]) -> Floats:
    """Return a matrix that has 1 in the column of each of a row's labels, and 0 elsewhere."""
    columns = {name: column for column, name in enumerate(task.labels)}
    matrix = np.zeros((len(rows), len(columns)))
    for found, row in zip(matrix, rows):
        found[[columns[name] for name in row.names if name in columns]] = 1
    return matrix


def targets(task: Task, rows: Sequence[Row]) -> Ints:
    """Return the column of each row's label, or -1 for a row with no label."""
    columns = {name: column for column, name in enumerate(task.labels)}
    return np.array([columns.get(row.label or "", -1) for row in rows], dtype=int)
