"""Decides whether the features that a calibrator was fitted on are those that would be computed now."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from quadcal.calibrator import Calibrator
from quadcal.errors import Unavailable
from quadcal.failures import EncoderNotLoaded, NoEncoder
from quadcal.methods.blocks import TUNED, Blocks, feature_widths
from quadcal.pipeline.model import ModelClient, call_with_retries
from quadcal.pipeline.sources import HELPERS, SOURCES, models_in_use, sources_of
from quadcal.pipeline.sources.base import Source
from quadcal.pipeline.sources.language_model import LANGUAGE_MODEL
from quadcal.scoring.base import ModelIdentity, Scorer
from quadcal.task.rows import Row
from quadcal.task.task import Task


def same_features(source: Source, old: Calibrator, task: Task, model: ModelIdentity | None) -> bool:
    """Return whether `model`, reading rows for `task`, gives them the features that `old` knows.

    Every decision to keep stored features, or to apply a calibrator to another's, comes down to this.
    """
    if (fitted_on := old.models.get(source.name)) is None:
        return model is None  # The scores were precomputed.
    return bool(model and source.alike(task, fitted_on, model)) and (
        task is old.task or source.reading(task) == source.reading(old.task)
    )


def reads_alike(old: Calibrator, new: Calibrator, blocks: Iterable[str]) -> bool:
    """Return whether two calibrators have the same features in these blocks."""
    sources = sources_of(set(blocks))
    return all(same_features(source, old, new.task, new.models.get(source.name)) for source in sources)


def works_on(calibrator: Calibrator, scorer: Scorer | None) -> bool:
    """Return whether the scorer runs the models that the calibrator's predictions read."""
    in_use = models_in_use(calibrator)
    try:
        return all(
            scorer and same_features(source, calibrator, calibrator.task, source.offered(scorer, fitted_on))
            for source in SOURCES
            if (fitted_on := in_use.get(source.name))
        )
    except NoEncoder:
        return False


def reusable_features(
    old: Calibrator, blocks: Blocks, rows: Sequence[Row], scorer: Scorer | None, strict: bool
) -> tuple[Blocks, ModelClient]:
    """Return the stored blocks that a refit on `rows` may reuse, and the client that computes the rest.

    If the scorer is unreachable, all stored blocks are reused. With `strict`, that is an error instead.
    """
    fresh = ModelClient(scorer, old.task)
    if scorer is not None and old.model:
        try:
            current = call_with_retries(scorer.identity) if strict else scorer.identity()
            if not same_features(LANGUAGE_MODEL, old, old.task, current):
                return {}, fresh
            for source in HELPERS:
                if source in sources_of(blocks) and not _still_chosen(source, old, rows, fresh):
                    blocks = without_source(blocks, source)
        except Unavailable:
            if strict:
                raise
    model = replace(ModelClient.of(old, scorer), widths=feature_widths(blocks), notices=fresh.notices)
    for source in set(HELPERS).difference(sources_of([*blocks, TUNED])):
        model.models.pop(source.name, None)
        model.models |= {name: own for name, own in fresh.models.items() if name == source.name}
        model.name_vectors.pop(source.name, None)
        model.name_vectors |= {name: own for name, own in fresh.name_vectors.items() if name == source.name}
    return blocks, model


def without_source(blocks: Blocks, source: Source) -> Blocks:
    return {name: block for name, block in blocks.items() if name not in source.blocks}


def _still_chosen(source: Source, old: Calibrator, rows: Sequence[Row], fresh: ModelClient) -> bool:
    """Return whether a new fit would use the same model. The rows may call for another by now."""
    with suppress(NoEncoder, EncoderNotLoaded):
        source.choose(fresh, [row.fields for row in rows])
        current = fresh.models.get(source.name) or source.offered(fresh.scorer, old.models[source.name])
        return same_features(source, old, old.task, current)
    return False
