"""Runs a sentence encoder through sentence-transformers."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import SentenceTransformer, SentenceTransformerModelCardData
from sentence_transformers.sentence_transformer.modules import (
    Normalize,
    Pooling,
    StaticEmbedding,
    Transformer,
)
from sentence_transformers.util import batch_to_device
from torch.nn.functional import normalize

from quadcal.arrays import Bools, Floats, Ints
from quadcal.backends.torch.helper import MAX_TOKENS, HelperModel
from quadcal.backends.torch.loading import explaining_device_errors
from quadcal.backends.torch.sources import Source, model_source
from quadcal.scoring.base import ModelIdentity

# The E5 models were trained with this prefix, but only their model cards say so.
_E5, _E5_PREFIX = re.compile(r"\be5-(small|base|large)(?!-instruct)", re.IGNORECASE), "query: "


class SentenceEncoder(HelperModel):
    """Embeds texts as the model's authors set it up, or else with plain pooling.

    Plain pooling takes the mean of the last hidden states, or the first of them, and nothing more. Versions
    in formats 1 to 3 were fitted on it. For most encoders the two are the same.
    """

    def __init__(self, name: str, device: torch.device, own_pooling: bool) -> None:
        with model_source(name, None, SentenceTransformer) as source:
            # The model card would look the name up on the hub.
            card = SentenceTransformerModelCardData(local_files_only=True)
            model = SentenceTransformer(
                source.path, device="cpu", model_card_data=card, **source.arguments, **_loading_options({})
            )
            prefix, differs = _prefix(name, model), True
            if isinstance(model[0], Transformer):
                mode, length = _plain_pooling(source.folder, model[0])
                model.max_seq_length = min(model.max_seq_length, max(length, MAX_TOKENS))
                differs = bool(prefix) or not _is_plain(model, mode, length)
                self.pools_plainly = not differs
                if differs and not own_pooling:
                    model, prefix, differs = _plain_model(source, mode, length), "", False
        with explaining_device_errors(name, model, device):
            model.to(device)
        self._device = device
        # A chat template needs its own special tokens, so those in a text are broken up with a space instead.
        self._markers: list[str] = []
        if "message" in model.modalities:
            model.tokenizer.split_special_tokens = False
            added = model.tokenizer.added_tokens_decoder.values()
            self._markers = [token.content for token in added if token.special]
        identity = ModelIdentity(
            name=name, revision=source.revision, dtype="float32", own_pooling=differs, text_prefix=prefix
        )
        max_tokens = int(min(model.max_seq_length or MAX_TOKENS, 16 * MAX_TOKENS))
        super().__init__(model.eval(), identity, max_tokens)
        # Several of a model's settings can limit its tokens, so the limit is measured on a very long text.
        self._limit = int(self._count_tokens(["a " * 16 * max_tokens])[0])

    def _read(self, batch: Sequence[Sequence[str]]) -> tuple[Floats, Bools]:
        texts = [text for [text] in batch]
        for marker in self._markers:
            texts = [text.replace(marker, f"{marker[0]} {marker[1:]}") for text in texts]
        # `encode` would walk through all modules twice, which takes a third as long as reading one text.
        inputs = self.network.preprocess(texts, self.identity.text_prefix)
        mask = inputs.get("attention_mask")
        may_be_cut = mask is None or mask.shape[1] >= self._limit
        vectors = self.network(batch_to_device(inputs, self._device))["sentence_embedding"]
        unit = normalize(vectors[:, : self.network.truncate_dim]).half().cpu().numpy()
        return unit, self._overflowing(texts) if may_be_cut else np.zeros(len(texts), bool)

    def _overflowing(self, texts: list[str]) -> Bools:
        if isinstance(first := self.network[0], StaticEmbedding):
            prefixed = [self.identity.text_prefix + text for text in texts]
            encodings = first.tokenizer.encode_batch(prefixed, add_special_tokens=False)
            return np.array([bool(encoding.overflowing) for encoding in encodings])
        # Only room for one more token tells a text that was cut from one that just fits.
        longer = {"text": {"max_length": self._limit + 1}}
        return self._count_tokens(texts, processing_kwargs=longer) > self._limit

    def _count_tokens(self, texts: list[str], **options: Any) -> Ints:
        """Count the tokens that the model would read. A model with no attention reads all, and gets 0."""
        mask = self.network.preprocess(texts, self.identity.text_prefix, **options).get("attention_mask")
        return np.zeros(len(texts), int) if mask is None else mask.numpy().sum(axis=1)


def _loading_options(source: dict[str, Any]) -> dict[str, Any]:
    return {
        "model_kwargs": {"dtype": torch.float32, **source},
        "processor_kwargs": {"split_special_tokens": True, **source},
    }


def _plain_model(source: Source, mode: Any, length: int) -> Any:
    first = Transformer(
        source.path,
        max_seq_length=length,
        config_kwargs=source.arguments,
        modality_config={"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
        module_output_name="token_embeddings",
        **_loading_options(source.arguments),
    )
    modules = [first, Pooling(first.get_embedding_dimension(), mode)]
    return SentenceTransformer(modules=modules, device="cpu")


def _prefix(name: str, model: Any) -> str:
    """Return the prompt that the model wants before a text that is to be classified."""
    keys = "classification", "Classification", model.default_prompt_name, "query"
    declared = next(filter(None, map(model.prompts.get, keys)), "")
    return declared or (_E5_PREFIX if _E5.search(Path(name).name) else "")


def _plain_pooling(folder: Path, first: Any) -> tuple[str, int]:
    """Return the mode of plain pooling for this model, and the number of tokens that it reads."""
    first_token = _read_config(folder / "1_Pooling/config.json").get("pooling_mode_cls_token")
    limits = first.tokenizer.model_max_length, getattr(first.config, "max_position_embeddings", 512), 512
    configured = _read_config(folder / "sentence_bert_config.json").get("max_seq_length")
    return "cls" if first_token else "mean", configured or min(limits)


def _is_plain(model: Any, mode: str, length: int) -> bool:
    first, *rest = (module for module in model if not isinstance(module, Normalize))
    rewrites = first.do_lower_case or first.processing_kwargs or "message" in first.modalities
    same_text = not rewrites and first.max_seq_length == length
    return same_text and [isinstance(each, Pooling) and each.pooling_mode for each in rest] == [mode]


def _read_config(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}
