"""Carries a version's stored features over to a refit, so that only what has changed is computed again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from quadcal.arrays import Floats
from quadcal.calibrator import Calibrator, Fit
from quadcal.methods.base import Method
from quadcal.methods.blocks import COLUMNS, ENCODER, FROM_LANGUAGE_MODEL, SCORES, Blocks, feature_widths
from quadcal.pipeline.compatibility import reusable_features, same_features, without_source
from quadcal.pipeline.feature_keys import feature_key
from quadcal.pipeline.features import compute_features
from quadcal.pipeline.focusing import has_encoders
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.revision import Revision
from quadcal.pipeline.selection import CHECKED_ROWS, MIN_TUNED_ROWS, TRIAL_ROWS, may_be_large
from quadcal.pipeline.sources import ENCODERS, sources_of
from quadcal.pipeline.sources.encoder import SentenceEncoder
from quadcal.pipeline.sources.language_model import LANGUAGE_MODEL
from quadcal.pipeline.sources.tuned_encoder import TUNED_ENCODER
from quadcal.pipeline.specs import RefitSpec
from quadcal.pipeline.table import Chunk, FeatureTable
from quadcal.scoring.base import Scorer
from quadcal.task.labels import Labels
from quadcal.task.rows import Row, fold
from quadcal.task.task import Task

# Scores that were put together from columns must be this close to the model's, on this many rows.
_TOLERANCE, _CHECKED_ROWS = 0.02, 4
# A task that has grown in small steps keeps the language model for all of its rows, up to this many.
_MAX_CARRIED_ROWS = CHECKED_ROWS + MIN_TUNED_ROWS - 1


def carried_features(
    earlier: Fit,
    revision: Revision,
    request: RefitSpec,
    method: Method,
    scorer: Scorer | None,
    table: FeatureTable,
) -> tuple[Blocks, ModelClient]:
    """Return the blocks that the earlier version had and that are still valid, and a client for the rest."""
    old, task, stored = earlier.calibrator, revision.task, earlier.training_set
    # Only the fit knows whether the fine-tuned encoder can stay.
    blocks = _still_valid(old, task, stored.rows, without_source(stored.blocks, TUNED_ENCODER))
    blocks = {name: own for name, own in blocks.items() if name not in COLUMNS}
    only_relabels = request.relabel or request.out_of_scope
    adds_rows = request.examples or request.history or request.feedback or request.pool
    asks_more = adds_rows or request.method or request.options
    if only_relabels and not asks_more and _needs_no_model(old, task, blocks):
        model = replace(ModelClient.of(replace(old, task=task), scorer), widths=feature_widths(blocks))
    else:
        strict = request.changes_nothing
        blocks, model = reusable_features(replace(old, task=task), blocks, revision.rows, scorer, strict)

    if task.focus and not has_encoders(task.focus, blocks):
        long = task.focus.long_rows(task.text_prompt.normalised(row.fields) for row in revision.rows)
        blocks = {} if task.focus.anchors and long.any() else blocks  # Other sentences will be chosen.

    if list(task.labels.items()) != list(old.task.labels.items()):
        blocks = _with_scores(blocks, old, stored.rows, model)
        for encoder in ENCODERS:
            blocks = _with_names(encoder, blocks, old, revision.change.names, stored.rows, model)
        model.widths = feature_widths(blocks)
    if not (task.prompt and blocks and revision.rows):
        return {}, replace(model, table=table)  # Reading precomputed scores again is cheap.
    digests, model.table = [row.digest for row in stored.rows], table
    table.chunks += [
        Chunk(digests[: len(own)], {feature_key(name, task, model): own}) for name, own in blocks.items()
    ]
    # The fit itself decides which rows of a large task the language model reads.
    most = min(2 * (len(blocks.get(SCORES, ())) + TRIAL_ROWS), _MAX_CARRIED_ROWS)
    is_partial = len(blocks.get(SCORES, ())) < len(stored.rows) or len(revision.rows) > most
    if large := is_partial and ENCODER in blocks and may_be_large(method, revision.rows):
        blocks = without_source(blocks, LANGUAGE_MODEL)
    found: Blocks = {}
    for source in sources_of(blocks):
        rows = revision.rows[: source.most_rows if large else None]
        found |= compute_features(task, rows, model, source.blocks & blocks.keys()).blocks
    return {name: found[name] for name in blocks if name in found}, model


def _still_valid(old: Calibrator, task: Task, rows: Sequence[Row], blocks: Blocks) -> Blocks:
    """Leave out the blocks whose model would now read something else."""
    if (before := old.task.prompt) is None or (after := task.prompt) is None:
        return {}
    if (before.trim, before.clean) != (after.trim, after.clean) and any(
        before.normalised(r.fields) != after.normalised(r.fields) for r in rows
    ):
        return {}
    if old.task.score_rules != task.score_rules and SCORES in blocks and _has_sure_ties(blocks[SCORES]):
        blocks = without_source(blocks, LANGUAGE_MODEL)
    for source in sources_of(blocks):
        if not same_features(source, old, task, old.models.get(source.name)):
            blocks = without_source(blocks, source)
    return blocks


def _has_sure_ties(scores: Floats) -> bool:
    """Return whether two labels both have over half of the probability, as when one stood in for another."""
    top_two = np.sort(scores, axis=1)[:, -2:]
    return bool(((top_two[:, 0] == top_two[:, -1]) & (top_two[:, 0] > np.log(0.5))).any())


def _with_scores(blocks: Blocks, old: Calibrator, rows: Sequence[Row], model: ModelClient) -> Blocks:
    """Give the scores the new labels' columns. Under any scoring, a label's is the sum over its words."""
    if SCORES not in blocks:
        return blocks
    task, stored = model.task, blocks[SCORES]
    sources = _source_columns(old.task.labels, task.labels)
    missing = {words[0]: words for words, own in zip(task.labels.values(), sources) if not own}
    if _ranks_tokens(old) and list(old.task.labels.values()) != list(task.labels.values()):
        return without_source(blocks, LANGUAGE_MODEL)
    inputs = [row.fields for row in rows[: len(stored)]]
    scores = np.zeros((len(stored), len(sources)))
    for column, own in enumerate(sources):
        if own:
            scores[:, column] = np.logaddexp.reduce(stored[:, own], axis=1)

    def score(some: Sequence[Mapping[str, str]]) -> Floats:
        partial = replace(model, task=replace(task, labels=missing), spent={})
        return partial.score(some, task.text_prompt.showing(task.labels)).log_probs

    # One label's word can change how the others are tokenised, and only the model can tell.
    added = [not own for own in sources]
    if inputs and (missing or _drop_may_change_tokens(old.task, task)):
        sample = inputs[:_CHECKED_ROWS]
        whole = model.score(sample).log_probs
        if missing:
            scores[: len(sample), added] = score(sample)
        if not np.allclose(scores[: len(sample)], whole, rtol=0, atol=_TOLERANCE):
            return without_source(blocks, LANGUAGE_MODEL)
    if missing and inputs[_CHECKED_ROWS:]:
        scores[_CHECKED_ROWS:, added] = score(inputs[_CHECKED_ROWS:])
    return blocks | {SCORES: scores}


def _with_names(
    encoder: SentenceEncoder,
    blocks: Blocks,
    old: Calibrator,
    names: Mapping[str, str | None],
    rows: Sequence[Row],
    model: ModelClient,
) -> Blocks:
    """Give the client the vectors of the new labels' names, and compute the block that compares with them.

    A label keeps its vector through a rename. One that merges others under a new name takes their mean.
    """
    blocks, task = {name: own for name, own in blocks.items() if name != encoder.similarity}, model.task
    if encoder.embedding not in blocks or encoder.name not in old.name_vectors:
        model.name_vectors.pop(encoder.name, None)  # The fit embeds the names itself.
        return blocks
    stored = dict(zip(old.task.labels, old.name_vectors[encoder.name]))
    vectors = {}
    for name in task.labels:
        sources = (
            [name] if name in stored and names[name] == name else [s for s in stored if names[s] == name]
        )
        if sources:
            mean = np.mean([stored[source] for source in sources], axis=0)
            vectors[name] = mean if len(sources) == 1 else mean / (np.linalg.norm(mean) or 1)
    if added := {name: words for name, words in task.labels.items() if name not in vectors}:
        partial = replace(model, task=replace(task, labels=added), name_vectors={})
        vectors |= zip(added, encoder.embed_names(partial))
    model.name_vectors[encoder.name], model.widths = np.array([vectors[name] for name in task.labels]), {}
    own = {encoder.embedding: blocks[encoder.embedding]}
    read = rows[: len(own[encoder.embedding])]
    return blocks | compute_features(task, read, model, {encoder.similarity}, own).blocks


def _needs_no_model(old: Calibrator, task: Task, blocks: Blocks) -> bool:
    """Return whether the blocks that are still valid are sure to give all that the language model would."""
    if SCORES not in blocks:
        return not FROM_LANGUAGE_MODEL.isdisjoint(blocks)
    if list(old.task.labels.values()) == list(task.labels.values()):
        return True
    derived = all(_source_columns(old.task.labels, task.labels))
    return derived and not _ranks_tokens(old) and not _drop_may_change_tokens(old.task, task)


def _source_columns(old: Labels, new: Labels) -> list[list[int]]:
    """Return the old columns that together have each new label's words, or none if no columns do."""
    columns = {word: column for column, words in enumerate(old.values()) for word in words}
    sizes = [len(words) for words in old.values()]
    sources = []
    for words in new.values():
        own = sorted({columns[word] for word in words}) if set(words) <= columns.keys() else []
        sources.append(own if sum(sizes[column] for column in own) == len(words) else [])
    return sources


def _ranks_tokens(old: Calibrator) -> bool:
    """Return whether scores come from a list of likely tokens, in which the labels compete for them."""
    return bool(old.model and "whole_labels" in old.model.lacks)


def _drop_may_change_tokens(old: Task, task: Task) -> bool:
    """Return whether the remaining words may be tokenised otherwise without the dropped ones.

    All words get a terminator while one of them begins another. And a word that follows the template
    with no white space may join its last token.
    """
    before, after = ({word for words in each.labels.values() for word in words} for each in (old, task))
    if before <= after or task.scoring == "channel":
        return False
    prompt = task.text_prompt
    is_joined = not (prompt.chat or prompt.template.partition("{label}")[0][-1:].isspace())
    return is_joined or any(b.startswith(a) for a, b in pairwise(sorted(map(fold, before))))
