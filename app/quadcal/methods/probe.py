"""Implements a probe on features of the input."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from quadcal.errors import InvalidInput
from quadcal.methods.base import Method
from quadcal.methods.blend import BlendMethod
from quadcal.methods.blocks import ENCODER, STATES, Blocks


@dataclass(repr=False, eq=False)
class Probe(BlendMethod):
    """Fits a ridge regression to the hidden states that scoring the labels has already computed.

    `X` is any features. `blocks` maps names to widths, to fit groups of columns apart and blend them.
    """

    name = "probe"

    features: Annotated[
        Literal["states", "encoder"],
        Field(description="The model's hidden states, or a sentence encoder's output."),
    ] = "states"
    blocks: Mapping[str, int] | None = None

    def wants(self) -> Collection[str]:
        return STATES if self.features == "states" else (ENCODER,)

    def bind(self, blocks: Blocks) -> Method:
        if not self.can_fit(blocks):
            detail = "probe reads features of the text, which log_probs and channel scoring do not give."
            raise InvalidInput("invalid_method", detail, hint="Use auto, which works without them.")
        return super().bind(blocks)
