"""Defines the student: the lower layers of a BERT-like encoder, with a linear head on the first token."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from quadcal.arrays import Floats
from quadcal.errors import InvalidInput, listed
from quadcal.student.tokens import MAX_ROW_TOKENS, PADDING_STEP

# These architectures share BERT's layers. All but BERT itself number their positions from after padding's.
_ARCHITECTURES = ("bert", "camembert", "mpnet", "roberta", "xlm-roberta")
_KEPT_LAYERS = 2 / 3


class Layer(NamedTuple):
    """Names the parts of one layer, whatever its architecture calls them."""

    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    mix: nn.Linear
    first_norm: nn.LayerNorm
    widen: nn.Linear
    narrow: nn.Linear
    second_norm: nn.LayerNorm


class Student(nn.Module):
    """Takes ownership of an encoder. It has no dropout, so its training draws no random numbers."""

    def __init__(self, name: str, encoder: Any, labels: int, base_rates: Floats | None = None) -> None:
        """With `base_rates`, the labels are independent, and start at those probabilities."""
        super().__init__()
        self.independent = base_rates is not None
        config = encoder.config
        _check_architecture(name, config)
        del encoder.encoder.layer[math.ceil(_KEPT_LAYERS * config.num_hidden_layers) :]
        encoder.pooler = None
        encoder.embeddings.requires_grad_(False)
        self.encoder = encoder.eval()
        self.head = nn.utils.skip_init(nn.Linear, config.hidden_size, labels)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        if base_rates is not None:
            self.head.bias.data.copy_(torch.from_numpy(base_rates).logit(eps=1e-4))
        self.first_position = 0 if config.model_type == "bert" else encoder.embeddings.padding_idx + 1
        positions = min(MAX_ROW_TOKENS, config.max_position_embeddings - self.first_position)
        self.max_tokens = positions - positions % PADDING_STEP
        # The table of words is stored in 8 bits, so the layers are trained on the rounded values.
        words = encoder.embeddings.word_embeddings.weight
        scales = torch.linalg.vector_norm(words, math.inf, dim=1, keepdim=True).clamp(min=1e-12) / 127
        self.words, self.word_scales = words.div_(scales).round_().to(torch.int8).numpy(), scales.numpy()
        words.mul_(scales)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        positions = self.first_position + torch.arange(input_ids.shape[1], device=input_ids.device)
        output = self.encoder(input_ids, attention_mask=attention_mask, position_ids=positions[None])
        return self.head(output.last_hidden_state[:, 0])

    def layers(self) -> list[Layer]:
        found = []
        for layer in self.encoder.encoder.layer:
            outer = layer.attention
            if self.encoder.config.model_type == "mpnet":
                attention = outer.attn.q, outer.attn.k, outer.attn.v, outer.attn.o, outer.LayerNorm
            else:
                inner, mix = outer.self, outer.output
                attention = inner.query, inner.key, inner.value, mix.dense, mix.LayerNorm
            found.append(
                Layer(*attention, layer.intermediate.dense, layer.output.dense, layer.output.LayerNorm)
            )
        return found

    def positions(self) -> Tensor:
        """Return what is added to a word's embedding at each position."""
        embeddings = self.encoder.embeddings
        table = embeddings.position_embeddings.weight[self.first_position :][: self.max_tokens]
        types = getattr(embeddings, "token_type_embeddings", None)
        return table if types is None else table + types.weight[0]

    def attention_bias(self) -> Tensor | None:
        """Return MPNet's addition to the attention scores, of shape (1, heads, tokens, tokens)."""
        if self.encoder.config.model_type != "mpnet":
            return None
        return self.encoder.encoder.compute_position_bias(torch.zeros(1, self.max_tokens, 1))


def unsuitable_encoder(name: str, reason: str) -> InvalidInput:
    detail = f"The encoder {name!r} cannot be trained as a student, because {reason}."
    return InvalidInput("unsuitable_encoder", detail, hint="Choose another with --encoder.")


def _check_architecture(name: str, config: Any) -> None:
    if config.model_type not in _ARCHITECTURES:
        reason = f"its architecture is {config.model_type}, and not one of {listed(_ARCHITECTURES)}"
        raise unsuitable_encoder(name, reason)
    positions = getattr(config, "position_embedding_type", "absolute")
    if config.hidden_act != "gelu" or positions != "absolute" or getattr(config, "is_decoder", False):
        raise unsuitable_encoder(name, "it is not a plain encoder with GELU and absolute positions")
