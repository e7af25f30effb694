"""Defines what a scorer is given to train a student, and what it returns."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt

from quadcal.arrays import Floats
from quadcal.errors import InvalidInput
from quadcal.scoring.base import ModelIdentity

MAX_ROWS = 20_000
MAX_FIELDS = 64
MAX_LABELS = 1000
# A student's two files together may be this large.
MAX_STUDENT_BYTES = 512 * 2**20


class Start(BaseModel):
    """Holds an earlier student, from whose weights a training continues if it has the same encoder."""

    revision: str  # This is that of its encoder.
    onnx: str  # This is in base64. Its table of words is emptied, as that is never trained.
    # This has each label's column in it, or None for a new label.
    columns: list[NonNegativeInt | None] = Field(max_length=MAX_LABELS)


@dataclass(frozen=True)
class TrainingQuery:
    """Asks for a small encoder that is fine-tuned to give `targets` for `texts`."""

    texts: list[list[str]]  # Every row has the same fields, in the same order.
    targets: Floats  # (rows, labels); each row holds probabilities that sum to 1
    weights: Floats  # (rows,); only their ratios matter
    multilingual: bool = False
    seed: int = 0
    independent: bool = False  # If true, each label has a probability of its own, and they need not sum to 1.
    start: Start | None = None

    def __post_init__(self) -> None:
        rows, targets, weights = len(self.texts), self.targets, self.weights
        _require(1 <= rows <= MAX_ROWS, f"1 to {MAX_ROWS:,} rows")
        fields = {len(row) for row in self.texts}
        _require(len(fields) == 1, "the same fields in every row")
        _require(1 <= fields.pop() <= MAX_FIELDS, f"1 to {MAX_FIELDS} fields")
        matching = targets.ndim == 2 and len(targets) == rows and weights.shape == (rows,)
        _require(matching, "targets and a weight for each row")
        _require(2 <= targets.shape[1] <= MAX_LABELS, f"2 to {MAX_LABELS:,} labels")
        sound = (targets <= 1).all() if self.independent else np.allclose(targets.sum(axis=1), 1, atol=0.01)
        _require(sound and (targets >= 0).all(), "targets that are probabilities")
        sound = np.isfinite(weights).all() and (weights >= 0).all() and weights.any()
        _require(sound, "weights that are finite, not negative and not all 0")
        _require(not self.start or len(self.start.columns) == targets.shape[1], "a column for each label")
        _require(self.seed >= 0, "a seed that is not negative")


@dataclass(frozen=True)
class TrainedStudent:
    model: ModelIdentity  # This identifies the encoder that it started from.
    onnx: bytes
    tokenizer: bytes  # This is a tokenizer.json.


def _require(condition: bool | np.bool_, needed: str) -> None:
    if not condition:
        raise InvalidInput("invalid_request", f"Training a student needs {needed}.")
