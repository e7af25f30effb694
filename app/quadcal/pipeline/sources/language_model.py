"""Implements the language model as a source of label scores and hidden states."""

from collections.abc import Sequence

from quadcal.methods.blocks import FROM_LANGUAGE_MODEL, SCORES, STATES, Blocks
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.sources.base import Computed, Source
from quadcal.scoring.base import MAIN_MODEL, ModelIdentity, Scorer
from quadcal.task.prompt import Fields
from quadcal.task.task import Task


class LanguageModel(Source):
    name = MAIN_MODEL
    title = "language model"
    blocks = FROM_LANGUAGE_MODEL

    def reading(self, task: Task) -> object:
        return task.scoring, task.prompt and task.prompt.showing(task.labels).model_copy(
            update={"trim": False, "clean": False}
        )

    def alike(self, task: Task, fitted_on: ModelIdentity, current: ModelIdentity) -> bool:
        return fitted_on.scores_like(current, task.text_prompt.chat)

    def offered(self, scorer: Scorer, like: ModelIdentity | None) -> ModelIdentity:
        return scorer.identity()

    def settle(self, client: ModelClient, blocks: frozenset[str]) -> frozenset[str]:
        super().settle(client, blocks)
        lacks_states = client.task.scoring == "channel" or "hidden_states" in client.identity().lacks
        return blocks.difference(STATES) if lacks_states else blocks

    def compute(
        self, client: ModelClient, inputs: Sequence[Fields], missing: frozenset[str], known: Blocks
    ) -> Computed:
        states = client.task.scoring != "channel" and not missing.isdisjoint(STATES)
        if not (states or SCORES in missing):
            return Computed({})
        scored = client.score(inputs, states=states, states_only=SCORES not in missing)
        blocks = {} if scored.states is None else dict(zip(STATES, scored.states.swapaxes(0, 1)))
        if SCORES in missing:
            return Computed({SCORES: scored.log_probs} | blocks, scored.censored)
        return Computed(blocks)


LANGUAGE_MODEL = LanguageModel()
