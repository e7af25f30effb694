"""Implements a source that belongs to one version: the encoder, fine-tuned on the task's labels."""

from collections.abc import Sequence

import numpy as np

from quadcal.methods.blocks import TUNED, Blocks
from quadcal.pipeline.model import ModelClient, call_with_retries
from quadcal.pipeline.sources.base import Computed, Source
from quadcal.scoring.base import ModelIdentity, Scorer
from quadcal.scoring.training import TrainingQuery
from quadcal.student.student import StudentFiles
from quadcal.student.tuned import Tuned
from quadcal.task.prompt import Fields
from quadcal.task.rows import digest_of
from quadcal.task.task import Task


class TunedEncoder(Source):
    name = "tuned_encoder"
    title = "fine-tuned encoder"
    blocks = frozenset({TUNED})

    def suits(self, task: Task) -> bool:
        return False  # No worker offers it. A fit has to call `train` first.

    def offered(self, scorer: Scorer, like: ModelIdentity | None) -> ModelIdentity:
        assert like
        return like

    def train(self, client: ModelClient, query: TrainingQuery) -> None:
        """Give the client an encoder that is trained on this query, unless it has that one already."""
        lesson = digest_of(
            repr((query.texts, query.targets.shape, query.targets.argmax(axis=1).tolist())).encode()
        )
        if client.tuned is None or client.tuned.lesson != lesson:
            trained = call_with_retries(client.scorer.train, query)
            client.tuned = Tuned(StudentFiles(trained.onnx, trained.tokenizer), lesson)
            name = f"{trained.model.name}, fine-tuned"
            client.models[self.name] = ModelIdentity(
                name=name, revision=digest_of(trained.onnx), dtype="int8"
            )

    def compute(
        self, client: ModelClient, inputs: Sequence[Fields], missing: frozenset[str], known: Blocks
    ) -> Computed:
        assert client.tuned
        network, texts = client.tuned.network, client.read_texts(self.name, inputs)
        with client.timing(self.name, len(inputs)):
            output = network.run(texts)
        client.note_cut(self.name, inputs, output.truncated)
        # The floor keeps it from ruling out a label that it never saw.
        floor = np.log(1e-3 / output.log_probs.shape[1])
        return Computed({TUNED: np.logaddexp(output.log_probs, floor).astype(np.float16)})


TUNED_ENCODER = TunedEncoder()
