"""Names the features in the table. Two fits share a key exactly if they compute the same values."""

from collections.abc import Mapping
from typing import Protocol

from pydantic_core import to_json

from quadcal.arrays import Floats
from quadcal.methods.blocks import COLUMNS, SCORES, SIMILARITIES
from quadcal.pipeline.sources import SOURCES, sources_of
from quadcal.pipeline.sources.base import Source
from quadcal.scoring.base import ModelIdentity
from quadcal.task.rows import digest_of
from quadcal.task.task import Task

# Beside the blocks of features, the table has flags. They are stored only where one of them is set.
CENSORED = "flag of censored scores"


class Models(Protocol):
    """Says which models compute the features, as a calibrator and a client both do."""

    @property
    def models(self) -> Mapping[str, ModelIdentity]: ...

    @property
    def name_vectors(self) -> Mapping[str, Floats]: ...


def cut_flag(source: Source) -> str:
    """Return the name of the flag for the inputs that the source did not read whole."""
    return f"flag of texts cut by {source.name}"


FLAGS = {cut_flag(source): source for source in SOURCES} | {CENSORED: SOURCES[0]}


def is_flag(name: str) -> bool:
    return name in FLAGS


def feature_key(name: str, task: Task, using: Models) -> str:
    """Return the key of a block or a flag, which depends on its source's model and on what that reads."""
    if name in COLUMNS or not task.has_scores:
        return digest_of(to_json([name, task.features, len(task.labels)]))
    source = FLAGS.get(name) or sources_of([name])[0]
    model = using.models.get(source.name)
    # A revision identifies a model wherever its folder is mounted.
    parts = [name, model and model.model_dump(exclude={"name", "like_float32"}), source.reading(task)]
    parts += [task.prompt and (task.prompt.trim, task.prompt.clean), task.focus and task.focus.key]
    if name in (SCORES, CENSORED):
        parts += [list(task.labels.values()) if task.prompt else task.labels_by_key, task.score_rules]
    if name in SIMILARITIES and source.name in using.name_vectors:
        parts.append(digest_of(using.name_vectors[source.name].tobytes()))
    return digest_of(to_json(parts))
