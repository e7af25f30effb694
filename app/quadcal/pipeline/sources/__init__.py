"""Lists the sources of features. To add one, write a module here and add its instance to `SOURCES`."""

from collections.abc import Collection

from quadcal.calibrator import Calibrator
from quadcal.pipeline.sources.base import Source
from quadcal.pipeline.sources.encoder import SENTENCE_ENCODER, SentenceEncoder
from quadcal.pipeline.sources.entailment import ENTAILMENT_MODEL
from quadcal.pipeline.sources.language_model import LANGUAGE_MODEL
from quadcal.pipeline.sources.second_encoder import SECOND_ENCODER
from quadcal.pipeline.sources.tuned_encoder import TUNED_ENCODER
from quadcal.scoring.base import ModelIdentity

SOURCES: tuple[Source, ...] = (
    LANGUAGE_MODEL,
    SENTENCE_ENCODER,
    SECOND_ENCODER,
    ENTAILMENT_MODEL,
    TUNED_ENCODER,
)
# A fit goes on without any of these that the server cannot give.
HELPERS = SOURCES[1:]
ENCODERS = tuple(source for source in SOURCES if isinstance(source, SentenceEncoder))


def sources_of(blocks: Collection[str]) -> list[Source]:
    """Return the sources that give any of these blocks."""
    return [source for source in SOURCES if not source.blocks.isdisjoint(blocks)]


def models_in_use(calibrator: Calibrator) -> dict[str, ModelIdentity]:
    """Return the models that its predictions depend on. Its fit may have tried others too."""
    names = [source.name for source in sources_of(calibrator.blocks_read)]
    names += calibrator.task.focus.anchors if calibrator.task.focus else ()
    return {name: calibrator.models[name] for name in names if name in calibrator.models}
