"""Defines the request and the response of Hugging Face's text classification."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, Field
from pydantic_core import to_json

from quadcal.pipeline.specs import Input, Spec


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


def ranked(prediction: Mapping[str, Any]) -> bytes:
    """Return one input's `LabelScore` list as JSON. A generated answer is listed alone, with score 1."""
    probabilities = prediction["probabilities"] or {prediction["label"]: 1.0}
    scores = sorted(probabilities.items(), key=lambda pair: -pair[1])
    return to_json([{"label": label, "score": score} for label, score in scores])
