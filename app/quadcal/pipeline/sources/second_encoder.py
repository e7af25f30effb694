"""Implements a second sentence encoder, for English texts, as a source like the first."""

from collections.abc import Sequence

from quadcal.failures import NoEncoder
from quadcal.methods.blocks import SECOND, SECOND_NAMES
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.sources.encoder import SentenceEncoder
from quadcal.task.language import is_multilingual
from quadcal.task.prompt import Fields
from quadcal.task.task import Task


class SecondEncoder(SentenceEncoder):
    name = "second_encoder"
    title = "second encoder"
    role = "second"
    blocks = frozenset({SECOND, SECOND_NAMES})
    embedding, similarity = SECOND, SECOND_NAMES
    most_rows = 15_000

    def suits(self, task: Task) -> bool:
        # What matters in a pair is how its texts relate, which it cannot see.
        return len(task.text_fields) != 2

    def choose(self, client: ModelClient, inputs: Sequence[Fields]) -> None:
        if self.name not in client.models and is_multilingual(inputs):
            raise NoEncoder("The second encoder reads only English.")
        self.embed_names(client)


SECOND_ENCODER = SecondEncoder()
