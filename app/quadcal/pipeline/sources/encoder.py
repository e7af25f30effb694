"""Implements the sentence encoder as a source of embeddings, and of similarities to the labels' names."""

from collections.abc import Sequence
from itertools import compress
from typing import ClassVar

import numpy as np

from quadcal.arrays import Floats
from quadcal.errors import Notice
from quadcal.failures import EncoderNotLoaded
from quadcal.methods.blocks import ENCODER, FROM_ENCODER, NAMES, Blocks
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.sources.base import Computed, Source
from quadcal.settings import Role
from quadcal.task.descriptions import is_negation, meaning
from quadcal.task.language import is_multilingual
from quadcal.task.prompt import Fields


class SentenceEncoder(Source):
    name = "encoder"
    title = "sentence encoder"
    role: ClassVar[Role] = "encoder"
    blocks = FROM_ENCODER
    embedding: ClassVar[str] = ENCODER
    similarity: ClassVar[str] = NAMES

    def choose(self, client: ModelClient, inputs: Sequence[Fields]) -> None:
        if self.name not in client.models and is_multilingual(inputs):
            try:
                self.embed_names(client, "multilingual")
            except EncoderNotLoaded as error:
                self.embed_names(client)
                detail = f"The texts are not all English, but {client.models[self.name].name} read them."
                client.notices.append(Notice.of(error, detail))
        self.embed_names(client)

    def compute(
        self, client: ModelClient, inputs: Sequence[Fields], missing: frozenset[str], known: Blocks
    ) -> Computed:
        vectors = known[self.embedding] if self.embedding in known else self.embed(client, inputs)
        blocks = {self.embedding: vectors}
        if self.similarity in missing:
            by_field = vectors.reshape(len(inputs), len(client.task.text_fields), -1)
            names = self.embed_names(client).astype(np.float32)
            if by_field.shape[2] == names.shape[1]:
                cosines = by_field.mean(axis=1, dtype=np.float32) @ names.T
                blocks[self.similarity] = cosines.astype(np.float16)
        return Computed(blocks)

    def embed(self, client: ModelClient, inputs: Sequence[Fields]) -> Floats:
        """Return one row for each input, which holds the embeddings of its fields side by side."""
        readings = [own for row in client.read(self.name, inputs) for own in row]
        whole = np.array([self.name not in own.embeddings for own in readings])
        vectors, truncated = [own.embeddings.get(self.name) for own in readings], np.zeros(len(whole), bool)
        with client.timing(self.name, len(inputs)):
            if texts := [(own.text,) for own in compress(readings, whole)]:
                found, truncated[whole] = client.embed(self.name, self.role, texts)
                for index, vector in zip(np.flatnonzero(whole).tolist(), found):
                    vectors[index] = vector
        client.note_cut(self.name, inputs, truncated.reshape(len(inputs), -1).max(axis=1))
        return np.array(vectors).reshape(len(inputs), -1)

    def embed_names(self, client: ModelClient, role: Role | None = None) -> Floats:
        """Return the embedding of what each label means: its description, its name, or its first word."""
        if self.name not in client.name_vectors:
            labels, described = client.task.labels.items(), client.task.descriptions
            if described is None:
                names = (name if any(map(str.isalpha, name)) else words[0] for name, words in labels)
                texts = [name.replace("_", " ") for name in names]
            else:
                texts = [meaning(name, words, described) for name, words in labels]
            vectors = client.embed(self.name, role or self.role, list(zip(texts)))[0]
            # To an encoder, "not spam" is much like "spam". Such a label is equally far from every text.
            vectors[[is_negation(name) and name not in (described or ()) for name, _ in labels]] = 0
            client.name_vectors[self.name] = vectors
        return client.name_vectors[self.name]


SENTENCE_ENCODER = SentenceEncoder()
