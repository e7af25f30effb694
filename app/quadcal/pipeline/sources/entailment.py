"""Implements the entailment model as a source of hidden states for inputs with two fields."""

from collections.abc import Sequence

from quadcal.methods.blocks import ENTAILMENT, Blocks
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.selection import CHECKED_ROWS
from quadcal.pipeline.sources.base import Computed, Source
from quadcal.task.prompt import Fields
from quadcal.task.task import Task


class EntailmentModel(Source):
    name = "entailment_model"
    title = "entailment model"
    role = "entailment"
    blocks = frozenset({ENTAILMENT})
    most_rows = CHECKED_ROWS

    def suits(self, task: Task) -> bool:
        return len(task.text_fields) == 2

    def compute(
        self, client: ModelClient, inputs: Sequence[Fields], missing: frozenset[str], known: Blocks
    ) -> Computed:
        pairs = client.read_texts(self.name, inputs)
        # The premise is the first field, unless the second is more than twice as long.
        ordered = [(b, a) if len(b) > 2 * len(a) else (a, b) for a, b in pairs]
        with client.timing(self.name, len(inputs)):
            states, truncated = client.embed(self.name, self.role, ordered)
        client.note_cut(self.name, inputs, truncated)
        return Computed({ENTAILMENT: states})


ENTAILMENT_MODEL = EntailmentModel()
