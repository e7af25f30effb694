"""Reads a pair of texts with a model that was trained to judge the two together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize
from transformers import AutoModel

from quadcal.arrays import Bools, Floats
from quadcal.backends.torch.helper import MAX_TOKENS, HelperModel
from quadcal.backends.torch.loading import load
from quadcal.scoring.base import ModelIdentity


class PairModel(HelperModel):
    """Gives the last layer's first state, which its verdict is read from, beside that layer's mean state."""

    def __init__(self, name: str, device: torch.device) -> None:
        model, self._tokenizer, revision = load(AutoModel, name, None, torch.float32, device)
        identity = ModelIdentity(name=name, revision=revision, dtype="float32", own_pooling=True)
        limits = (
            self._tokenizer.model_max_length,
            getattr(model.config, "max_position_embeddings", MAX_TOKENS),
        )
        super().__init__(model, identity, min(*limits, MAX_TOKENS))

    def _read(self, batch: Sequence[Sequence[str]]) -> tuple[Floats, Bools]:
        tokens, cut = self._tokens(batch, self.max_tokens), np.zeros(len(batch), bool)
        if tokens["input_ids"].shape[1] == self.max_tokens:
            # Only room for one more token tells a pair that was cut from one that just fits.
            cut = self._tokens(batch, self.max_tokens + 1)["attention_mask"].numpy().sum(1) > self.max_tokens
        states = self.network(**tokens.to(self.network.device)).last_hidden_state
        parts = states[:, 0], (states * tokens["attention_mask"][..., None]).sum(1)
        return normalize(torch.cat([normalize(part) for part in parts], dim=1)).half().cpu().numpy(), cut

    def _tokens(self, batch: Sequence[Sequence[str]], limit: int) -> Any:
        return self._tokenizer(
            *map(list, zip(*batch)),
            padding=True,
            truncation=True,
            max_length=limit,
            split_special_tokens=True,
            return_tensors="pt",
        )
