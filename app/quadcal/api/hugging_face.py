"""Defines the request and the response of Hugging Face's text classification."""

from typing import Any, Literal

from pydantic import BaseModel, Field
from pydantic_core import to_json

from quadcal.pipeline.specs import Input, Spec
from quadcal.schemas.responses import Prediction


class Parameters(Spec):
    top_k: int | None = Field(default=None, ge=1, description="The most labels to return. Default: all.")
    function_to_apply: Literal["softmax", "sigmoid"] | None = Field(
        default=None, description="Scores are probabilities."
    )


class ClassifyRequest(Spec):
    inputs: Input | list[Input]
    parameters: Parameters | None = None
    options: dict[str, Any] | None = Field(default=None, description="Older clients send it. It is not used.")


class LabelScore(BaseModel):
    label: str
    score: float


def ranked(prediction: Prediction) -> bytes:
    """Return one input's `LabelScore` list as JSON. A generated answer is listed alone, with score 1."""
    scores = sorted((prediction.probabilities or {prediction.label: 1.0}).items(), key=lambda pair: -pair[1])
    return to_json([{"label": label, "score": score} for label, score in scores])
