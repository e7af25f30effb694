"""The named groups of columns that a method can read."""

from typing import TypeAlias

from quadcal.arrays import Floats

# By name, each (rows, width).
Blocks: TypeAlias = dict[str, Floats]

SCORES = "scores"
# Hidden states: at the last token of the prompt, at the end of the input's text, and averaged over the input.
STATES = ("last", "end", "mean")
ENCODER = "encoder"
