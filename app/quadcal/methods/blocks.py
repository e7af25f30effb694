"""Names the blocks (groups of columns) that a method can read."""

from typing import TypeAlias

from quadcal.arrays import Floats

# Each name maps to an array of shape (rows, width).
Blocks: TypeAlias = dict[str, Floats]

SCORES = "scores"
# Hidden states are read at the prompt's last token, at the end of the input, and as a mean over the input.
STATES = ("last", "end", "mean")
# The sentence encoder gives each field's embedding, and the input's similarity to each label's name.
ENCODER, NAMES = "encoder", "names"
# A second encoder gives the same two. Its mistakes are not the first one's.
SECOND, SECOND_NAMES = "second", "second_names"
EMBEDDINGS, SIMILARITIES = (ENCODER, SECOND), (NAMES, SECOND_NAMES)
# These are an entailment model's hidden states, for an input with two fields.
ENTAILMENT = "entailment"
# These are the labels' log-probabilities from the encoder, once it is fine-tuned on other rows of the task.
TUNED = "tuned"
# A row's own columns give numbers, and indicators of their categories.
COLUMNS = "numbers", "categories"

# These say which model each block comes from.
FROM_LANGUAGE_MODEL = frozenset({SCORES, *STATES})
FROM_ENCODER = frozenset({ENCODER, NAMES})
HELPER_BLOCKS = *EMBEDDINGS, *SIMILARITIES, ENTAILMENT, TUNED
FROM_HELPERS = frozenset(HELPER_BLOCKS)
CHEAP = FROM_HELPERS.union(COLUMNS)


def feature_widths(blocks: Blocks) -> dict[str, int]:
    """Return the number of columns in each block besides the label scores."""
    return {name: block.shape[1] for name, block in blocks.items() if name != SCORES}


def label_count(blocks: Blocks) -> int:
    """Return the width of the blocks that have a column for each label."""
    return next(blocks[name].shape[1] for name in (SCORES, *SIMILARITIES) if name in blocks)
